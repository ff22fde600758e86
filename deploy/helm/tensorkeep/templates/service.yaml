apiVersion: v1
kind: Service
metadata:
  {{- include "tensorkeep.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ include "tensorkeep.strings" . }}
  {{- end }}
spec:
  {{- if .Values.cluster.enabled }}
  # The name resolves to every ready server, and clients spread their calls over them.
  clusterIP: None
  {{- else }}
  type: {{ .Values.service.type }}
  {{- end }}
  selector:
    {{- include "tensorkeep.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7470, targetPort: grpc}
    - {name: http, port: 7471, targetPort: http}
    {{- if .Values.gateway.enabled }}
    - {name: gateway, port: {{ int .Values.gateway.port }}, targetPort: gateway}
    {{- end }}
