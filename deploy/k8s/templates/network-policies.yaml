{{- if .Values.networkPolicy.enabled }}
{{- $release := dict "app.kubernetes.io/name" "skyfleet" "app.kubernetes.io/instance" .Release.Name }}
{{- $clients := dict "key" "app.kubernetes.io/component" "operator" "In" "values" (append (keys .Values.services | sortAlpha) "migrate") }}
{{- $ours := dict "podSelector" (dict "matchLabels" $release "matchExpressions" (list $clients)) }}
# Nothing reaches the release's pods but what follows.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "skyfleet.metadata" (list . "closed") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ toJson $release }}
  policyTypes: [Ingress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: 46582}]
  {{- end }}
{{- range $component, $port := dict "api" 46580 "status-refresher" 46581 "postgres" 5432 "redis" 6379 "s3" 8333 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "skyfleet.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ include "skyfleet.selector" (list $ $component) }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ ternary $.Values.networkPolicy.apiFrom (list $ours) (eq $component "api") | toJson }}
      ports: [{port: {{ $port }}}]
{{- end }}
{{- end }}
