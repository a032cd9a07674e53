apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
  - token: abcdef.0123456789abcdef
    description: hello
    ttl: 0s
localAPIEndpoint: {advertiseAddress: "fd00::5", bindPort: 443}
nodeRegistration:
  name: other
  imagePullPolicy: Never
  kubeletExtraArgs: [{name: node-ip, value: "fd00::5"}]
  taints: [{key: a, value: b, effect: NoExecute}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.33.4
controlPlaneEndpoint: lb.example.com
dns: {imageTag: v1.8.4}
clusterName: demo
imageRepository: example.com/k8s
encryptionAlgorithm: ECDSA-P256
certificateValidityPeriod: 100h
certificatesDir: /srv/pki
etcd:
  local:
    imageTag: 3.5.9-0
    dataDir: /srv/etcd
    serverCertSANs: [etcd.example.com]
    peerCertSANs: [10.1.1.1]
    extraArgs: [{name: listen-metrics-urls, value: "http://0.0.0.0:2999"}]
    extraEnvs: [{name: A, value: b}]
networking:
  podSubnet: fd01::/48,10.244.0.0/16
  serviceSubnet: fd02::/112,10.96.0.0/16
  dnsDomain: demo.local
apiServer:
  certSANs: ["*.example.com", 10.0.0.9, other, zz, aa]
  extraArgs: [{name: authorization-mode, value: "Webhook,Node"}, {name: service-account-issuer, value: z}, {name: service-account-issuer, value: a}]
  extraVolumes: [{name: audit, hostPath: /var/log/a, mountPath: /a}, {name: ca-certs, hostPath: /x, mountPath: /y, readOnly: true, pathType: File}]
  extraEnvs: [{name: A, value: b}]
controllerManager:
  extraArgs: [{name: bind-address, value: "::"}, {name: secure-port, value: "1234"}, {name: flex-volume-plugin-dir, value: /flex}]
scheduler:
  extraArgs: [{name: bind-address, value: "0.0.0.0"}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDomain: elsewhere
maxPods: 50
syncFrequency: 60s
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack: {maxPerCore: 0}
