apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
nodeRegistration: {taints: []}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
networking: {podSubnet: "10.244.0.0/16,fd01::/56", serviceSubnet: "10.96.0.0/16,fd02::/112", dnsDomain: corp.example}
controllerManager:
  extraArgs: [{name: node-cidr-mask-size-ipv6, value: "72"}]
