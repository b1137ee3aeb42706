# Three replicas of the example server. docs/kubernetes.md says how to make its image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  replicas: 3
  selector:
    matchLabels:
      app: server
  template:
    metadata:
      labels:
        app: server
      annotations:
        thinwall/tcplisten: 0.0.0.0:8080
        # It serves all that it can see, so it sees only the site.
        thinwall/ro-dir: /site::/
    spec:
      runtimeClassName: thinwall
      automountServiceAccountToken: false
      containers:
        - name: server
          image: localhost/server
          imagePullPolicy: IfNotPresent
          ports:
            - containerPort: 8080
          readinessProbe:
            httpGet: { path: /, port: 8080 }
            periodSeconds: 2
          resources:
            limits:
              memory: 128Mi
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  selector:
    app: server
  ports:
    - port: 80
      targetPort: 8080
