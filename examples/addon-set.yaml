# For `kubectl apply`, in a management cluster whose operator was installed with `--set-namespace fleet`.
apiVersion: careen.dev/v1alpha1
kind: AddonSet
metadata: {name: basics, namespace: fleet}
spec:
  clusterSelector:
    matchLabels: {tier: edge}
  mode: Continuous
  addons:
    - name: metrics
      spec:
        namespace: kube-system
        source:
          helmRepository: {url: https://charts.example, chart: metrics-server, version: "~3.13"}
