- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: $name}
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [services], verbs: [list, watch]}
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
    - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
    - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: $name}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $name}
  subjects: [{kind: ServiceAccount, namespace: kube-system, name: kube-proxy}]
