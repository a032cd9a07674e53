# Follows crd/parts.yaml.
  - &status {type: object, properties: {<<: *observed, conditions: *conditions}}
  - &named {type: object, properties: {name: *name}}
  - &fixed {x-kubernetes-validations: [{rule: self == oldSelf, message: it cannot change once it is set}]}
definitions:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: clustertemplates.careen.dev}
    spec:
      group: careen.dev
      scope: Namespaced
      names: {kind: ClusterTemplate, plural: clustertemplates, categories: [careen]}
      versions:
        - <<: *version
          additionalPrinterColumns: [*state, *age, *message]
          schema:
            openAPIV3Schema:
              type: object
              description: How test clusters are made.
              required: [spec]
              properties:
                metadata: *named
                spec:
                  x-kubernetes-validations:
                    - {rule: has(self.cluster) != has(self.external), message: needs exactly one of cluster and external}
                status: *status
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: clusterpools.careen.dev}
    spec:
      group: careen.dev
      scope: Namespaced
      names: {kind: ClusterPool, plural: clusterpools, categories: [careen]}
      versions:
        - <<: *version
          subresources:
            status: {}
            scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.ready}
          additionalPrinterColumns:
            - *state
            - {name: Size, type: integer, jsonPath: .spec.size}
            - {name: Ready, type: integer, jsonPath: .status.ready}
            - {name: Claimed, type: integer, jsonPath: .status.claimed}
            - {name: Waiting, type: integer, jsonPath: .status.waiting}
            - *age
            - *message
          schema:
            openAPIV3Schema:
              type: object
              description: Clusters that are kept ready for TestClusters. Each is used once.
              required: [spec]
              properties:
                metadata: *named
                spec:
                  x-kubernetes-validations:
                    - {rule: "!has(self.maxSize) || self.size <= self.maxSize", message: size may not exceed maxSize}
                status: *status
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: testclusters.careen.dev}
    spec:
      group: careen.dev
      scope: Namespaced
      names: {kind: TestCluster, plural: testclusters, categories: [careen]}
      versions:
        - <<: *version
          selectableFields: [{jsonPath: .spec.pool}, {jsonPath: .status.phase}]
          additionalPrinterColumns:
            - *state
            - {name: Cluster, type: string, jsonPath: .status.cluster}
            - *age
            - *message
            - {name: Expires, type: string, jsonPath: .status.expiresAt, priority: 1}
            - {name: Log, type: string, jsonPath: .status.jobLog, priority: 1}
          schema:
            openAPIV3Schema:
              type: object
              description: A cluster for one job, or for a limited time. The resource outlives it, and holds the result.
              properties:
                metadata: *named
                spec:
                  default: {}
                  properties: {template: *fixed, pool: *fixed, overrides: *fixed, job: *fixed}
                  x-kubernetes-validations:
                    - {rule: "!has(self.template) || !has(self.pool)", message: takes only one of template and pool}
                    - rule: "!has(self.overrides) || !has(self.pool)"
                      message: a pool's clusters are already made, so set overrides on the pool, or name a template
                    - rule: >-
                        has(self.template) == has(oldSelf.template) && has(self.pool) == has(oldSelf.pool) &&
                        has(self.overrides) == has(oldSelf.overrides) && has(self.job) == has(oldSelf.job)
                      message: only the lifetime can change; make a new TestCluster
                status: *status
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: clusterinstances.careen.dev}
    spec:
      group: careen.dev
      scope: Namespaced
      names: {kind: ClusterInstance, plural: clusterinstances, categories: [careen]}
      versions:
        - <<: *version
          additionalPrinterColumns:
            - *state
            - {name: Pool, type: string, jsonPath: '.metadata.labels.careen\.dev/pool'}
            - {name: Claim, type: string, jsonPath: .spec.claim.name}
            - *age
            - *message
          schema:
            openAPIV3Schema:
              type: object
              description: One real cluster, spare or claimed. The operator writes it, and deleting it deletes the cluster.
              required: [spec]
              properties:
                metadata: *named
                spec:
                  properties:
                    template: *fixed
                    overrides: *fixed
                    claim: {x-kubernetes-validations: [{rule: self == oldSelf, message: a cluster is claimed only once}]}
                  x-kubernetes-validations:
                    - {rule: "!has(oldSelf.claim) || has(self.claim)", message: a cluster is claimed only once}
                status: *status
