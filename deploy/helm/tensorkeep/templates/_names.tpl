{{- define "tensorkeep.name" -}}
{{- $named := contains .Chart.Name .Release.Name -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) $named | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "tensorkeep.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tensorkeep.metadata" -}}
name: {{ include "tensorkeep.name" . }}
labels:
  {{- include "tensorkeep.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
