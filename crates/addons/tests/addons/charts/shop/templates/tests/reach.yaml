apiVersion: v1
kind: ConfigMap
metadata:
  name: reach
  annotations: {helm.sh/hook: test}
