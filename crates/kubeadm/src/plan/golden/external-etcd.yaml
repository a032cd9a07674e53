apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
etcd:
  external:
    endpoints: ["https://192.0.2.7:2379", "https://192.0.2.8:2379"]
    caFile: /etc/etcd/ca.crt
    certFile: /etc/etcd/client/api.crt
    keyFile: /opt/keys/api.key
apiServer:
  extraArgs: [{name: authorization-config, value: /etc/authorization.yaml}]
