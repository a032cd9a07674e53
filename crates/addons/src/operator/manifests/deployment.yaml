apiVersion: v1
kind: ConfigMap
metadata: {name: NAME, namespace: careen-system}
---
# It needs no pod network, no kube-proxy, no cluster DNS and no node of the control plane, so it can bring them.
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, namespace: careen-system}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: NAME}}
  # A second pod could not have the host's ports.
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  template:
    metadata: {labels: {app.kubernetes.io/name: NAME}}
    spec:
      serviceAccountName: NAME
      priorityClassName: system-cluster-critical
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      # Not all taints: it must still leave a node that is drained or dead.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: careen
          imagePullPolicy: IfNotPresent
          livenessProbe: {httpGet: {host: 127.0.0.1, port: health, path: /healthz}, periodSeconds: 20, timeoutSeconds: 5}
          readinessProbe: {httpGet: {host: 127.0.0.1, port: health, path: /readyz}, periodSeconds: 5, timeoutSeconds: 5}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/careen, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: NAME}}
        - {name: scratch, emptyDir: {}}
