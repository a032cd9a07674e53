- apiVersion: v1
  kind: Service
  metadata:
    name: kubernetes
    namespace: default
    labels: {component: apiserver, provider: kubernetes}
  spec:
    clusterIP: $service_address
    ipFamilyPolicy: SingleStack
    ports: [{name: https, port: 443, protocol: TCP, targetPort: $port}]
- apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata:
    name: kubernetes
    namespace: default
    labels: {kubernetes.io/service-name: kubernetes}
  addressType: $family
  endpoints: [{addresses: [$address], conditions: {ready: true}}]
  ports: [{name: https, port: $port, protocol: TCP}]
