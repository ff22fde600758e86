{{/* The server's settings, as the variables of its container. */}}
{{- define "tensorkeep.environment" -}}
{{- $settings := dict "drain" (printf "%ds" (int .Values.drainSeconds)) }}
{{- if .Values.insecure }}
  {{- $_ := set $settings "insecure" "true" }}
{{- else }}
  {{- $_ := required "set tls.secret, or insecure=true on a network that you trust" .Values.tls.secret }}
  {{- $_ := required "set adminTokenSha256, or insecure=true on a network that you trust" .Values.adminTokenSha256 }}
{{- end }}
{{- $_ := set $settings "admin-token-sha256" .Values.adminTokenSha256 }}
{{- if .Values.tls.secret }}
  {{- $_ := set $settings "tls-cert" "/run/tls/tls.crt" }}
  {{- $_ := set $settings "tls-key" "/run/tls/tls.key" }}
{{- end }}
{{- if .Values.tls.requireClientCertificates }}
  {{- $_ := set $settings "tls-client-ca" "/run/tls/ca.crt" }}
{{- end }}
{{- with .Values.cluster }}
{{- if .enabled }}
  {{- $_ := set $settings "catalog" (required "set cluster.catalog to postgresql://USER@HOST/DATABASE" .catalog) }}
  {{- $_ := set $settings "store" (required "set cluster.store to s3://BUCKET/PREFIX" .store) }}
  {{- if not (or .s3.keysSecret .s3.credentialsFileSecret (include "tensorkeep.serviceAccount" $) $.Values.extraEnv $.Values.extraEnvFrom) }}
    {{- fail "set cluster.s3.keysSecret or cluster.s3.credentialsFileSecret, or give the keys through serviceAccount or extraEnv" }}
  {{- end }}
  {{- $_ := merge $settings (dict "s3-endpoint" .s3.endpoint "s3-region" .s3.region "s3-addressing" .s3.addressing) }}
  {{- with .catalogSecret }}
- name: PGPASSWORD
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: password}
  {{- end }}
  {{- if .s3.credentialsFileSecret }}
- name: AWS_SHARED_CREDENTIALS_FILE
  value: /run/s3/credentials
  {{- end }}
{{- end }}
{{- end }}
{{- range $key, $value := merge $settings .Values.settings }}
{{- if ne (toString $value) "" }}
- name: TENSORKEEP_SERVER_{{ $key | upper | replace "-" "_" }}
  {{- /* As JSON, a large number has no exponent. */}}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}
{{- end }}
