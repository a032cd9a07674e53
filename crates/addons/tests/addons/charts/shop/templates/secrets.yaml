{{- $old := lookup "v1" "Secret" .Release.Namespace "password" }}
{{- if and .Release.IsUpgrade (not $old) }}{{ fail "an upgrade needs the password" }}{{ end }}
apiVersion: v1
kind: Secret
metadata: {name: password}
data:
  password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $old }}
  snooped: {{ dig "data" "key" "nothing" (lookup "v1" "ConfigMap" .Release.Namespace "private") | b64enc }}
---
{{- $certificate := genSelfSignedCert "shop" nil nil 30 }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
type: kubernetes.io/tls
data:
  tls.crt: {{ $certificate.Cert | b64enc }}
  tls.key: {{ $certificate.Key | b64enc }}
