# Both pipelines and their servers on one host, with every port on loopback. See docs/how-to/deploying.md.
#
#   docker compose up --build --wait
#   docker compose --profile monitoring up --wait --scale worker=3
name: streamapp

x-checked: &checked
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

services:
  worker:
    build:
      context: .
      args:
        STREAMAPP_BUILD_REV: ${STREAMAPP_BUILD_REV:-unknown}
        STREAMAPP_BUILD_TIME: ${STREAMAPP_BUILD_TIME:-unknown}
    restart: unless-stopped
    stop_grace_period: 30s  # above worker.shutdown_timeout
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    environment:
      STREAMAPP_POSTGRES__PASSWORD: ${POSTGRES_PASSWORD:-streamapp}
      STREAMAPP_RABBITMQ__PASSWORD: ${RABBITMQ_PASSWORD:-streamapp}
      # A container's port is not loopback to the worker, so the console needs a login.
      STREAMAPP_CONSOLE__USERS__ADMIN__PASSWORD: ${CONSOLE_PASSWORD:-streamapp}
    ports:
      - 127.0.0.1:6066-6069:6066  # each replica takes one; more than kafka.partitions would idle
    volumes:
      - ./deploy/compose/streamapp.toml:/etc/streamapp/streamapp.toml:ro
      - workers:/var/lib/streamapp  # shared: each replica locks a numbered folder in it
    healthcheck:
      <<: *checked
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:6066/readyz")
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}
      nats: {condition: service_healthy}
      rabbitmq: {condition: service_healthy}

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      CLUSTER_ID: c3RyZWFtYXBwLWxvY2FsMQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *checked
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]

  postgres:
    image: postgres:18.1-alpine
    restart: unless-stopped
    # Each worker may open 44 connections for the pipelines, and more for the dead-letter index.
    command: [postgres, -c, max_connections=400]
    environment:
      POSTGRES_DB: streamapp
      POSTGRES_USER: streamapp
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-streamapp}
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql  # from version 18 the data is in a folder below this one
    healthcheck:
      <<: *checked
      # By TCP, because the temporary server of the first start answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, streamapp]

  nats:
    image: nats:2.12.3-alpine
    restart: unless-stopped
    command: [nats-server, --jetstream, --store_dir, /data, --http_port, "8222"]
    ports:
      - 127.0.0.1:4222:4222
    volumes:
      - nats:/data
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  rabbitmq:
    image: rabbitmq:4.2.2-management
    restart: unless-stopped
    hostname: rabbitmq  # its data is filed under the node's name
    environment:
      RABBITMQ_DEFAULT_USER: streamapp
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:-streamapp}
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      <<: *checked
      # Not rabbitmq-diagnostics: run as root, it can create a cookie that the server cannot read.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.3.1
    profiles: [monitoring]
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-streamapp}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamapp.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    depends_on:
      prometheus: {condition: service_healthy}

volumes:
  workers:
  kafka:
  postgres:
  nats:
  rabbitmq:
  prometheus:
  grafana:
