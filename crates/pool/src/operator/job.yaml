metadata:
  name: $name
  labels: $labels
  annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
  ownerReferences: [$owner]
spec:
  restartPolicy: Never
  activeDeadlineSeconds: $deadline
  serviceAccountName: $account
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext: {seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: job
      image: $image
      command: $command
      env: $env
      resources: $resources
      securityContext: {allowPrivilegeEscalation: false}
      volumeMounts: [{name: kubeconfig, mountPath: $folder, readOnly: true}]
  volumes:
    - {name: kubeconfig, secret: {secretName: $secret, items: [{key: value, path: kubeconfig}]}}
