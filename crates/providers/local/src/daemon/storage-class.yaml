apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: $name, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: $provisioner
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
