apiVersion: v1
kind: ConfigMap
metadata:
  name: cache
data:
  key: |
    {{ .Values.size }} {{ .Values.global.region }}
