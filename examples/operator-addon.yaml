# For `kubectl apply`, in a cluster that runs the operator. Then: careen addon approve greeter
apiVersion: careen.dev/v1alpha1
kind: Addon
metadata: {name: greeter}
spec:
  namespace: greeter
  source:
    inline: |
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: greeting}
      data: {text: hello}
