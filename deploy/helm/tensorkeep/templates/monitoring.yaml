{{- if .Values.monitoring.enabled }}
{{- if .Values.tls.requireClientCertificates }}
{{- fail "with tls.requireClientCertificates, write a ServiceMonitor that names your Prometheus's certificate" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tensorkeep.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # Makes the job "tensorkeep", as the alert rules expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "tensorkeep.selector" . | nindent 6 }}
  endpoints:
    - port: http
      {{- with .Values.tls.secret }}
      scheme: https
      tlsConfig:
        serverName: {{ quote $.Values.monitoring.serverName }}
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
      {{- if .Values.adminTokenSha256 }}
      authorization:
        credentials:
          name: {{ required "set monitoring.tokenSecret" .Values.monitoring.tokenSecret | quote }}
          key: token
      {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tensorkeep.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
