# `make cluster` writes the variables to docker/.env and starts this. See docs/cluster.md.
name: gantry

services:
  server:
    image: gantry-server
    build: { context: .., dockerfile: docker/Dockerfile, target: server }
    restart: unless-stopped
    cap_drop: [ALL]
    environment:
      # The Job API and the dashboard listen only on the network that workers are not on.
      GANTRY_JOB_HOST: job-api
      GANTRY_WEB_HOST: job-api
      GANTRY_POOL_SECRET: ${GANTRY_POOL_SECRET:?run `make cluster` first}
      GANTRY_MEMORY: ${GANTRY_MEMORY:-2GiB}
      # These answer only with the `flink` profile.
      GANTRY_FLINK_MASTER: flink-jobmanager:8081
      GANTRY_FLINK_JOB_ENDPOINT: flink-job-server:8099
      GANTRY_FLINK_URL: http://localhost:${FLINK_PORT:-8081}
      GANTRY_FLINK_IMAGES: ${BEAM_IMAGE:-apache/beam_python3.14_sdk:2.79.0},apache/beam_java*,apache/beam_go_sdk:*
    networks:
      clients: { aliases: [job-api] }
      pools: {}
      flink: {}
    ports: ["127.0.0.1:${GANTRY_JOB_PORT:-8099}:8099", "127.0.0.1:${GANTRY_WEB_PORT:-8074}:8074"]
    volumes: ["data:/data"]

  worker: &worker
    image: gantry-python-worker
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: python-worker
      args: { BEAM_IMAGE: "${BEAM_IMAGE:-apache/beam_python3.14_sdk:2.79.0}" }
    restart: unless-stopped
    init: true
    cap_drop: [ALL]
    depends_on:
      server: { condition: service_healthy }
    # Files that a job writes belong to you.
    user: ${GANTRY_USER:?run `make cluster` first}
    environment:
      GANTRY_SERVER: server:8098
      GANTRY_POOL_SECRET: ${GANTRY_POOL_SECRET}
      GANTRY_SLOTS: ${GANTRY_SLOTS:-1}
    networks: [pools, outside]
    # A worker that is scaled away first finishes its bundles.
    stop_grace_period: 60s
    volumes: &files
      # At the same path, so that one file name serves the submitter and the workers.
      - { type: bind, source: "${GANTRY_FILES:?run `make cluster` first}", target: "${GANTRY_FILES}" }

  java-worker:
    <<: *worker
    image: gantry-java-worker
    build: { context: .., dockerfile: docker/Dockerfile, target: java-worker }

  expansion-service:
    image: gantry-expansion-service
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: expansion-service
      args:
        EXPANSION_JARS: ${EXPANSION_JARS:-org.apache.beam:beam-sdks-java-extensions-schemaio-expansion-service:2.77.0 org.postgresql:postgresql:42.7.15}
    restart: unless-stopped
    init: true
    cap_drop: [ALL]
    networks: [expansion]
    ports: ["127.0.0.1:${GANTRY_EXPANSION_PORT:-8097}:8097"]

  rust-worker:
    <<: *worker
    profiles: [rust]
    image: gantry-rust-worker
    build: { context: .., dockerfile: sdk-harness/Dockerfile, target: worker }

  flink-jobmanager:
    <<: &flink
      profiles: [flink]
      restart: unless-stopped
      init: true
      cap_drop: [ALL]
    image: gantry-flink
    build: { context: .., dockerfile: docker/Dockerfile, target: flink }
    command: [/opt/flink/bin/jobmanager.sh, start-foreground]
    healthcheck: { test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8081"], interval: 2s, start_period: 60s }
    networks: [flink]
    ports: ["127.0.0.1:${FLINK_PORT:-8081}:8081"]
    volumes: ["checkpoints:/checkpoints"]

  flink-job-server:
    <<: *flink
    image: gantry-flink-job-server
    build: { context: .., dockerfile: docker/Dockerfile, target: flink-job-server }
    command: ["flink-job-server:8099", "flink-job-server:8098"]
    networks: [flink]

  flink-pool-1:
    <<: &flink-pool
      <<: *flink
      image: gantry-flink-pool
      user: ${GANTRY_USER}
      networks: [flink]
      volumes: *files
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: flink-pool
      args: { BEAM_IMAGE: "${BEAM_IMAGE:-apache/beam_python3.14_sdk:2.79.0}" }

  # A TaskManager and its workers talk over loopback. The pool holds their network, as it outlives them.
  flink-taskmanager-1: &flink-taskmanager
    <<: *flink
    image: gantry-flink
    pull_policy: never
    command: [/opt/flink/bin/taskmanager.sh, start-foreground, "-Dtaskmanager.numberOfTaskSlots=${FLINK_SLOTS:-1}"]
    network_mode: service:flink-pool-1
    depends_on:
      flink-jobmanager: { condition: service_healthy }
    volumes: ["checkpoints:/checkpoints"]

  flink-pool-2:
    <<: *flink-pool
    pull_policy: never

  flink-taskmanager-2:
    <<: *flink-taskmanager
    network_mode: service:flink-pool-2

  prometheus:
    profiles: [prometheus]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    cap_drop: [ALL]
    networks: [clients]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]

networks:
  clients: {}
  expansion: {}
  flink: {}
  pools: { internal: true }
  outside: {}

volumes:
  checkpoints: {}
  data: {}
  metrics: {}
