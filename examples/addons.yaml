# careen addon plan -f examples/addons.yaml
apiVersion: careen.dev/v1alpha1
kind: Addon
metadata:
  name: metrics-server
spec:
  namespace: kube-system
  source:
    helmRepository: {url: "https://kubernetes-sigs.github.io/metrics-server", chart: metrics-server, version: "~3.13"}
  render:
    helm:
      values:
        args: [--metric-resolution=30s]
---
apiVersion: careen.dev/v1alpha1
kind: Addon
metadata:
  name: team-limits
spec:
  namespace: team
  dependsOn: [metrics-server]
  source:
    inline: |
      apiVersion: v1
      kind: ResourceQuota
      metadata: {name: limits}
      spec:
        hard: {pods: "20"}
