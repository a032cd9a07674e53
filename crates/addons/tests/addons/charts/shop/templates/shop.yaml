apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: {{ .Values.image | quote }}
          resources:
{{- if .Capabilities.APIVersions.Has "shop.test/v1/Shelf" }}
---
apiVersion: shop.test/v1
kind: Shelf
metadata: {name: first}
{{- end }}
