apiVersion: batch/v1
kind: Job
metadata: {generateName: careen-check-}
spec:
  # With its deadline, it removes itself even if careen is killed.
  ttlSecondsAfterFinished: 30
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      priorityClassName: system-cluster-critical
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In}]}]
      securityContext: {runAsUser: 65534, runAsNonRoot: true}
      containers: [{name: check, command: [kube-scheduler, --version]}]
