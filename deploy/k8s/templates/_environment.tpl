{{- define "skyfleet.environment" -}}
{{- $name := include "skyfleet.name" . }}{{ $secret := include "skyfleet.secret" . }}
{{- $settings := dict "config_files" "/etc/skyfleet/config.yaml" "drain_seconds" 5 -}}
- {name: HOME, value: /tmp}
- name: SKYFLEET_LINES_HOST
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{ include "skyfleet.fromSecret" (list "SKYFLEET_ENCRYPTION_KEYS" $secret "encryption-keys") }}

{{- with .Values.postgres.existingSecret }}
{{ include "skyfleet.fromSecret" (list "SKYFLEET_DATABASE_URL" . "url") }}
{{- $_ := set $settings "database_is_pooled" $.Values.postgres.isPooled }}
{{- else }}
{{ include "skyfleet.fromSecret" (list "POSTGRES_PASSWORD" $secret "postgres-password") }}
{{- $_ := set $settings "database_url" (printf "postgresql://skyfleet:$(POSTGRES_PASSWORD)@%s-postgres/skyfleet" $name) }}
{{- end }}

{{- with .Values.redis.existingSecret }}
{{ include "skyfleet.fromSecret" (list "SKYFLEET_REDIS_URL" . "url") }}
- name: SKYFLEET_REDIS_SENTINEL_PASSWORD
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: sentinel-password, optional: true}}
{{- $_ := set $settings "redis_sentinels" (join "," $.Values.redis.sentinels) }}
{{- else }}
{{ include "skyfleet.fromSecret" (list "REDIS_PASSWORD" $secret "redis-password") }}
{{- $_ := set $settings "redis_url" (printf "redis://:$(REDIS_PASSWORD)@%s-redis/0" $name) }}
{{- end }}

{{- if .Values.s3.url }}
{{- $_ := merge $settings (dict "blob_url" .Values.s3.url "blob_endpoint" .Values.s3.endpoint "blob_region" .Values.s3.region) }}
{{- with .Values.s3.existingSecret }}
{{ include "skyfleet.fromSecret" (list "SKYFLEET_BLOB_KEY_ID" . "key-id") }}
{{ include "skyfleet.fromSecret" (list "SKYFLEET_BLOB_SECRET" . "secret") }}
{{- end }}
{{- else }}
{{- $_ := merge $settings (dict "blob_url" "s3://skyfleet" "blob_endpoint" (printf "http://%s-s3:8333" $name) "blob_key_id" "skyfleet") }}
{{ include "skyfleet.fromSecret" (list "SKYFLEET_BLOB_SECRET" $secret "s3-secret") }}
{{- end }}

{{- with .Values.ingress.host }}{{ $_ := set $settings "public_url" (printf "https://%s" .) }}{{ end }}
{{- with .Values.serving }}
{{- $host := .host | default (printf "%s-balancer.%s.svc" $name $.Release.Namespace) }}
{{- $_ := set $settings "serve_url" (ternary (printf "https://{name}.%s" .domain) (printf "http://%s:{port}" $host) (ne .domain "")) }}
{{- $_ := set $settings "serve_last_port" (add 30000 .ports) }}
{{- end }}
{{- range $key, $value := .Values.settings }}{{ $_ := set $settings $key $value }}{{ end }}
{{- range $key, $value := $settings }}
{{- /* As JSON, or a million would be 1e+06. */}}
- {name: SKYFLEET_{{ upper $key }}, value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}}
{{- end }}
{{- with .Values.tracesEndpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
{{- end }}
{{- end }}
