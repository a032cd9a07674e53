# What `kubeadm config migrate` 1.34.3 makes of v1beta3.yaml, given its JoinConfiguration separately.
apiVersion: kubeadm.k8s.io/v1beta4
bootstrapTokens:
- description: first
  groups:
  - system:bootstrappers:kubeadm:default-node-token
  token: abcdef.0123456789abcdef
  ttl: 1h30m0s
  usages:
  - signing
  - authentication
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: 192.0.2.1
  bindPort: 6443
nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  imagePullPolicy: IfNotPresent
  imagePullSerial: true
  kubeletExtraArgs:
  - name: cloud-provider
    value: ""
  - name: node-ip
    value: 192.0.2.1
  name: one
  taints: []
patches:
  directory: /etc/patches
skipPhases:
- preflight
timeouts:
  controlPlaneComponentHealthCheck: 1m30s
  discovery: 5m0s
  etcdAPICall: 2m0s
  kubeletHealthCheck: 4m0s
  kubernetesAPICall: 1m0s
  tlsBootstrap: 5m0s
  upgradeManifests: 5m0s
---
apiServer:
  certSANs:
  - example.com
  - '*.example.com'
  - ::1
  extraArgs:
  - name: audit-log-maxage
    value: "7"
  - name: v
    value: "2"
  extraVolumes:
  - hostPath: /var/log/audit
    mountPath: /audit
    name: audit
    pathType: DirectoryOrCreate
apiVersion: kubeadm.k8s.io/v1beta4
caCertificateValidityPeriod: 87600h0m0s
certificateValidityPeriod: 8760h0m0s
certificatesDir: /etc/kubernetes/pki
clusterName: kubernetes
controlPlaneEndpoint: api.example.com:443
controllerManager: {}
dns: {}
encryptionAlgorithm: RSA-2048
etcd:
  local:
    dataDir: /var/lib/etcd
    extraArgs:
    - name: quota-backend-bytes
      value: "1024"
    imageTag: 3.5.16-0
featureGates:
  RootlessControlPlane: true
imageRepository: registry.k8s.io
kind: ClusterConfiguration
kubernetesVersion: v1.33.4
networking:
  dnsDomain: cluster.local
  podSubnet: 10.244.0.0/16,fd00::/56
  serviceSubnet: 10.96.0.0/16,fd01::/112
proxy: {}
scheduler: {}
---
apiVersion: kubeadm.k8s.io/v1beta4
caCertPath: /etc/kubernetes/pki/ca.crt
controlPlane:
  localAPIEndpoint:
    advertiseAddress: 192.0.2.2
    bindPort: 6443
discovery:
  bootstrapToken:
    apiServerEndpoint: 192.0.2.1:6443
    token: abcdef.0123456789abcdef
    unsafeSkipCAVerification: true
  tlsBootstrapToken: abcdef.0123456789abcdef
kind: JoinConfiguration
nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  imagePullPolicy: IfNotPresent
  imagePullSerial: true
  name: two
  taints:
  - effect: NoExecute
    key: a
    value: b
timeouts:
  controlPlaneComponentHealthCheck: 4m0s
  discovery: 2m0s
  etcdAPICall: 2m0s
  kubeletHealthCheck: 4m0s
  kubernetesAPICall: 1m0s
  tlsBootstrap: 5m0s
  upgradeManifests: 5m0s
