apiVersion: v1
kind: Namespace
metadata:
  name: careen-system
  # For the host's network.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: careen-operator, namespace: careen-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: careen-operator}
rules:
  - {apiGroups: [careen.dev], resources: [addons, addonapprovals, addonsets], verbs: [get, list, watch]}
  # For its finalizer.
  - {apiGroups: [careen.dev], resources: [addons], verbs: [patch]}
  - {apiGroups: [careen.dev], resources: [addons/status, addonapprovals/status, addonsets/status], verbs: [patch]}
  - {apiGroups: [careen.dev], resources: [addonapprovals], verbs: [delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [careen-addon-authors, careen-addon-set-authors]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: careen-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: careen-operator}
subjects: [{kind: ServiceAccount, namespace: careen-system, name: careen-operator}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: careen-operator, namespace: careen-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [careen-operator], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: careen-operator, namespace: careen-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: careen-operator}
subjects: [{kind: ServiceAccount, namespace: careen-system, name: careen-operator}]
---
# Bound to the operator in each namespace that has sets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: careen-addon-sets}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list]}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list]}
---
# For the people and tools that write add-ons.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: careen-addon-editor}
rules:
  - {apiGroups: [careen.dev], resources: [addons], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [careen.dev], resources: [addonapprovals], verbs: [get, list, watch]}
