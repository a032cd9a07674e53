# A template borrows rights from its author. An instance holds a template, so it is checked as well.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: careen-cluster-template-authors}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [careen.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [clustertemplates, clusterinstances]
  matchConditions:
    - {name: spec-changes, expression: oldObject == null || object.spec != oldObject.spec}
  variables:
    - {name: template, expression: "dyn(object).spec.?template.orValue(dyn(object).spec)"}
    - {name: sources, expression: "variables.template.?addons.orValue([]).map(addon, addon.spec.source)"}
  validations:
    - expression: >-
        !has(variables.template.external) || authorizer.group('').resource('serviceaccounts')
        .namespace(request.namespace).name('careen-provisioner').check('impersonate').allowed()
      message: only someone who may impersonate the account careen-provisioner may write an external template
      reason: Forbidden
    - expression: >-
        !variables.sources.exists(source, has(source.secret) || source.?credentials.?secret.hasValue()) ||
        authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
      message: only someone who may read every Secret in its namespace may write a template that reads one
      reason: Forbidden
    - expression: >-
        !variables.sources.exists(source, has(source.configMap)) ||
        authorizer.group('').resource('configmaps').namespace(request.namespace).check('get').allowed()
      message: only someone who may read every ConfigMap in its namespace may write a template that reads one
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: careen-cluster-template-authors}
spec: {policyName: careen-cluster-template-authors, validationActions: [Deny]}
