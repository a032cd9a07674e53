# A file written for kind, with a node set aside for an ingress controller.
# careen up -f examples/kind.yaml
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
name: ingress
nodes:
  - role: control-plane
    image: kindest/node:v1.34.3
    kubeadmConfigPatches:
      - |
        kind: InitConfiguration
        nodeRegistration:
          kubeletExtraArgs:
            node-labels: "ingress-ready=true"
    extraPortMappings:
      - {containerPort: 80, hostPort: 8080, listenAddress: 127.0.0.1}
      - {containerPort: 443, hostPort: 8443, listenAddress: 127.0.0.1}
  - role: worker
    image: kindest/node:v1.34.3
