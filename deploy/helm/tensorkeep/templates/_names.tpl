{{- define "tensorkeep.name" -}}
{{- $named := contains .Chart.Name .Release.Name -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) $named | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "tensorkeep.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Empty for the namespace's default account. */}}
{{- define "tensorkeep.serviceAccount" -}}
{{- $account := .Values.serviceAccount -}}
{{- $account.name | default (ternary (include "tensorkeep.name" .) "" $account.create) -}}
{{- end }}

{{/* Labels and annotations must be strings, but `--set` makes numbers and booleans of some. */}}
{{- define "tensorkeep.strings" -}}
{{- $strings := dict }}
{{- range $key, $value := . }}
  {{- $_ := set $strings $key (ternary $value (toJson $value) (kindIs "string" $value)) }}
{{- end }}
{{- toJson $strings }}
{{- end }}

{{- define "tensorkeep.metadata" -}}
name: {{ include "tensorkeep.name" . }}
{{ include "tensorkeep.labels" . }}
{{- end }}

{{- define "tensorkeep.labels" -}}
labels:
  {{- include "tensorkeep.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
