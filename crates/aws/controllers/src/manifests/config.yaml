# What --cloud-config adds.
configMap:
  apiVersion: v1
  kind: ConfigMap
  metadata: {name: careen-cloud-controller, namespace: kube-system}
volumes: [{name: config, configMap: {name: careen-cloud-controller}}]
volumeMounts: [{name: config, mountPath: /etc/careen, readOnly: true}]
