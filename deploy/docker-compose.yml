# A whole fleet on one machine. `make up` builds the two images, writes .env, and starts it.
name: skyfleet

x-settings: &settings
  SKYFLEET_DATABASE_URL: postgresql://skyfleet:${POSTGRES_PASSWORD:?run make up}@postgres/skyfleet
  SKYFLEET_REDIS_URL: redis://:${REDIS_PASSWORD:?run make up}@redis/0
  SKYFLEET_ENCRYPTION_KEYS: ${ENCRYPTION_KEYS:?run make up}
  SKYFLEET_BLOB_URL: s3://skyfleet
  SKYFLEET_BLOB_ENDPOINT: http://s3:8333
  SKYFLEET_BLOB_KEY_ID: skyfleet
  SKYFLEET_BLOB_SECRET: ${S3_SECRET:?run make up}
  SKYFLEET_SERVE_URL: http://${SERVE_HOST:-localhost}:{port}
  SKYFLEET_SERVE_LAST_PORT: "30020"
  OTEL_EXPORTER_OTLP_ENDPOINT: ${TRACES_ENDPOINT:-}

x-ours: &ours
  image: skyfleet:compose
  pull_policy: never
  init: true
  read_only: true
  tmpfs: ["/home/skyfleet:uid=10001"]
  volumes: [/tmp] # on disk, since an upload passes through it
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-often: &often {interval: 3s, timeout: 5s, retries: 5, start_period: 2m}

x-service: &service
  <<: *ours
  restart: unless-stopped
  stop_grace_period: 1m
  environment: *settings
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  healthcheck:
    <<: *often
    test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/46582; echo -e 'GET /readyz HTTP/1.0\\n' >&3; grep -c '^HTTP.* 200' <&3"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    environment: {POSTGRES_USER: skyfleet, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD}"}
    volumes: ["postgres:/var/lib/postgresql/data"]
    # Over TCP, which it does not serve while it makes the database.
    healthcheck: {<<: *often, test: [CMD, pg_isready, -h, 127.0.0.1, -U, skyfleet]}

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD}"]
    environment: {REDISCLI_AUTH: "${REDIS_PASSWORD}"}
    healthcheck: {<<: *often, test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]}

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    user: "1000:1000"
    # Only its S3 port asks for a key, so the others stay on loopback. One more opens beside that, through which
    # anyone could become its admin, unless it wants a certificate that nobody has.
    entrypoint:
      - sh
      - -ec
      - >-
        echo "$$CERTIFICATE" | base64 -d >/tmp/certificate.pem;
        exec weed server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
        -master.volumeSizeLimitMB=1024 -volume.max=1000 -volume.preStopSeconds=0
    environment:
      AWS_ACCESS_KEY_ID: skyfleet
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET}
      CERTIFICATE: ${S3_CERTIFICATE:?run make up}
      WEED_GRPC_CA: /tmp/certificate.pem
      WEED_GRPC_S3_CERT: /tmp/certificate.pem
      WEED_GRPC_S3_KEY: /tmp/certificate.pem
    volumes: ["s3:/data"]
    healthcheck: {<<: *often, test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]}

  migrate:
    <<: *ours
    command: [admin, init, --keep-providers, --enable, ssh]
    environment: {<<: *settings, SKYFLEET_ADMIN_TOKEN: "${ADMIN_TOKEN:?run make up}"}
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}

  api:
    <<: *service
    command: [service, api]
    ports: ["${API_ADDRESS:-127.0.0.1}:${API_PORT:-46580}:46580"]

  balancer:
    <<: *service
    command: [service, balancer]
    ports: ["${API_ADDRESS:-127.0.0.1}:30001-30020:30001-30020"]
    networks: [default, pool]

  jobs-controller:
    <<: *service
    command: [service, jobs-controller]

  provisioner:
    <<: *service
    command: [service, provisioner]
    networks: [default, pool]

  serve-controller:
    <<: *service
    command: [service, serve-controller]

  status-refresher:
    <<: *service
    # Each replica is reached by its own name.
    entrypoint: [bash, -c, "SKYFLEET_LINES_HOST=$$HOSTNAME exec skyfleet service status-refresher"]
    networks: [default, pool]

  # On a network of its own, from which no task reaches the stores.
  pool:
    image: skyfleet-pool:compose
    pull_policy: never
    restart: unless-stopped
    init: true
    networks: [pool]
    volumes: ["pool-keys:/keys", "pool-home:/home/worker"]
    healthcheck: {<<: *often, test: [CMD, ssh-keyscan, -t, ed25519, 127.0.0.1]}

  register-pool:
    <<: *ours
    command: [ssh, up, -f, /pools.yaml]
    environment: {SKYFLEET_ENDPOINT: "http://api:46580", SKYFLEET_TOKEN: "${ADMIN_TOKEN}"}
    volumes: ["pool-keys:/keys:ro", "./pool/pools.yaml:/pools.yaml:ro"]
    depends_on:
      api: {condition: service_healthy}
      balancer: {condition: service_healthy}
      jobs-controller: {condition: service_healthy}
      provisioner: {condition: service_healthy}
      serve-controller: {condition: service_healthy}
      status-refresher: {condition: service_healthy}
      pool: {condition: service_healthy}

  jaeger:
    profiles: [monitoring]
    image: jaegertracing/all-in-one:1.62.0
    restart: unless-stopped
    environment: {MEMORY_MAX_TRACES: "20000"}
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - prometheus:/prometheus
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment: {GF_SECURITY_ADMIN_PASSWORD: "${GRAFANA_PASSWORD}", GF_AUTH_ANONYMOUS_ENABLED: "true"}
    volumes:
      - ./monitoring/grafana-sources.yml:/etc/grafana/provisioning/datasources/skyfleet.yml:ro
      - ./monitoring/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/skyfleet.yml:ro
      - ./monitoring/dashboard.json:/etc/grafana/dashboards/skyfleet.json:ro
    ports: ["127.0.0.1:3000:3000"]

networks:
  pool:

volumes:
  postgres:
  s3:
  pool-keys:
  pool-home:
  prometheus:
