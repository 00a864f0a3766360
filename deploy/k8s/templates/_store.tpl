{{/* A bundled store. Takes `root`, `name`, `user`, `port`, `folder`, `sockets`, `hasSecret`, and the rest of its `container`. */}}
{{- define "skyfleet.store" -}}
{{- $it := list .root .name }}{{ $values := index .root.Values .name -}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "skyfleet.metadata" $it | nindent 2 }}
spec:
  selector: {{ include "skyfleet.selector" $it }}
  ports: [{port: {{ .port }}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "skyfleet.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ include "skyfleet.name" .root }}-{{ .name }}
  selector:
    matchLabels: {{ include "skyfleet.selector" $it }}
  template:
    metadata:
      labels: {{ include "skyfleet.selector" $it }}
    spec:
      automountServiceAccountToken: false
      {{- include "skyfleet.pod" (list .root .user) | nindent 6 }}
      nodeSelector: {{ toJson .root.Values.defaults.nodeSelector }}
      tolerations: {{ toJson .root.Values.defaults.tolerations }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: run, emptyDir: {}}
        {{- if .hasSecret }}
        - {name: secret, secret: {secretName: {{ include "skyfleet.name" .root }}-{{ .name }}}}
        {{- end }}
      containers:
        - name: {{ .name }}
          image: {{ quote $values.image }}
          {{- include "skyfleet.container" .root | nindent 10 }}
          resources: {{ toJson $values.resources }}
          ports: [{containerPort: {{ .port }}}]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: run, mountPath: /var/run/{{ .sockets | default .name }}}
            {{- if .hasSecret }}
            - {name: secret, mountPath: /etc/{{ .name }}}
            {{- end }}
            {{- with .folder }}
            - {name: data, mountPath: {{ . }}}
            {{- end }}
          {{- .container | trim | nindent 10 }}
  {{- with $values.storage }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .size }}}}
        {{- with .className }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
{{- end }}
