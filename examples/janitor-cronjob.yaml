# Sweeps an AWS account every hour. Replace the account, the role, the bucket and the image, which `careen image build`
# makes from a careen with the feature aws. Protect the cluster that runs this first: tag it keep.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aws-janitor
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/janitor
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: aws-janitor}
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 3500
      template:
        spec:
          serviceAccountName: aws-janitor
          restartPolicy: Never
          containers:
            - name: sweep
              image: registry.example/careen:1
              args:
                - aws
                - sweep
                - --ttl=24h
                - --exclude-tags=keep
                - --path=s3://janitor-state/state.json
                - --account=111122223333
                # Add --delete once the logs show only what you want gone.
              resources:
                requests: {cpu: 100m, memory: 128Mi}
              securityContext:
                runAsNonRoot: true
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
