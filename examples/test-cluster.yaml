# Two clusters are kept ready as pods, and a job takes one. Needs `operator manifests --hosted-clusters ci`.
apiVersion: careen.dev/v1alpha1
kind: ClusterTemplate
metadata: {name: with-settings, namespace: ci}
spec:
  cluster: |
    apiVersion: careen.dev/v1alpha1
    kind: Cluster
    spec:
      workers: [{count: 1}]
  addons:
    - name: settings
      spec:
        source:
          inline: "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: test}}"
---
apiVersion: careen.dev/v1alpha1
kind: ClusterPool
metadata: {name: quick, namespace: ci}
spec: {template: with-settings, size: 2, maxSize: 6, maxConcurrent: 2}
---
apiVersion: careen.dev/v1alpha1
kind: TestCluster
metadata: {name: smoke, namespace: ci}
spec:
  pool: quick
  lifetime: 20m
  job:
    image: registry.k8s.io/kubectl:v1.34.3
    command: [kubectl, get, configmap, settings]
