apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
  - token: not-a-token
    ttl: 1d
    usages: [signin]
    groups: [admins]
  - {ttl: 1h, expires: "2030-01-01T00:00:00Z"}
localAPIEndpoint: {advertiseAddress: example.com, bindPort: 70000}
certificateKey: abc
nodeRegistration:
  name: a_b
  criSocket: tcp://192.0.2.1
  ignorePreflightErrors: [all, Swap]
  kubeletExtraArgs: {v: "2"}
  taints: [{key: a, effect: NoShedule}, {key: a b, effect: NoSchedule}]
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: 1.30
controlPlaneEndpoint: https://example.com
certificatesDir: pki
imageRepository: Not A Repository
encryptionAlgorithm: RSA-4096
featureGates: {RootlessControlplane: true}
apiServer:
  certSANs: [ok, not ok]
  extraArgs:
    v: "1"
    --audit-log-path: /a
  extraVolumes: [{name: a, pathType: Folder}]
scheduler:
  extraArgs: [{name: v, value: "1"}]
etcd:
  external: {endpoints: ["http://192.0.2.9:2379"], certFile: /a.crt}
networking: {podSubnet: 10.96.0.0/16, serviceSubnet: 10.0.0.0/8, dnsDomain: Local_}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
caCertPath: /ca.pem
discovery:
  bootstrapToken: {token: abcdef.0123456789abcdef, apiServerEndpoint: example.com}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
---
apiVersion: kubeadm.k8s.io/v1beta2
kind: ResetConfiguration
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftable
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: "200"
syncFrequency: 60
---
just: data
