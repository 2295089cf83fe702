# Temporal, a worker and a trace viewer on one machine. docs/start/running.md says how to start them.
# Temporal asks nobody for a login, so every port stays on loopback.
name: decant

services:
  worker:
    build: {context: ., dockerfile: deploy/Dockerfile}
    command: [worker, --api, ":8443", --metrics, ":9090"]
    # A kubeconfig is mostly readable only by its owner.
    user: ${DECANT_USER:-65532}
    environment:
      KUBECONFIG: /etc/decant/kubeconfig
      DECANT_CONFIG: /etc/decant/config.yaml
      TEMPORAL_ADDRESS: temporal:7233
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
      OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf
    volumes:
      # This has no default, so that the worker never gets a cluster that nobody chose for it.
      - type: bind
        source: ${DECANT_KUBECONFIG:?name the kubeconfig of the cluster that the worker may upgrade}
        target: /etc/decant/kubeconfig
        read_only: true
        bind: {create_host_path: false}
      - type: bind
        source: ${DECANT_WORKER_CONFIG:-./deploy/compose/worker.yaml}
        target: /etc/decant/config.yaml
        read_only: true
        bind: {create_host_path: false}
    ports: ["127.0.0.1:8443:8443", "127.0.0.1:9090:9090"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    depends_on:
      temporal-namespace: {condition: service_completed_successfully}
      jaeger: {condition: service_started}
    healthcheck:
      # The image has no HTTP client with which to ask /readyz. This shows that the container reaches Temporal.
      test: [CMD, /usr/local/bin/decant, list, --limit, "1"]
      interval: 15s
      start_period: 30s

  postgres:
    image: postgres:16.15-trixie
    # No port is published, and the password opens nothing but this database.
    environment: {POSTGRES_USER: temporal, POSTGRES_PASSWORD: &password temporal}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Over TCP, since the server that sets a new database up answers on the socket and then stops.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]
      interval: 5s
      start_period: 1m

  temporal-schema:
    image: &admin-tools temporalio/admin-tools:1.31.2
    environment: {SQL_PLUGIN: postgres12, SQL_HOST: postgres, SQL_PORT: "5432", SQL_USER: temporal, SQL_PASSWORD: *password}
    command:
      - sh
      - -euc
      - |
        migrate() {
          temporal-sql-tool --database "$$1" create-database
          temporal-sql-tool --database "$$1" setup-schema --version 0.0
          temporal-sql-tool --database "$$1" update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.2
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/overrides.yaml
    configs: [{source: temporal-overrides, target: /etc/temporal/overrides.yaml}]
    ports: ["127.0.0.1:7233:7233"]
    restart: unless-stopped
    depends_on:
      temporal-schema: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 5s
      start_period: 1m

  temporal-namespace:
    image: *admin-tools
    environment: {TEMPORAL_ADDRESS: "temporal:7233"}
    # The port opens before Temporal serves. A report can be made for as long as the retention keeps the history.
    command:
      - sh
      - -euc
      - |
        for _ in $$(seq 60); do
          temporal operator namespace describe --namespace default && exit
          temporal operator namespace create --namespace default --retention 720h || sleep 2
        done
        exit 1
    depends_on:
      temporal: {condition: service_healthy}

  temporal-ui:
    image: temporalio/ui:2.52.0
    environment: {TEMPORAL_ADDRESS: "temporal:7233", TEMPORAL_CORS_ORIGINS: "http://localhost:8233"}
    ports: ["127.0.0.1:8233:8080"]
    restart: unless-stopped
    depends_on:
      temporal: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]
      interval: 15s
      start_period: 30s

  # It keeps traces in memory only.
  jaeger:
    image: jaegertracing/jaeger:2.20.0
    ports: ["127.0.0.1:16686:16686", "127.0.0.1:4318:4318"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]
      interval: 15s
      start_period: 30s

configs:
  # Temporal does not start without this file, and Decant needs nothing in it.
  temporal-overrides: {content: "{}"}

volumes:
  postgres:
