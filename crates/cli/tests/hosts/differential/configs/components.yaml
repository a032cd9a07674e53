apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
networking: {podSubnet: 10.244.0.0/16}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
clusterDNS: [169.254.25.10]
evictionHard: {nodefs.available: 0%}
failSwapOn: false
featureGates: {RotateKubeletServerCertificate: true}
imageGCHighThresholdPercent: 100
maxPods: 50
readOnlyPort: 0
rotateCertificates: false
serverTLSBootstrap: true
shutdownGracePeriod: 1m30s
syncFrequency: 60s
systemReserved: {cpu: 100m, memory: 1Gi}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: ipvs
clusterCIDR: 10.245.0.0/16
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s}
ipvs: {strictARP: true, excludeCIDRs: [10.0.0.0/8], syncPeriod: 30s}
metricsBindAddress: 0.0.0.0:10249
