{{/* The kubelet has no client certificate. */}}
{{- define "tensorkeep.probe" -}}
{{- if .tls.requireClientCertificates -}}
tcpSocket: {port: {{ .port | default "grpc" }}}
{{- else -}}
httpGet: {port: {{ .port | default "http" }}, path: {{ .path }}, scheme: {{ if .tls.secret }}HTTPS{{ else }}HTTP{{ end }}}
{{- end }}
timeoutSeconds: 5
{{- end }}

{{- define "tensorkeep.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
{{- end }}

{{- define "tensorkeep.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "tensorkeep.pod" -}}
{{- $gateway := .Values.gateway -}}
{{- $cluster := .Values.cluster -}}
{{- $credentialsFile := and $cluster.enabled $cluster.s3.credentialsFileSecret -}}
metadata:
  {{- /* The selector's labels win, or the workload would not find its pods. */}}
  labels: {{ include "tensorkeep.strings" (merge (include "tensorkeep.selector" . | fromYaml) .Values.podLabels) }}
  {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
  {{- if and $gateway.enabled (include "tensorkeep.serviceAccount" .) }}
    {{- /* Or EKS would give the account's role, and so the bucket, to every container. */}}
    {{- $skip := "eks.amazonaws.com/skip-containers" }}
    {{- $_ := set $annotations $skip (list (get $annotations $skip) "gateway" | compact | join ",") }}
  {{- end }}
  {{- with $annotations }}
  annotations: {{ include "tensorkeep.strings" . }}
  {{- end }}
spec:
  {{- with include "tensorkeep.serviceAccount" . }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  automountServiceAccountToken: {{ .Values.serviceAccount.automountToken }}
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
  {{- if and $gateway.enabled .Values.tls.secret }}
  # The gateway stays on loopback, under a name that the server's certificate has.
  hostAliases:
    - {ip: 127.0.0.1, hostnames: [{{ include "tensorkeep.gateway.serverName" . | quote }}]}
  {{- end }}
  {{- with .Values.initContainers }}
  initContainers: {{ toJson . }}
  {{- end }}
  containers:
    - name: server
      image: {{ include "tensorkeep.image" . }}
      env:
        {{- include "tensorkeep.environment" . | trim | nindent 8 }}
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
      {{- $sources := .Values.extraEnvFrom | default list }}
      {{- if and $cluster.enabled $cluster.s3.keysSecret }}
        {{- $sources = prepend $sources (dict "secretRef" (dict "name" (toString $cluster.s3.keysSecret))) }}
      {{- end }}
      {{- with $sources }}
      envFrom: {{ toJson . }}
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
      {{- include "tensorkeep.containerSecurity" . | nindent 6 }}
      volumeMounts:
        - {name: data, mountPath: /var/lib/tensorkeep}
        - {name: tmp, mountPath: /tmp}
        {{- if .Values.tls.secret }}
        - {name: tls, mountPath: /run/tls, readOnly: true}
        {{- end }}
        {{- if $credentialsFile }}
        - {name: s3, mountPath: /run/s3, readOnly: true}
        {{- end }}
        {{- range .Values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
    {{- if $gateway.enabled }}
    - {{ include "tensorkeep.gateway" . | indent 6 | trim }}
    {{- end }}
    {{- range .Values.sidecars }}
    - {{ toJson . }}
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
    {{- if $gateway.enabled }}
    - name: gateway-tmp
      emptyDir: {}
    {{- end }}
    {{- if and $gateway.enabled .Values.tls.requireClientCertificates }}
    - name: gateway-tls
      secret:
        secretName: {{ required "set gateway.clientCertificateSecret, since the server requires a certificate" $gateway.clientCertificateSecret | quote }}
        defaultMode: 0440
    {{- end }}
    {{- with $credentialsFile }}
    - name: s3
      secret: {secretName: {{ quote . }}, defaultMode: 0440}
    {{- end }}
    {{- range .Values.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
