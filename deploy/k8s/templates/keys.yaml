{{- if not .Values.existingSecret }}
{{- $made := (lookup "v1" "Secret" .Release.Namespace (include "skyfleet.secret" .)).data }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "skyfleet.metadata" (list . "keys") | nindent 2 }}
  # The database outlives the release, and cannot be read without it.
  annotations: {helm.sh/resource-policy: keep}
# So a tool that cannot look it up fails, where it would have replaced the keys.
immutable: true
data:
  {{- if $made }}
  {{- toYaml $made | nindent 2 }}
  {{- else }}
  encryption-keys: {{ randBytes 32 | replace "+" "-" | replace "/" "_" | b64enc }}
  {{- range list "admin-token" "postgres-password" "redis-password" "s3-secret" }}
  {{ . }}: {{ randAlphaNum 40 | b64enc }}
  {{- end }}
  {{- end }}
{{- end }}
