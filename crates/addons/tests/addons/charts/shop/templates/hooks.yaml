{{- define "job" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}
  annotations:
    helm.sh/hook: {{ .on }}
    helm.sh/hook-weight: {{ .weight | quote }}
    helm.sh/hook-delete-policy: {{ .policy }}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: {{ .image | default "v1" }}}]
{{- end }}
{{- include "job" (dict "name" "a-migrate" "on" "pre-install,pre-upgrade" "weight" 5 "policy" "hook-succeeded" "image" .Values.migration) }}
{{- include "job" (dict "name" "backup" "on" "pre-upgrade,pre-rollback" "weight" -1 "policy" "before-hook-creation") }}
{{- include "job" (dict "name" "announce" "on" "post-install,post-upgrade" "weight" 0 "policy" "before-hook-creation") }}
{{- include "job" (dict "name" "drain" "on" "pre-delete" "weight" 0 "policy" "before-hook-creation") }}
{{- include "job" (dict "name" "sweep" "on" "post-delete" "weight" 0 "policy" "hook-failed") }}
