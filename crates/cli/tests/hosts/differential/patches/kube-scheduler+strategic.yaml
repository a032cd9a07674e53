spec:
  containers:
    - {name: sidecar, image: example.com/sidecar, resources: {requests: {cpu: 10m}}}
