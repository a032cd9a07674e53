apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: careen-attested-join}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [certificates.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [certificatesigningrequests]}
  validations:
    - expression: "!request.userInfo.?groups.orValue([]).exists(name, name == 'system:bootstrappers')"
      message: nodes join this cluster by attestation, with careen agent; a bootstrap token gets no certificate
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: careen-attested-join}
spec: {policyName: careen-attested-join, validationActions: [Deny]}
