apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 10.97.0.1
healthzPort: 0
authentication:
  anonymous: { enabled: true }
  webhook: { enabled: false }
authorization: { mode: AlwaysAllow }
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
resolvConf: ""
clusterDNS: [10.99.0.10]
# These keep it from the machine's cgroups, limits and files.
featureGates: { KubeletInUserNamespace: true }
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
maxOpenFiles: 1024
failSwapOn: false
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volume-plugins
evictionHard: { memory.available: 1Mi }
imageGCHighThresholdPercent: 100
