{{- if .Values.cluster.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tensorkeep.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.cluster.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "tensorkeep.selector" . | nindent 6 }}
  template:
    {{- include "tensorkeep.pod" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tensorkeep.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "tensorkeep.selector" . | nindent 6 }}
{{- end }}
