metadata: $metadata
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  imagePullSecrets: $pull_secrets
  nodeSelector: $node_selector
  tolerations: $tolerations
  topologySpreadConstraints:
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: $labels}}
  containers:
    - name: cluster
      image: $image
      imagePullPolicy: IfNotPresent
      command: [careen, internal, host, --address=$(POD_IP), $timeout]
      env: $env
      ports: [{name: api, containerPort: $api_port}, {name: operator, containerPort: $channel_port}]
      readinessProbe: {tcpSocket: {port: $ready_port}, periodSeconds: 2, timeoutSeconds: 5}
      resources: $resources
      securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: secret, mountPath: $secret_folder, readOnly: true}
        - {name: state, mountPath: $state}
  volumes:
    - {name: secret, secret: {secretName: $name, defaultMode: 0400, items: $keys}}
    - {name: state, emptyDir: {}}
