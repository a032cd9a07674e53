# before: ln -sf containerd/containerd.sock /run/other.sock
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
localAPIEndpoint: {advertiseAddress: 192.0.2.77, bindPort: 443}
nodeRegistration:
  name: other.example.com
  criSocket: unix:///run/other.sock
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
clusterName: demo
controlPlaneEndpoint: lb.example.com
certificatesDir: /srv/pki
imageRepository: mirror.example.com/k8s
dns: {imageRepository: dns.example.com, imageTag: v1.8.4}
etcd:
  local: {dataDir: /srv/etcd, imageRepository: etcd.example.com, imageTag: 3.5.16-0}
networking: {serviceSubnet: 10.100.0.0/24}
