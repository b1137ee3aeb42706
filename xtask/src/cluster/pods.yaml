# The server beside a native sidecar, which writes its page. Its probe is a module in a volume.
apiVersion: v1
kind: Pod
metadata:
  name: sidecar
  annotations:
    thinwall/tcplisten.server: 0.0.0.0:8080
    thinwall/ro-dir.server: /site::/
    thinwall/dir.steps: /site
    thinwall/bounds: trap
spec:
  runtimeClassName: thinwall
  securityContext: { runAsUser: 1000, seccompProfile: { type: RuntimeDefault } }
  volumes:
    - { name: site, emptyDir: {} }
    - { name: modules, configMap: { name: modules } }
  initContainers:
    - name: native
      image: localhost/busybox
      imagePullPolicy: Never
      restartPolicy: Always
      command: [sh, -c, 'trap exit TERM; echo -n from the sidecar > /site/index.html; sleep 1d & wait']
      volumeMounts: [{ name: site, mountPath: /site }]
  containers:
    - name: server
      image: localhost/server
      imagePullPolicy: Never
      readinessProbe:
        exec: { command: [/modules/steps.wasm, open /index.html] }
        periodSeconds: 2
      securityContext: { readOnlyRootFilesystem: true }
      volumeMounts:
        - { name: site, mountPath: /site }
        - { name: modules, mountPath: /modules }
    - name: steps
      image: localhost/steps
      imagePullPolicy: Never
      args: [say to stdout, complain to stderr, create /site/made, sleep 3600000]
      env: [{ name: GREETING, value: hello }]
      securityContext: { readOnlyRootFilesystem: true }
      volumeMounts:
        - { name: site, mountPath: /site }
        - { name: modules, mountPath: /modules }
