apiVersion: v1
kind: ServiceAccount
metadata: {name: careen-test-clusters, namespace: careen-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: careen-test-clusters, namespace: careen-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [careen-test-clusters], verbs: [get, update]}
---
# All that it may do outside its namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: careen-test-clusters-policy}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [careen-cluster-template-authors]
    verbs: [get]
---
# Bound in each of its namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: careen-test-clusters}
rules:
  - apiGroups: [careen.dev]
    resources: [clustertemplates, clusterpools, testclusters, clusterinstances]
    verbs: [get, list, watch]
  - apiGroups: [careen.dev]
    resources: [clustertemplates/status, clusterpools/status, testclusters/status, clusterinstances/status]
    verbs: [update]
  # For its finalizer.
  - {apiGroups: [careen.dev], resources: [testclusters], verbs: [patch]}
  - {apiGroups: [careen.dev], resources: [clusterinstances], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods/log, configmaps], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [careen-provisioner], verbs: [impersonate]}
---
# For the people and tools that run tests.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: careen-test-cluster-user}
rules:
  - {apiGroups: [careen.dev], resources: [testclusters], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [careen.dev], resources: [clustertemplates, clusterpools, clusterinstances], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods, pods/log, events], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: careen-test-clusters, namespace: careen-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: careen-test-clusters}
subjects: [{kind: ServiceAccount, namespace: careen-system, name: careen-test-clusters}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: careen-test-clusters-policy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: careen-test-clusters-policy}
subjects: [{kind: ServiceAccount, namespace: careen-system, name: careen-test-clusters}]
