parts:
  - &observed
    observedGeneration: {type: integer, format: int64}
  - &conditions
    type: array
    x-kubernetes-list-type: map
    x-kubernetes-list-map-keys: [type]
    items:
      type: object
      required: [type, status]
      properties:
        type: {type: string}
        status: {type: string}
        reason: {type: string}
        message: {type: string}
        lastTransitionTime: {type: string, format: date-time}
        <<: *observed
  - &state {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
  - &message {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
  - &age {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
  - &name {type: string, maxLength: 53, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
  - &version {name: v1alpha1, served: true, storage: true, subresources: {status: {}}}
