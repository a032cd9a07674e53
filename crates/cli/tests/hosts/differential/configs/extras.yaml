apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
nodeRegistration:
  kubeletExtraArgs: [{name: v, value: "2"}, {name: node-labels, value: b=2}, {name: node-labels, value: a=1}]
timeouts: {controlPlaneComponentHealthCheck: 45s}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
apiServer:
  certSANs: ["*.example.com", 10.0.0.9, "fd00::7", zz, aa, host1]
  extraArgs:
    - {name: authorization-mode, value: "Webhook,Node,RBAC"}
    - {name: service-account-issuer, value: "https://z.example"}
    - {name: service-account-issuer, value: "https://a.example"}
    - {name: enable-admission-plugins, value: AlwaysPullImages}
  extraVolumes:
    - {name: audit, hostPath: /var/log/audit, mountPath: /audit}
    - {name: ca-certs, hostPath: /srv/bundle, mountPath: /bundle, readOnly: true, pathType: File}
  extraEnvs: [{name: Z, value: "1"}, {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
controllerManager:
  extraArgs: [{name: secure-port, value: "11257"}, {name: flex-volume-plugin-dir, value: /srv/flex}]
  extraEnvs: [{name: GOGC, value: "50"}]
scheduler:
  extraArgs: [{name: bind-address, value: 0.0.0.0}, {name: config, value: /scheduler.yaml}]
  extraVolumes: [{name: config, hostPath: /srv/scheduler.yaml, mountPath: /scheduler.yaml, pathType: FileOrCreate}]
etcd:
  local:
    serverCertSANs: [etcd.example.com]
    peerCertSANs: [10.1.1.1]
    extraArgs: [{name: listen-metrics-urls, value: "http://0.0.0.0:2999"}, {name: name, value: first}]
    extraEnvs: [{name: ETCD_LOG_LEVEL, value: warn}]
