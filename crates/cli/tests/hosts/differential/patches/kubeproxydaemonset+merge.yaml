spec: {minReadySeconds: 7}
