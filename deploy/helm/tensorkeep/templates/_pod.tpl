{{/* The kubelet has no client certificate. */}}
{{- define "tensorkeep.probe" -}}
{{- if .tls.requireClientCertificates -}}
tcpSocket: {port: grpc}
{{- else -}}
httpGet: {port: http, path: {{ .path }}, scheme: {{ if .tls.secret }}HTTPS{{ else }}HTTP{{ end }}}
{{- end }}
timeoutSeconds: 5
{{- end }}

{{- define "tensorkeep.pod" -}}
{{- $cluster := .Values.cluster -}}
{{- $credentialsFile := and $cluster.enabled $cluster.s3.credentialsFileSecret -}}
metadata:
  labels:
    {{- include "tensorkeep.selector" . | nindent 4 }}
spec:
  automountServiceAccountToken: false
  # Their variables could begin with TENSORKEEP_ too.
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add .Values.drainSeconds 10 }}
  imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
  nodeSelector: {{ toJson .Values.nodeSelector }}
  tolerations: {{ toJson .Values.tolerations }}
  affinity: {{ toJson .Values.affinity }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 7470
    runAsGroup: 7470
    fsGroup: 7470
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: server
      image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
      env:
        {{- include "tensorkeep.environment" . | trim | nindent 8 }}
      {{- if and $cluster.enabled $cluster.s3.keysSecret }}
      envFrom:
        - secretRef: {name: {{ quote $cluster.s3.keysSecret }}}
      {{- end }}
      ports:
        - {name: grpc, containerPort: 7470}
        - {name: http, containerPort: 7471}
      startupProbe:
        {{- include "tensorkeep.probe" (dict "tls" .Values.tls "path" "/healthz") | nindent 8 }}
        periodSeconds: 2
        failureThreshold: 300
      livenessProbe:
        {{- include "tensorkeep.probe" (dict "tls" .Values.tls "path" "/healthz") | nindent 8 }}
        failureThreshold: 6
      readinessProbe:
        {{- include "tensorkeep.probe" (dict "tls" .Values.tls "path" "/readyz") | nindent 8 }}
        periodSeconds: 5
      resources: {{ toJson .Values.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /var/lib/tensorkeep}
        - {name: tmp, mountPath: /tmp}
        {{- if .Values.tls.secret }}
        - {name: tls, mountPath: /run/tls, readOnly: true}
        {{- end }}
        {{- if $credentialsFile }}
        - {name: s3, mountPath: /run/s3, readOnly: true}
        {{- end }}
  volumes:
    - name: tmp
      emptyDir: {}
    {{- if $cluster.enabled }}
    - name: data
      emptyDir: {sizeLimit: {{ $cluster.scratchSize }}}
    {{- end }}
    {{- with .Values.tls.secret }}
    - name: tls
      secret: {secretName: {{ quote . }}, defaultMode: 0440}
    {{- end }}
    {{- with $credentialsFile }}
    - name: s3
      secret: {secretName: {{ quote . }}, defaultMode: 0440}
    {{- end }}
{{- end }}
