# before: mkdir -p /srv/ca /srv/client; cp server.crt /srv/ca/etcd.crt; cp server.crt server.key /srv/client
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
featureGates: {RootlessControlPlane: true}
certificatesDir: /srv/pki
etcd:
  external:
    endpoints: ["https://192.0.2.7:2379", "https://192.0.2.8:2379"]
    caFile: /srv/ca/etcd.crt
    certFile: /srv/client/server.crt
    keyFile: /srv/client/server.key
