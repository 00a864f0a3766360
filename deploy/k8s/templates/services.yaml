{{- range $service, $_ := .Values.services }}
{{- $it := list $ $service }}{{ $options := include "skyfleet.options" $it | fromJson }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "skyfleet.metadata" $it | nindent 2 }}
  annotations: {{ toJson $options.serviceAccountAnnotations }}
automountServiceAccountToken: {{ has $service (list "provisioner" "status-refresher") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "skyfleet.metadata" $it | nindent 2 }}
spec:
  {{- if not $options.autoscaling.enabled }}
  replicas: {{ $options.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{ include "skyfleet.selector" $it }}
  template:
    metadata:
      labels: {{ include "skyfleet.selector" $it }}
      annotations: {{ merge $options.podAnnotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "46582") | toJson }}
    spec:
      serviceAccountName: {{ include "skyfleet.name" $ }}-{{ $service }}
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "skyfleet.selector" $it }}
      {{- include "skyfleet.ourPod" (list $ $options) | nindent 6 }}
      containers:
        - name: {{ $service }}
          args: [service, {{ $service }}]
          ports:
            - {name: monitor, containerPort: 46582}
            {{- if eq $service "api" }}
            - {name: api, containerPort: 46580}
            {{- else if eq $service "status-refresher" }}
            - {name: lines, containerPort: 46581}
            {{- end }}
          # On a first install it waits for the stores and the migration.
          startupProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: monitor}
            periodSeconds: 10
            timeoutSeconds: 5
          {{- include "skyfleet.ourContainer" (list $ $options) | nindent 10 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "skyfleet.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "skyfleet.selector" $it }}
{{- if $options.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "skyfleet.metadata" $it | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "skyfleet.name" $ }}-{{ $service }}}
  minReplicas: {{ $options.replicas }}
  maxReplicas: {{ $options.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ $options.autoscaling.cpuPercent }}}}
{{- end }}
{{- end }}
