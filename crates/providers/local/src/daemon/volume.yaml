metadata: {name: $name, annotations: $annotations}
spec:
  storageClassName: $class
  persistentVolumeReclaimPolicy: $policy
  claimRef: $claim
  accessModes: $modes
  capacity: $capacity
  hostPath: {path: $path, type: Directory}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [$node]}]}]
