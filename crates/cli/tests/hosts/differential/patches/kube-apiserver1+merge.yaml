metadata:
  annotations: {order: second}
