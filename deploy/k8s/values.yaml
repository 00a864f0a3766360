image:
  # Build deploy/Dockerfile, and push it where the cluster can pull it.
  repository: skyfleet
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret with `encryption-keys` and `admin-token`, and for each bundled store its `postgres-password`,
# `redis-password` or `s3-secret`, of letters and digits. Without one, the chart makes it once and keeps it.
# Set this if the manifests come from `helm template`, as with Argo CD, which cannot see what was made before.
existingSecret: ""
adminUser: admin

# The server's config file (docs/config.md).
config: {}
# Any SKYFLEET_* setting (docs/server.md), by the rest of its name: {request_days: 7}.
settings: {}
# An OTLP receiver for traces, over HTTP: http://collector.monitoring:4318.
tracesEndpoint: ""

workloads:
  # Where tasks run, the first by default. Never the release's own. With none, there is no RBAC either.
  namespaces: [skyfleet]
  createNamespaces: true
  # Listing nodes and all pods, to find GPUs and say what is free. CPU tasks run without it.
  seeNodes: true

# What every service has, unless it says otherwise under `services`.
defaults:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
  autoscaling: {enabled: false, maxReplicas: 6, cpuPercent: 70}
  # For an identity at a cloud, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []

services:
  api: {}
  balancer: {}
  jobs-controller: {}
  provisioner: {}
  serve-controller: {}
  status-refresher: {}

service:
  type: ClusterIP
  annotations: {}

ingress:
  # With none, there is no Ingress.
  host: ""
  className: ""
  # A kubernetes.io/tls Secret. By default, RELEASE-tls, which cert-manager can make.
  tlsSecret: ""
  # Uploads are large, streams must not be held back, and tunnels are quiet for long.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"

# Where users' services are reached. Use another registered domain than the API's, so that they share no cookie.
serving:
  # Each service gets a name under it, through an Ingress with the class and annotations above.
  domain: ""
  # For *.DOMAIN. By default, RELEASE-serving-tls.
  tlsSecret: ""
  # With no domain, each gets one of so many ports from 30001, at this host. By default, the balancers' Service.
  ports: 20
  host: ""
  service:
    type: ClusterIP
    annotations: {}

networkPolicy:
  enabled: true
  # NetworkPolicy peers. With none, anyone reaches the API, which asks for a token.
  apiFrom: []
  # With none, nobody reaches the metrics, which ask for nothing.
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

# A bundled store is one pod, with no failover and no backup.
postgres:
  # A Secret with `url`. With none, Postgres is bundled.
  existingSecret: ""
  # The URL is that of a pooler in transaction mode.
  isPooled: false
  image: postgres:17
  storage: {size: 20Gi, className: ""}
  resources:
    requests: {cpu: 500m, memory: 1Gi}

redis:
  # A Secret with `url`, and perhaps `sentinel-password`. With none, Redis is bundled.
  existingSecret: ""
  # Each HOST:PORT. With them, the URL's host is the master's name.
  sentinels: []
  image: redis:8
  resources:
    requests: {cpu: 100m, memory: 128Mi}

s3:
  # s3://BUCKET/PREFIX. With none, an S3 server is bundled.
  url: ""
  endpoint: ""
  region: ""
  # A Secret with `key-id` and `secret`. With none, the pods' own identity is used.
  existingSecret: ""
  image: chrislusf/seaweedfs:4.18
  storage: {size: 50Gi, className: ""}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
