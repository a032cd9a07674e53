apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
  - {token: abcdef.0123456789abcdef, description: "for: ever", ttl: 0s}
  - {token: ghijkl.0123456789abcdef, ttl: 90m, usages: [authentication], groups: ["system:bootstrappers:other"]}
nodeRegistration:
  taints: [{key: dedicated, value: infra, effect: NoExecute}, {key: slow, effect: PreferNoSchedule}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P384
