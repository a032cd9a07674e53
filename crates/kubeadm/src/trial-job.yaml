apiVersion: batch/v1
kind: Job
metadata: {generateName: careen-check-}
spec:
  # With its deadline, it removes itself even if careen is killed.
  activeDeadlineSeconds: $deadline
  ttlSecondsAfterFinished: 30
  template:
    spec:
      hostNetwork: $host_network
      restartPolicy: Never
      automountServiceAccountToken: false
      priorityClassName: system-cluster-critical
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [$node]}]}]
      securityContext: {runAsUser: 65534, runAsNonRoot: true}
      containers: [{name: check, image: $image, command: [kube-scheduler, --version]}]
