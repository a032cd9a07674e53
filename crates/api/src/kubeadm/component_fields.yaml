# The fields of KubeletConfiguration and KubeProxyConfiguration in the newest Kubernetes of the table of versions, which
# says when each later one came. "*" stands for any key.
KubeletConfiguration:
  address: string
  allowedUnsafeSysctls: [string]
  authentication: {x509: {clientCAFile: string}, webhook: {enabled: boolean, cacheTTL: duration}, anonymous: {enabled: boolean}}
  authorization: {mode: string, webhook: {cacheAuthorizedTTL: duration, cacheUnauthorizedTTL: duration}}
  cgroupDriver: string
  cgroupRoot: string
  cgroupsPerQOS: boolean
  clusterDNS: [string]
  clusterDomain: string
  configMapAndSecretChangeDetectionStrategy: string
  containerLogMaxFiles: integer
  containerLogMaxSize: string
  containerLogMaxWorkers: integer
  containerLogMonitorInterval: duration
  containerRuntimeEndpoint: string
  contentType: string
  cpuCFSQuota: boolean
  cpuCFSQuotaPeriod: duration
  cpuManagerPolicy: string
  cpuManagerPolicyOptions: {"*": string}
  cpuManagerReconcilePeriod: duration
  crashLoopBackOff: {maxContainerRestartPeriod: duration}
  defaultPodSysctls: {"*": string}
  enableContentionProfiling: boolean
  enableControllerAttachDetach: boolean
  enableDebugFlagsHandler: boolean
  enableDebuggingHandlers: boolean
  enableProfilingHandler: boolean
  enableServer: boolean
  enableSystemLogHandler: boolean
  enableSystemLogQuery: boolean
  enforceNodeAllocatable: [string]
  eventBurst: integer
  eventRecordQPS: integer
  evictionHard: {"*": string}
  evictionMaxPodGracePeriod: integer
  evictionMinimumReclaim: {"*": string}
  evictionPressureTransitionPeriod: duration
  evictionSoft: {"*": string}
  evictionSoftGracePeriod: {"*": string}
  failCgroupV1: boolean
  failSwapOn: boolean
  featureGates: {"*": boolean}
  fileCheckFrequency: duration
  hairpinMode: string
  healthzBindAddress: string
  healthzPort: integer
  httpCheckFrequency: duration
  imageGCHighThresholdPercent: integer
  imageGCLowThresholdPercent: integer
  imageMaximumGCAge: duration
  imageMinimumGCAge: duration
  imagePullCredentialsVerificationPolicy: string
  imageServiceEndpoint: string
  iptablesDropBit: integer
  iptablesMasqueradeBit: integer
  kernelMemcgNotification: boolean
  kubeAPIBurst: integer
  kubeAPIQPS: integer
  kubeReserved: {"*": string}
  kubeReservedCgroup: string
  kubeletCgroups: string
  localStorageCapacityIsolation: boolean
  logging: {format: string, flushFrequency: any, verbosity: integer, vmodule: [{filePattern: string, verbosity: integer}], options: {text: {splitStream: boolean, infoBufferSize: any}, json: {splitStream: boolean, infoBufferSize: any}}}
  makeIPTablesUtilChains: boolean
  maxOpenFiles: integer
  maxParallelImagePulls: integer
  maxPods: integer
  memoryManagerPolicy: string
  memoryReservationPolicy: string
  memorySwap: {swapBehavior: string}
  memoryThrottlingFactor: number
  mergeDefaultEvictionSettings: boolean
  nodeLeaseDurationSeconds: integer
  nodeStatusMaxImages: integer
  nodeStatusReportFrequency: duration
  nodeStatusUpdateFrequency: duration
  oomScoreAdj: integer
  podCIDR: string
  podLogsDir: string
  podPidsLimit: integer
  podsPerCore: integer
  port: integer
  preloadedImagesVerificationAllowlist: [string]
  protectKernelDefaults: boolean
  providerID: string
  qosReserved: {"*": string}
  readOnlyPort: integer
  registerNode: boolean
  registerWithTaints: [{key: string, value: string, effect: string, timeAdded: any}]
  registryBurst: integer
  registryPullQPS: integer
  reservedMemory: [{numaNode: integer, limits: {"*": any}}]
  reservedSystemCPUs: string
  resolvConf: string
  rotateCertificates: boolean
  runOnce: boolean
  runtimeRequestTimeout: duration
  seccompDefault: boolean
  serializeImagePulls: boolean
  serverTLSBootstrap: boolean
  showHiddenMetricsForVersion: string
  shutdownGracePeriod: duration
  shutdownGracePeriodByPodPriority: [{priority: integer, shutdownGracePeriodSeconds: integer}]
  shutdownGracePeriodCriticalPods: duration
  singleProcessOOMKill: boolean
  staticPodPath: string
  staticPodURL: string
  staticPodURLHeader: {"*": [string]}
  streamingConnectionIdleTimeout: duration
  syncFrequency: duration
  systemCgroups: string
  systemReserved: {"*": string}
  systemReservedCgroup: string
  tlsCertFile: string
  tlsCipherSuites: [string]
  tlsCurvePreferences: [integer]
  tlsMinVersion: string
  tlsPrivateKeyFile: string
  topologyManagerPolicy: string
  topologyManagerPolicyOptions: {"*": string}
  topologyManagerScope: string
  tracing: {endpoint: string, samplingRatePerMillion: integer}
  userNamespaces: {idsPerPod: integer}
  volumePluginDir: string
  volumeStatsAggPeriod: duration
KubeProxyConfiguration:
  bindAddress: string
  bindAddressHardFail: boolean
  clientConnection: {kubeconfig: string, acceptContentTypes: string, contentType: string, qps: number, burst: integer}
  clusterCIDR: string
  configSyncPeriod: duration
  conntrack: {maxPerCore: integer, min: integer, tcpEstablishedTimeout: duration, tcpCloseWaitTimeout: duration, tcpBeLiberal: boolean, udpTimeout: duration, udpStreamTimeout: duration}
  detectLocal: {bridgeInterface: string, interfaceNamePrefix: string}
  detectLocalMode: string
  enableProfiling: boolean
  featureGates: {"*": boolean}
  healthzBindAddress: string
  hostnameOverride: string
  iptables: {masqueradeBit: integer, masqueradeAll: boolean, localhostNodePorts: boolean, syncPeriod: duration, minSyncPeriod: duration}
  ipvs: {syncPeriod: duration, minSyncPeriod: duration, scheduler: string, excludeCIDRs: [string], strictARP: boolean, tcpTimeout: duration, tcpFinTimeout: duration, udpTimeout: duration}
  logging: {format: string, flushFrequency: any, verbosity: integer, vmodule: [{filePattern: string, verbosity: integer}], options: {text: {splitStream: boolean, infoBufferSize: any}, json: {splitStream: boolean, infoBufferSize: any}}}
  metricsBindAddress: string
  mode: string
  nftables: {masqueradeBit: integer, masqueradeAll: boolean, syncPeriod: duration, minSyncPeriod: duration}
  nodePortAddresses: [string]
  oomScoreAdj: integer
  portRange: string
  showHiddenMetricsForVersion: string
  windowsRunAsService: boolean
  winkernel: {networkName: string, sourceVip: string, enableDSR: boolean, rootHnsEndpointName: string, forwardHealthCheckVip: boolean}
