kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  ipFamily: dual
  podSubnet: fd00:1::/56, 10.1.0.0/16
  dnsSearch: []
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    scheduler:
      extraArgs: {v: "4", profiling: "false"}
kubeadmConfigPatchesJSON6902:
  - group: kubeadm.k8s.io
    version: v1beta3
    kind: ClusterConfiguration
    patch: |
      - {op: add, path: /apiServer/certSANs/-, value: api.example}
      - {op: replace, path: /scheduler/extraArgs/v, value: "5"}
      - {op: remove, path: /scheduler/extraArgs/profiling}
      - {op: remove, path: /controllerManager/extraArgs/enable-hostpath-provisioner}
  - {kind: Other, patch: "[]"}
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri".registry.mirrors."localhost:5001"]
      endpoint = ["http://kind-registry:5000"]
    [plugins."io.containerd.grpc.v1.cri".registry.mirrors."*"]
      endpoint = ["http://cache:5000"]
    [plugins."io.containerd.grpc.v1.cri".containerd]
      snapshotter = "native"
containerdConfigPatchesJSON6902:
  - '[{"op": "add", "path": "/debug/level", "value": "debug"}]'
nodes:
  - extraMounts: [{hostPath: /, containerPath: /host, propagation: Bidirectional}]
    extraPortMappings:
      - {containerPort: 80, listenAddress: "::1"}
      - {containerPort: 81, hostPort: -1, protocol: SCTP, listenAddress: "::1"}
  - role: worker
    kubeadmConfigPatchesJSON6902:
      - {kind: JoinConfiguration, patch: "[{op: add, path: /nodeRegistration/kubeletExtraArgs/max-pods, value: '7'}]"}
