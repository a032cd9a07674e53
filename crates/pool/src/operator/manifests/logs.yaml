apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: $name, namespace: careen-system}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
