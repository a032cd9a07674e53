apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
localAPIEndpoint: {advertiseAddress: 192.0.2.1, bindPort: 8443}
nodeRegistration:
  name: kind-control-plane
  criSocket: unix:///run/containerd/containerd.sock
  kubeletExtraArgs: {node-ip: 192.0.2.1, node-labels: "", provider-id: "kind://docker/kind/kind-control-plane"}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
clusterName: kind
controlPlaneEndpoint: kind-control-plane:8443
featureGates: {PublicKeysECDSA: true}
apiServer:
  certSANs: [localhost, 127.0.0.1]
  extraArgs: {runtime-config: ""}
  timeoutForControlPlane: 95s
controllerManager:
  extraArgs: {enable-hostpath-provisioner: "true"}
etcd:
  local:
    extraArgs: {quota-backend-bytes: "8589934592"}
networking: {podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/16}
