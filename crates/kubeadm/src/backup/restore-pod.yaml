apiVersion: v1
kind: Pod
metadata: {namespace: kube-system}
spec:
  restartPolicy: Never
  hostNetwork: true
  containers: [{volumeMounts: [{name: data}]}]
  volumes: [{name: data}]
