{{/* The name by which the gateway reaches, and verifies, the server in its pod. */}}
{{- define "tensorkeep.gateway.serverName" -}}
{{- .Values.gateway.serverName | default (printf "%s.%s.svc" (include "tensorkeep.name" .) .Release.Namespace) -}}
{{- end }}

{{/* The gateway's container. Of the server's variables and volumes it has only the certificate. */}}
{{- define "tensorkeep.gateway" -}}
{{- $gateway := .Values.gateway -}}
{{- $tls := .Values.tls -}}
{{- $port := int $gateway.port -}}
{{- if or (lt $port 1) (gt $port 65535) (has $port (list 7470 7471)) }}
  {{- fail "set gateway.port to a port other than the server's 7470 and 7471" }}
{{- end -}}
name: gateway
image: {{ include "tensorkeep.image" . }}
command: [tensorkeep, gateway]
args:
  - --listen=0.0.0.0:{{ $port }}
  {{- if $tls.secret }}
  - --tls-cert=/run/tls/tls.crt
  - --tls-key=/run/tls/tls.key
  {{- end }}
  {{- if $tls.requireClientCertificates }}
  {{- /* Or the gateway would admit those whom the server does not. */}}
  - --tls-client-ca=/run/tls/ca.crt
  {{- end }}
  {{- if .Values.insecure }}
  - --insecure
  {{- end }}
  {{- range $flag, $value := dict "byte-order" $gateway.byteOrder "cast" $gateway.cast "model" $gateway.model }}
  {{- with $value }}
  - {{ printf "--%s=%v" $flag . | quote }}
  {{- end }}
  {{- end }}
env:
  {{- /* The shortcuts need the server's files. */}}
  - {name: TENSORKEEP_TRANSPORT, value: grpc}
  {{- if $tls.secret }}
  - {name: TENSORKEEP_SERVER, value: {{ printf "%s:7470" (include "tensorkeep.gateway.serverName" .) | quote }}}
  {{- if $gateway.publicAuthority }}
  - {name: TENSORKEEP_TLS, value: "true"}
  {{- else }}
  - {name: TENSORKEEP_TLS_CA, value: /run/tls/ca.crt}
  {{- end }}
  {{- else }}
  - {name: TENSORKEEP_SERVER, value: "127.0.0.1:7470"}
  {{- end }}
  {{- if $tls.requireClientCertificates }}
  - {name: TENSORKEEP_TLS_CERT, value: /run/gateway-tls/tls.crt}
  - {name: TENSORKEEP_TLS_KEY, value: /run/gateway-tls/tls.key}
  {{- end }}
ports:
  - {name: gateway, containerPort: {{ $port }}}
{{- $probe := include "tensorkeep.probe" (dict "tls" $tls "path" "/healthz" "port" "gateway") }}
startupProbe:
  {{- $probe | nindent 2 }}
  periodSeconds: 2
  failureThreshold: 30
{{- /*
A probe waits its turn behind downloads. So this one is patient, and there is none for readiness,
with which a busy gateway would take its server out of the Service.
*/}}
livenessProbe:
  {{- $probe | nindent 2 }}
  failureThreshold: 60
resources: {{ toJson $gateway.resources }}
{{ include "tensorkeep.containerSecurity" . }}
volumeMounts:
  - {name: gateway-tmp, mountPath: /tmp}
  {{- if $tls.secret }}
  - {name: tls, mountPath: /run/tls, readOnly: true}
  {{- end }}
  {{- if $tls.requireClientCertificates }}
  - {name: gateway-tls, mountPath: /run/gateway-tls, readOnly: true}
  {{- end }}
{{- end }}
