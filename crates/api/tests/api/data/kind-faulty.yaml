kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: a.b
networking:
  ipFamily: dual
  podSubnet: 10.96.0.0/16
  kubeProxyMode: userspace
  dnsSearch: [example.com]
  disableDefaultCni: true
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArg: {}
      certSANs: [not ok]
  - "kind: Nothing"
kubeadmConfigPatchesJSON6902: [{kind: ClusterConfiguration}]
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri".containerd]
      snapshotter = "native"
    [plugins."io.containerd.grpc.v1.cri".registry.configs."example.com".auth]
      password = "secret"
    [plugins."io.containerd.cri.v1.images".registry]
      config_path = "/elsewhere"
  - |
    a = 1
    b = = 2
nodes:
  - role: control-plane
    image: kindest/node:v1.29.2
    extraPortMappings:
      - {containerPort: 80}
      - {containerPort: 80, hostPort: 80, protocol: SCTP}
      - {containerPort: 81, hostPort: 81, listenAddress: 0.0.0.0}
  - role: control-plane
    image: kindest/node:v1.34.3
    extraPortMappings:
      - {containerPort: 81, hostPort: 81, listenAddress: 127.0.0.1}
  - role: wroker
    image: example.com/my-node:1
    labels: {not ok: a}
    extraMounts:
      - hostPath: /no-such-folder
        containerPath: /a
        propagation: Bidirectional
  - role: control-plane
    kubeadmConfigPatches:
      - |
        kind: JoinConfiguration
        skipPhases: [preflight]
        nodeRegistration:
          kubeletExtraArgs: {node-labels: ready}
