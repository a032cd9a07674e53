kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: full
featureGates: {B: false, A: true}
runtimeConfig: {api/alpha: false}
networking:
  ipFamily: ipv4
  apiServerAddress: 0.0.0.0
  apiServerPort: 6443
  podSubnet: 10.10.0.0/16
  serviceSubnet: 10.11.0.0/16
  disableDefaultCNI: true
  kubeProxyMode: none
kubeadmConfigPatches:
  - |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    metadata: {name: config}
    scheduler:
      extraArgs: [{name: v, value: "4"}]
    ---
    kind: JoinConfiguration
    nodeRegistration:
      kubeletExtraArgs: {v: "3"}
  - |
    apiVersion: kubeadm.k8s.io/v1beta2
    kind: InitConfiguration
containerdConfigPatches:
  - |-
    [plugins."io.containerd.grpc.v1.cri".registry]
      config_path = "/etc/containerd/certs.d"
    [plugins."io.containerd.grpc.v1.cri".registry.mirrors."localhost:5001"]
      endpoint = ["http://registry.example.com:5000"]
    [plugins."io.containerd.grpc.v1.cri".registry.configs."localhost:5001".tls]
      insecure_skip_verify = true
nodes:
  - role: worker
    labels: {tier: 1.30}
    extraMounts: [{hostPath: /, containerPath: /host, readOnly: true, selinuxRelabel: true}]
    kubeadmConfigPatches:
      - |
        kind: JoinConfiguration
        nodeRegistration:
          taints: [{key: a, effect: NoSchedule}]
          kubeletExtraArgs:
            node-labels: "a=b, c="
            max-pods: 7
      - |
        kind: InitConfiguration
  - image: kindest/node:v1.33.4@sha256:0000
    extraPortMappings: [{containerPort: 53, hostPort: 5353, protocol: udp}]
    kubeadmConfigPatches:
      - |
        kind: ClusterConfiguration
        apiServer:
          extraArgs:
            enable-admission-plugins: NodeRestriction
      - |
        kind: KubeletConfiguration
        maxPods: 50
  - role: worker
