metadata:
  annotations: {order: first}
spec:
  containers:
    - name: kube-apiserver
      resources: {limits: {memory: 2Gi}}
      volumeMounts: [{name: extra, mountPath: /extra}]
  volumes: [{name: extra, emptyDir: {}}]
---
spec:
  containers:
    - name: kube-apiserver
      volumeMounts: [{mountPath: /etc/ssl/certs, $patch: delete}]
