{{- if not .Values.cluster.enabled }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tensorkeep.metadata" . | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "tensorkeep.name" . }}
  selector:
    matchLabels:
      {{- include "tensorkeep.selector" . | nindent 6 }}
  template:
    {{- include "tensorkeep.pod" . | nindent 4 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size }}}
{{- end }}
