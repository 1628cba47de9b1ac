# Lakemill on one machine, with the lake on a volume. docs/operations.md has the commands.
name: lakemill

x-service: &service
  image: lakemill
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes: ["tls:/var/lib/lakemill/tls:ro"]
  depends_on:
    certificate: {condition: service_completed_successfully}
    postgres: {condition: service_healthy}

x-tls: &tls
  LAKEMILL_TLS_CA: /var/lib/lakemill/tls/ca.crt
  LAKEMILL_TLS_CERT: /var/lib/lakemill/tls/tls.crt
  LAKEMILL_TLS_KEY: /var/lib/lakemill/tls/tls.key
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

x-grpc: &grpc
  <<: *tls
  LAKEMILL_LISTEN: 0.0.0.0:7400
  LAKEMILL_SERVICE_TOKEN: ${LAKEMILL_SERVICE_TOKEN:?set it in deploy/.env}
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}

x-lake: &lake
  <<: *grpc
  LAKEMILL_LAKE_DATA: /var/lib/lakemill/lake
  LAKEMILL_LAKE_URL: postgresql://lakemill@postgres/lake

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: lakemill
      POSTGRES_DB: catalog
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    configs: [{source: lake-database, target: /docker-entrypoint-initdb.d/lake.sql}]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 30

  certificate:
    image: lakemill
    build: ..
    command: [make-certificate.sh, /var/lib/lakemill/tls, catalog, planner, runner, localhost]
    volumes: ["tls:/var/lib/lakemill/tls"]

  catalog:
    <<: *service
    command: [lakemill-catalog]
    ports: ["127.0.0.1:7400:7400"]
    environment:
      <<: *grpc
      LAKEMILL_ADMIN_TOKEN: ${LAKEMILL_ADMIN_TOKEN:?set it in deploy/.env}
      LAKEMILL_DATABASE_URL: postgresql://lakemill@postgres/catalog
      LAKEMILL_PLANNER: planner:7400

  planner:
    <<: *service
    command: [lakemill-planner]
    environment: *lake
    volumes: ["tls:/var/lib/lakemill/tls:ro", "lake:/var/lib/lakemill/lake:ro"]

  runner:
    <<: *service
    command: [lakemill-runner]
    stop_grace_period: 45s
    environment:
      <<: *lake
      LAKEMILL_ADVERTISE: runner:7400
      LAKEMILL_CATALOG: catalog:7400
      LAKEMILL_SCRATCH: /var/lib/lakemill/scratch
    volumes: ["tls:/var/lib/lakemill/tls:ro", "lake:/var/lib/lakemill/lake", "scratch:/var/lib/lakemill/scratch"]

  gateway:
    <<: *service
    command: [lakemill-gateway]
    ports: ["127.0.0.1:8443:8443"]
    environment:
      <<: *tls
      LAKEMILL_ALLOWED_HOSTS: localhost
      LAKEMILL_CATALOG: catalog:7400
      LAKEMILL_LISTEN: 0.0.0.0:8443

configs:
  lake-database:
    content: CREATE DATABASE lake;

volumes:
  lake:
  postgres:
  scratch:
  tls:
