# Three control planes and a worker on your own servers: careen up -f examples/ssh.yaml
apiVersion: careen.dev/v1alpha1
kind: Cluster
metadata:
  name: prod
spec:
  kubernetesVersion: "1.34"
  backups:
    to: /var/backups/careen
    every: 1h
  provider:
    ssh:
      hosts:
        - address: root@192.0.2.11
          role: control-plane
        - address: root@192.0.2.12
          role: control-plane
        - address: root@192.0.2.13
          role: control-plane
        - address: admin@192.0.2.14
          role: worker
