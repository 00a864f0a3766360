{{- define "skyfleet.postgres" }}
args: [postgres, -c, max_connections=300]
env:
  - {name: POSTGRES_USER, value: skyfleet}
  # It wants a folder of its own, and a volume's root may hold lost+found.
  - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
  {{- include "skyfleet.fromSecret" (list "POSTGRES_PASSWORD" (include "skyfleet.secret" .) "postgres-password") | nindent 2 }}
readinessProbe:
  exec: {command: [pg_isready, -h, 127.0.0.1, -U, skyfleet]}
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

{{- define "skyfleet.redis" }}
args: [redis-server, --save, "", --requirepass, $(REDIS_PASSWORD)]
env:
  {{- include "skyfleet.fromSecret" (list "REDIS_PASSWORD" (include "skyfleet.secret" .) "redis-password") | nindent 2 }}
readinessProbe:
  tcpSocket: {port: 6379}
  periodSeconds: 2
{{- end }}

{{- define "skyfleet.s3" }}
# Only its S3 port asks for a key, so the others stay on loopback. One more opens beside that, through which
# anyone could become its admin, unless it wants a certificate that nobody has.
command: [weed, server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3, -s3.ip.bind=0.0.0.0]
args: [-s3.port.iceberg=0, -master.volumeSizeLimitMB=1024, -volume.max=1000, -volume.preStopSeconds=0]
env:
  {{- range list "CA" "S3_CERT" "S3_KEY" }}
  - {name: WEED_GRPC_{{ . }}, value: /etc/s3/certificate.pem}
  {{- end }}
  - {name: AWS_ACCESS_KEY_ID, value: skyfleet}
  {{- include "skyfleet.fromSecret" (list "AWS_SECRET_ACCESS_KEY" (include "skyfleet.secret" .) "s3-secret") | nindent 2 }}
readinessProbe:
  httpGet: {path: /healthz, port: 8333}
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

{{- if not .Values.postgres.existingSecret }}
{{ include "skyfleet.store" (dict "root" . "name" "postgres" "user" 999 "port" 5432 "folder" "/var/lib/postgresql/data" "sockets" "postgresql" "container" (include "skyfleet.postgres" .)) }}
{{- end }}
{{- if not .Values.redis.existingSecret }}
{{ include "skyfleet.store" (dict "root" . "name" "redis" "user" 999 "port" 6379 "container" (include "skyfleet.redis" .)) }}
{{- end }}
{{- if not .Values.s3.url }}
{{ include "skyfleet.store" (dict "root" . "name" "s3" "user" 1000 "port" 8333 "folder" "/data" "hasSecret" true "container" (include "skyfleet.s3" .)) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "skyfleet.metadata" (list . "s3") | nindent 2 }}
data:
  {{- $own := genSelfSignedCert "s3" nil nil 3650 }}
  certificate.pem: {{ print $own.Cert $own.Key | b64enc }}
{{- end }}
