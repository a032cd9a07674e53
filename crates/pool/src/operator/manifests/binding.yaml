apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: $role, namespace: $namespace}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $role}
subjects: [{kind: ServiceAccount, namespace: careen-system, name: careen-test-clusters}]
