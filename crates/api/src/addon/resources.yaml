# Follows crd/parts.yaml.
  - &strings {type: array, items: {type: string}}
  - &rules
    type: array
    items:
      type: object
      required: [verbs]
      properties:
        namespace: {type: string, description: "Without it, the rule holds in the whole cluster."}
        apiGroups: *strings
        resources: *strings
        resourceNames: *strings
        nonResourceURLs: *strings
        verbs: *strings
  - &grant
    rules: {<<: *rules, description: What the add-on's user may do.}
    roleRules: {<<: *rules, description: What the add-on's own roles may hold.}
    powers:
      type: array
      description: What its objects may do that no rule shows.
      items:
        type: object
        required: [kind, object]
        properties: {kind: {type: string}, object: {type: string}, detail: {type: string}}
definitions:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: addons.careen.dev}
    spec:
      group: careen.dev
      scope: Cluster
      names: {kind: Addon, plural: addons, categories: [careen]}
      versions:
        - <<: *version
          additionalPrinterColumns:
            - *state
            - {name: Revision, type: integer, jsonPath: .status.revision}
            - *age
            - *message
            - {name: Source, type: string, jsonPath: .status.source, priority: 1}
          schema:
            openAPIV3Schema:
              type: object
              description: Objects that are installed, upgraded and removed together.
              required: [spec]
              properties:
                metadata: {type: object, properties: {name: *name}}
                spec: {}
                status:
                  type: object
                  properties:
                    <<: *observed
                    conditions: *conditions
                    user: {type: string, description: Who its objects are applied as.}
                    revision: {type: integer, description: "Of what is installed, which may be older than the spec."}
                    source: {type: string, description: Of what is installed.}
                    pin: {type: string, description: The digest or commit of what is installed.}
                    reviewed: {type: string, description: Names the last needs that passed their access reviews.}
                    accountIsClosed: {type: boolean, description: The operator may not act as its serviceAccount.}
                    missing: {<<: *strings, description: "What it waits to be allowed, riskiest first."}
                    request:
                      type: object
                      description: All that it needs, while it waits for approval.
                      properties:
                        digest: {type: string, description: For `careen addon approve --digest`.}
                        partial: {type: boolean, description: What else it needs is known only once it has this.}
                        source: {type: string}
                        <<: *grant
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: addonapprovals.careen.dev}
    spec:
      group: careen.dev
      scope: Cluster
      names: {kind: AddonApproval, plural: addonapprovals, categories: [careen]}
      versions:
        - <<: *version
          additionalPrinterColumns:
            - {name: By, type: string, jsonPath: .spec.approvedBy}
            - {name: Approved, type: date, jsonPath: .spec.approvedAt}
            - {name: Source, type: string, jsonPath: .spec.source}
          schema:
            openAPIV3Schema:
              type: object
              description: What the Addon of the same name may do. `careen addon approve` writes it, and deleting it revokes it.
              required: [spec]
              properties:
                spec:
                  type: object
                  required: [addonUID]
                  properties:
                    addonUID:
                      type: string
                      x-kubernetes-validations: [{rule: self == oldSelf, message: an approval is for one add-on}]
                    addonGeneration: {type: integer, format: int64, description: The add-on's at the time.}
                    approvedBy: {type: string}
                    approvedAt: {type: string, format: date-time}
                    partial: {type: boolean, description: It was the first part of a request.}
                    source: {type: string, description: "Where the add-on may come from, without a version."}
                    <<: *grant
                status:
                  type: object
                  description: The part of the spec that is still in force, once the add-on has come to need less.
                  properties:
                    <<: [*observed, *grant]
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: addonsets.careen.dev}
    spec:
      group: careen.dev
      scope: Namespaced
      names: {kind: AddonSet, plural: addonsets, categories: [careen]}
      versions:
        - <<: *version
          additionalPrinterColumns:
            - *state
            - {name: Ready, type: integer, jsonPath: .status.ready}
            - {name: Clusters, type: integer, jsonPath: .status.matched}
            - *age
            - *message
          schema:
            openAPIV3Schema:
              type: object
              description: Add-ons for every cluster that matches. It acts with those clusters' kubeconfigs, and needs no approval.
              required: [spec]
              properties:
                spec:
                  type: object
                  required: [clusterSelector, addons]
                  properties:
                    clusterSelector:
                      type: object
                      description: On the labels of each kubeconfig Secret in this namespace, and of its Cluster API Cluster.
                      properties:
                        matchLabels: {type: object, additionalProperties: {type: string}}
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required: [key, operator]
                            properties:
                              key: {type: string}
                              operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                              values: *strings
                    mode:
                      type: string
                      enum: [Continuous, Once]
                      default: Continuous
                      description: Once leaves an add-on alone after it has been healthy in a cluster.
                    addons:
                      type: array
                      maxItems: 100
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      items: {type: object, required: [name, spec], properties: {name: *name, spec: {}}}
                status:
                  type: object
                  properties:
                    <<: *observed
                    conditions: *conditions
                    matched: {type: integer}
                    ready: {type: integer}
                    clusters:
                      type: array
                      items:
                        type: object
                        properties:
                          name: {type: string}
                          uid: {type: string, description: That of its namespace kube-system.}
                          state: {type: string}
                          message: {type: string}
                          addons: {type: object, additionalProperties: {type: integer}, description: Each one's revision.}
