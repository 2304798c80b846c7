apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.244.0.1]
clusterDomain: cluster.local
cgroupDriver: cgroupfs
# Change nothing of the machine, and take it as it is.
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
evictionHard: {memory.available: "0%"}
localStorageCapacityIsolation: false
