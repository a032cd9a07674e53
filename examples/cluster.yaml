# careen up -f examples/cluster.yaml
apiVersion: careen.dev/v1alpha1
kind: Cluster
metadata:
  name: dev
spec:
  kubernetesVersion: "1.34"
  workers:
    - count: 2
    - name: batch
      labels: {example.com/pool: batch}
      taints: [{key: example.com/batch, effect: NoSchedule}]
  patches:
    - target: kube-apiserver
      patch:
        spec:
          containers:
            - name: kube-apiserver
              resources: {requests: {cpu: 100m}}
  provider:
    local:
      ports: [{host: 8080, node: 30080}]
      mounts: [{host: ., node: /examples, readOnly: true}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer:
  extraArgs: [{name: audit-log-maxage, value: "7"}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 200
