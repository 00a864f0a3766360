{{- $name := include "skyfleet.name" . }}
{{- $ports := ternary (list 46590) (untilStep 30001 (int (add 30001 .Values.serving.ports)) 1) (ne .Values.serving.domain "") }}
apiVersion: v1
kind: Service
metadata:
  {{- include "skyfleet.metadata" (list . "balancer") | nindent 2 }}
  annotations: {{ toJson .Values.serving.service.annotations }}
spec:
  type: {{ .Values.serving.service.type }}
  selector: {{ include "skyfleet.selector" (list . "balancer") }}
  ports:
    {{- range $ports }}
    - {name: http-{{ . }}, port: {{ . }}}
    {{- end }}
{{- with .Values.serving.domain }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "skyfleet.metadata" (list $ "balancer") | nindent 2 }}
  annotations: {{ toJson $.Values.ingress.annotations }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: ["*.{{ . }}"]
      secretName: {{ $.Values.serving.tlsSecret | default (printf "%s-serving-tls" $name) | quote }}
  rules:
    - host: "*.{{ . }}"
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ $name }}-balancer, port: {number: 46590}}}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "skyfleet.metadata" (list . "balancer") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ include "skyfleet.selector" (list . "balancer") }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- range $ports }}
        - port: {{ . }}
        {{- end }}
{{- end }}
