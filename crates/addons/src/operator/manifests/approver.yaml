apiVersion: v1
kind: ServiceAccount
metadata: {name: careen-approver, namespace: careen-system}
---
# It can grant only what it holds.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: careen-approver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, namespace: careen-system, name: careen-approver}]
