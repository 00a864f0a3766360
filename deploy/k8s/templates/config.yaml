{{- $config := deepCopy .Values.config }}
{{- with .Values.workloads.namespaces }}
{{- $config = merge $config (dict "kubernetes" (dict "namespace" (first .))) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "skyfleet.metadata" (list . "config") | nindent 2 }}
data:
  config.yaml: {{ toYaml $config | quote }}
