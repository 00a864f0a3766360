{{- $options := include "skyfleet.options" (list . "api") | fromJson }}
apiVersion: batch/v1
kind: Job
metadata:
  labels: {{ include "skyfleet.selector" (list . "migrate") }}
  {{- if .Release.IsUpgrade }}
  # Beside the old pods. If it fails, none is replaced.
  name: {{ include "skyfleet.name" . }}-migrate
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  {{- else }}
  # Not a hook, which would run before the stores exist or after pods that wait for it. A Job cannot be
  # changed, so its name changes with the values.
  name: {{ include "skyfleet.name" . }}-install-{{ list .Values .Chart | toJson | sha256sum | trunc 8 }}
  {{- end }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{ include "skyfleet.selector" (list . "migrate") }}
      annotations: {{ toJson $options.podAnnotations }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "skyfleet.name" . }}-api
      {{- include "skyfleet.ourPod" (list . $options) | nindent 6 }}
      containers:
        - name: migrate
          args:
            - admin
            - init
            - {{ printf "--user=%s" .Values.adminUser | quote }}
            - --keep-providers
            {{- if .Values.workloads.namespaces }}
            - --enable=k8s
            {{- end }}
          {{- include "skyfleet.ourContainer" (list . $options) | nindent 10 }}
            {{- include "skyfleet.fromSecret" (list "SKYFLEET_ADMIN_TOKEN" (include "skyfleet.secret" .) "admin-token") | nindent 12 }}
