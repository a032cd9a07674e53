apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
localAPIEndpoint: {advertiseAddress: "fd00::1"}
nodeRegistration:
  kubeletExtraArgs: [{name: node-ip, value: "fd00::1"}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: "[fd00::9]:443"
networking: {podSubnet: "fd01::/56", serviceSubnet: "fd02::/112"}
controllerManager:
  extraArgs: [{name: bind-address, value: "::"}]
scheduler:
  extraArgs: [{name: bind-address, value: "::1"}]
