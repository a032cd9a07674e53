apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
bootstrapTokens:
  - {token: abcdef.0123456789abcdef, ttl: 90m, description: first}
localAPIEndpoint: {advertiseAddress: 192.0.2.1, bindPort: 0}
nodeRegistration:
  name: One
  criSocket: /run/containerd/containerd.sock
  taints: []
  kubeletExtraArgs: {node-ip: 192.0.2.1, cloud-provider: ""}
skipPhases: [preflight]
patches: {directory: /etc/patches}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: 1.33.4
clusterName: ""
controlPlaneEndpoint: api.example.com:443
apiServer:
  certSANs: [Example.com, "*.example.com", "::1"]
  timeoutForControlPlane: 90s
  extraArgs: {v: "2", audit-log-maxage: "7"}
  extraVolumes:
    - {name: audit, hostPath: /var/log/audit, mountPath: /audit, pathType: DirectoryOrCreate}
scheduler:
  extraArgs:
etcd:
  local: {imageTag: 3.5.16-0, extraArgs: {quota-backend-bytes: "1024"}}
networking: {podSubnet: "10.244.0.0/16,fd00::/56", serviceSubnet: "10.96.0.0/16,fd01::/112"}
featureGates: {RootlessControlPlane: true}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: JoinConfiguration
nodeRegistration:
  name: two
  criSocket: unix:///run/containerd/containerd.sock
  taints: [{key: a, value: b, effect: NoExecute}]
controlPlane:
  localAPIEndpoint: {advertiseAddress: 192.0.2.2}
discovery:
  timeout: 2m
  bootstrapToken: {token: abcdef.0123456789abcdef, apiServerEndpoint: "192.0.2.1:6443", unsafeSkipCAVerification: true}
