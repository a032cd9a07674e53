# An Addon borrows rights from its author. Every change to its spec is checked, since any of it can redirect them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: careen-addon-authors}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [careen.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [addons]}
  matchConditions:
    - {name: spec-changes, expression: oldObject == null || object.spec != oldObject.spec}
  validations:
    - expression: >-
        !has(object.spec.serviceAccount) || authorizer.group('').resource('serviceaccounts')
        .namespace(object.spec.serviceAccount.namespace).name(object.spec.serviceAccount.name).check('impersonate').allowed()
      message: only someone who may impersonate its serviceAccount may write this add-on
      reason: Forbidden
    - expression: >-
        !object.spec.?autoApprove.orValue(false) ||
        authorizer.group('careen.dev').resource('addons').name(object.metadata.name).check('install').allowed()
      message: only someone with the verb install on addons may write an add-on that has autoApprove
      reason: Forbidden
    - expression: >-
        !has(object.spec.source.secret) || authorizer.group('').resource('secrets')
        .namespace(object.spec.source.secret.namespace).name(object.spec.source.secret.name).check('get').allowed()
      message: only someone who may read the Secret in source.secret may write this add-on
      reason: Forbidden
    - expression: >-
        !has(object.spec.source.credentials) || !has(object.spec.source.credentials.secret) ||
        authorizer.group('').resource('secrets').namespace(object.spec.source.credentials.secret.namespace)
        .name(object.spec.source.credentials.secret.name).check('get').allowed()
      message: only someone who may read the Secret in source.credentials may write this add-on
      reason: Forbidden
    - expression: >-
        !has(object.spec.source.configMap) || authorizer.group('').resource('configmaps')
        .namespace(object.spec.source.configMap.namespace).name(object.spec.source.configMap.name).check('get').allowed()
      message: only someone who may read the ConfigMap in source.configMap may write this add-on
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: careen-addon-authors}
spec: {policyName: careen-addon-authors, validationActions: [Deny]}
---
# A wildcard on the group careen.dev must not be enough to approve a power.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: careen-addon-approvers}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [careen.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [addonapprovals, addonapprovals/status]}
  matchConditions:
    - name: more-than-metadata
      expression: oldObject == null || object.spec != oldObject.spec || request.?subResource.orValue('') == 'status'
  validations:
    - expression: >-
        authorizer.group('').resource('users').name('careen:addon:' + object.spec.addonUID).check('impersonate').allowed()
      message: only someone who may impersonate the add-on's user may write its approval
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: careen-addon-approvers}
spec: {policyName: careen-addon-approvers, validationActions: [Deny]}
---
# A set acts with the kubeconfigs in its namespace, and may read its sources there.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: careen-addon-set-authors}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [careen.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [addonsets]}
  matchConditions:
    - {name: spec-changes, expression: oldObject == null || object.spec != oldObject.spec}
  validations:
    - expression: authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
      message: only someone who may read every Secret in its namespace may write an AddonSet
      reason: Forbidden
    - expression: >-
        !object.spec.addons.exists(addon, has(addon.spec.source.configMap)) ||
        authorizer.group('').resource('configmaps').namespace(request.namespace).check('get').allowed()
      message: only someone who may read every ConfigMap in its namespace may write an AddonSet that has one as a source
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: careen-addon-set-authors}
spec: {policyName: careen-addon-set-authors, validationActions: [Deny]}
