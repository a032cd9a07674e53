apiVersion: v1
kind: Pod
metadata:
  namespace: kube-system
  labels: {tier: control-plane}
spec:
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  securityContext: {seccompProfile: {type: RuntimeDefault}}
  containers:
    - imagePullPolicy: IfNotPresent
      livenessProbe: {initialDelaySeconds: 10, periodSeconds: 10, timeoutSeconds: 15, failureThreshold: 8}
      readinessProbe: {periodSeconds: 1, timeoutSeconds: 15, failureThreshold: 3}
      startupProbe: {initialDelaySeconds: 10, timeoutSeconds: 15}
status: {}
