# The collector, and the demo's shop with its wrong clocks. docs/compose.md has the three steps.
name: causaltrace

x-causaltrace: &causaltrace
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-shop: &shop
  <<: *causaltrace
  environment:
    OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
    OTEL_EXPORTER_OTLP_HEADERS: authorization=Bearer%20${CAUSALTRACE_WRITE_TOKEN:?see docs/compose.md}
  depends_on:
    collector: {condition: service_healthy}

services:
  collector:
    <<: *causaltrace
    environment:
      CAUSALTRACE_TOKEN: ${CAUSALTRACE_TOKEN:?see docs/compose.md}
      CAUSALTRACE_WRITE_TOKEN: ${CAUSALTRACE_WRITE_TOKEN:?see docs/compose.md}
      CAUSALTRACE_READ_TOKEN: ${CAUSALTRACE_READ_TOKEN:?see docs/compose.md}
      # Empty without a password, and then the store is the embedded one.
      CAUSALTRACE_CLICKHOUSE: ${CLICKHOUSE_PASSWORD:+http://causaltrace:${CLICKHOUSE_PASSWORD}@clickhouse:8123/causaltrace}
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: ["spans:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz')"]
      interval: 5s
      start_period: 30s
    depends_on:
      clickhouse: {condition: service_healthy, required: false}

  frontend:
    <<: *shop
    command: python -m causaltrace_demo.service frontend --bind 0.0.0.0 --port 8000 --peers http://{name}:8000
  catalog:
    <<: *shop
    command: python -m causaltrace_demo.service catalog --bind 0.0.0.0 --port 8000 --peers http://{name}:8000
  search:
    <<: *shop
    command: python -m causaltrace_demo.service search --bind 0.0.0.0 --port 8000 --peers http://{name}:8000
  payments:
    <<: *shop
    command: python -m causaltrace_demo.service payments --bind 0.0.0.0 --port 8000 --peers http://{name}:8000
  shipping:
    <<: *shop
    command: python -m causaltrace_demo.service shipping --bind 0.0.0.0 --port 8000 --peers http://{name}:8000
  storage:
    <<: *shop
    command: python -m causaltrace_demo.service storage --bind 0.0.0.0 --port 8000 --peers http://{name}:8000
  mailer:
    <<: *shop
    command: python -m causaltrace_demo.service mailer --bind 0.0.0.0 --port 8000 --peers http://{name}:8000
  reports:
    <<: *shop
    command: python -m causaltrace_demo.service reports --bind 0.0.0.0 --port 8000 --peers http://{name}:8000
  traffic:
    <<: *shop
    command: python -m causaltrace_demo.traffic --peers http://{name}:8000

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    user: "65534:65534"
    cap_drop: [ALL]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]
    secrets: [read_token]
  alertmanager:
    profiles: [monitoring]
    image: prom/alertmanager:v0.28.1
    user: "65534:65534"
    cap_drop: [ALL]
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./deploy/alertmanager:/etc/alertmanager:ro"]

  clickhouse:
    profiles: [clickhouse]
    image: clickhouse/clickhouse-server:26.12
    user: "101:101"
    environment:
      CLICKHOUSE_DB: causaltrace
      CLICKHOUSE_USER: causaltrace
      CLICKHOUSE_PASSWORD_FILE: /run/secrets/clickhouse_password
    volumes: ["clickhouse:/var/lib/clickhouse"]
    secrets: [clickhouse_password]
    healthcheck:
      # By name, since the server that sets up the database listens only on loopback.
      test: [CMD, wget, --quiet, --spider, "http://clickhouse:8123/ping"]
      interval: 5s
      start_period: 60s

secrets:
  read_token: {environment: CAUSALTRACE_READ_TOKEN}
  clickhouse_password: {environment: CLICKHOUSE_PASSWORD}

volumes:
  spans:
  clickhouse:
