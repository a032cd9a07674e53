# First, so that the account never has its rights without these limits. A pod's token names the pod's node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: careen-node-identity}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  matchConditions:
    - {name: its-account, expression: "request.userInfo.username == 'system:serviceaccount:kube-system:careen-node-identity'"}
  validations:
    - expression: "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]"
      message: node-identity may change only the node that it runs on
      reason: Forbidden
    - expression: >-
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(it, object.metadata[?it] == oldObject.metadata[?it]) &&
        object.spec.all(it, it == 'providerID' || object.spec[?it] == oldObject.spec[?it]) && oldObject.spec.all(it, it in object.spec)
      message: node-identity may set only the provider ID
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: careen-node-identity}
spec: {policyName: careen-node-identity, validationActions: [Deny]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: careen-node-identity, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: careen-node-identity}
rules: [{apiGroups: [""], resources: [nodes], verbs: [get, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: careen-node-identity}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: careen-node-identity}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: careen-node-identity}]
