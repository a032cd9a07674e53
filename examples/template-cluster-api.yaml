# Clusters from Cluster API 1.11 or later. It needs a ClusterClass named quick-start in the same namespace.
apiVersion: careen.dev/v1alpha1
kind: ClusterTemplate
metadata: {name: cluster-api, namespace: ci}
spec:
  external:
    defaults: {workers: 1, controlPlanes: 1, kubernetesVersion: 1.34.3}
    objects:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        metadata: {name: "${cluster.name}"}
        spec:
          clusterNetwork:
            pods: {cidrBlocks: [192.168.0.0/16]}
          topology:
            classRef: {name: quick-start}
            version: "v${cluster.kubernetesVersion}"
            controlPlane: {replicas: "${cluster.controlPlanes}"}
            workers:
              machineDeployments:
                - {class: default-worker, name: workers, replicas: "${cluster.workers}"}
    # Its nodes become ready only with a pod network, which is the add-on below.
    addonsCondition: ControlPlaneInitialized
    readyCondition: Available
    kubeconfig:
      secret: {name: "${cluster.name}-kubeconfig", key: value}
  addons:
    - name: calico
      spec:
        source: {url: "https://raw.githubusercontent.com/projectcalico/calico/v3.30.3/manifests/calico.yaml"}
---
# All that this namespace's templates can make.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: careen-cluster-api, namespace: ci}
rules:
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: careen-cluster-api, namespace: ci}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: careen-cluster-api}
subjects: [{kind: ServiceAccount, namespace: ci, name: careen-provisioner}]
