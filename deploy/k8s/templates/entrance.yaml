{{- $name := include "skyfleet.name" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "skyfleet.metadata" (list . "api") | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "skyfleet.selector" (list . "api") }}
  ports:
    - {name: http, port: 46580, targetPort: api}
{{- with .Values.ingress }}{{ if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "skyfleet.metadata" (list $ "api") | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ .tlsSecret | default (printf "%s-tls" $name) | quote }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ $name }}-api, port: {name: http}}}
{{- end }}{{ end }}
