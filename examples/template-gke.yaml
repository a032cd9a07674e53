# GKE clusters from Config Connector. The namespace's annotation cnrm.cloud.google.com/project-id names the project,
# which should hold nothing but test clusters.
#
# Config Connector writes no kubeconfig. It reports the address and the CA, and GKE wants a Google access token. Here the
# External Secrets Operator keeps one fresh, from a GCRAccessToken generator named gke-admin whose Google account has
# roles/container.admin. That token opens every cluster of the project, so a job never gets it.
apiVersion: careen.dev/v1alpha1
kind: ClusterTemplate
metadata: {name: gke, namespace: ci}
spec:
  external:
    defaults: {workers: 2, kubernetesVersion: "1.34"}
    objects:
      - apiVersion: container.cnrm.cloud.google.com/v1beta1
        kind: ContainerCluster
        metadata: {name: "${cluster.name}"}
        spec:
          location: europe-west1-b
          minMasterVersion: "${cluster.kubernetesVersion}"
          initialNodeCount: "${cluster.workers}"
          nodeConfig: {machineType: e2-standard-4}
      - apiVersion: external-secrets.io/v1
        kind: ExternalSecret
        metadata: {name: "${cluster.name}-token"}
        spec:
          refreshInterval: 20m
          target: {name: "${cluster.name}-token"}
          dataFrom:
            - sourceRef:
                generatorRef: {apiVersion: generators.external-secrets.io/v1alpha1, kind: GCRAccessToken, name: gke-admin}
    readyCondition: Ready
    kubeconfig:
      serverField: /status/endpoint
      certificateAuthorityField: /status/observedState/masterAuth/clusterCaCertificate
      token: {name: "${cluster.name}-token", key: password}
---
# All that this namespace's templates can make.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: careen-gke, namespace: ci}
rules:
  - {apiGroups: [container.cnrm.cloud.google.com], resources: [containerclusters], verbs: [get, create, delete]}
  - {apiGroups: [external-secrets.io], resources: [externalsecrets], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: careen-gke, namespace: ci}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: careen-gke}
subjects: [{kind: ServiceAccount, namespace: ci, name: careen-provisioner}]
