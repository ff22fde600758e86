{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tensorkeep.serviceAccount" . | quote }}
  {{- include "tensorkeep.labels" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ include "tensorkeep.strings" . }}
  {{- end }}
{{- end }}
