apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: 192.0.2.9:8443
featureGates: {ControlPlaneKubeletLocalMode: false, NodeLocalCRISocket: false}
apiServer:
  extraArgs: [{name: authorization-config, value: /etc/authorization.yaml}]
etcd:
  local:
    extraArgs: [{name: advertise-client-urls, value: "https://etcd.example.com:2379"}]
