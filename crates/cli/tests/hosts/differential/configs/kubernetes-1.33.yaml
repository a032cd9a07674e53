apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.33.4
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: lb.example.com:6443
networking: {podSubnet: 10.244.0.0/16}
