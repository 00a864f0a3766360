{{/* Short enough for the longest suffix. */}}
{{- define "skyfleet.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "skyfleet.secret" -}}
{{ .Values.existingSecret | default (printf "%s-keys" (include "skyfleet.name" .)) }}
{{- end }}

{{- define "skyfleet.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Takes the root and a component. As JSON, to stand on one line. */}}
{{- define "skyfleet.selector" -}}
{{ dict "app.kubernetes.io/name" "skyfleet" "app.kubernetes.io/instance" (first .).Release.Name "app.kubernetes.io/component" (last .) | toJson }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "skyfleet.metadata" -}}
name: {{ include "skyfleet.name" (first .) }}-{{ last . }}
labels: {{ include "skyfleet.selector" . }}
{{- end }}

{{/* Takes the root and a service. Its values, over the defaults. */}}
{{- define "skyfleet.options" -}}
{{ mergeOverwrite (deepCopy (first .).Values.defaults) (index (first .).Values.services (last .)) | toJson }}
{{- end }}

{{/* Takes the root and a user's id. What the `restricted` Pod Security Standard asks of a pod. */}}
{{- define "skyfleet.pod" -}}
# Or a Service's address would arrive as SKYFLEET_API_PORT.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets:
  {{- range (first .).Values.image.pullSecrets }}
  - name: {{ . | quote }}
  {{- else }} []
  {{- end }}
{{- end }}

{{- define "skyfleet.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a variable, a Secret and a key. */}}
{{- define "skyfleet.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom: {secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}}}
{{- end }}

{{/* Takes the root and a service's options. A pod that has the services' image and settings. */}}
{{- define "skyfleet.ourPod" -}}
{{- $root := first . }}{{ $options := last . -}}
{{ include "skyfleet.pod" (list $root 10001) }}
nodeSelector: {{ toJson $options.nodeSelector }}
tolerations: {{ toJson $options.tolerations }}
priorityClassName: {{ quote $options.priorityClassName }}
volumes:
  - {name: tmp, emptyDir: {}}
  - {name: config, configMap: {name: {{ include "skyfleet.name" $root }}-config}}
  {{- range $options.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* Takes the same. It ends in `env`, to which the caller may add. */}}
{{- define "skyfleet.ourContainer" -}}
{{- $root := first . }}{{ $options := last . -}}
image: {{ include "skyfleet.image" $root | quote }}
{{ include "skyfleet.container" $root }}
resources: {{ toJson $options.resources }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: /etc/skyfleet}
  {{- range $options.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
envFrom: {{ toJson $options.envFrom }}
env:
  {{- include "skyfleet.environment" $root | nindent 2 }}
  {{- range $options.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
