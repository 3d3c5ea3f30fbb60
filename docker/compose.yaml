# A whole city on one host. Run ./prepare, then `docker compose up --build`, and open https://localhost:7400.
# Kafka, PostgreSQL and the storage have one copy each, and are reached in plain text on a network of their own.
name: citypro

x-citypro: &citypro
  image: citypro:local
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-backend: &backend
  CITYPRO_BROKER: kafka://kafka:9092
  CITYPRO_BROKER_SETTINGS: /city/kafka.properties
  CITYPRO_DATABASE: postgres://citypro:${DATABASE_PASSWORD:?run ./prepare first}@postgres/citypro?sslmode=disable
  CITYPRO_STORAGE: s3://citypro
  AWS_ENDPOINT: http://storage:8333
  AWS_ALLOW_HTTP: "true"
  AWS_ACCESS_KEY_ID: citypro
  AWS_SECRET_ACCESS_KEY: ${STORAGE_KEY:?run ./prepare first}

x-healthy: &healthy
  interval: 10s
  timeout: 10s
  start_period: 1m

x-enrolment: &enrolment
  <<: *citypro
  entrypoint: [citypro-enrol, "https://core:7400", /run/secrets/certificate]
  environment: { CITYPRO_ADMIN_PASSWORD: "${ADMIN_PASSWORD:?run ./prepare first}" }
  secrets: [certificate]
  networks: [city]
  depends_on: { core: { condition: service_healthy } }
  restart: "no"

# Edges send through the core, so they need nothing of the back end.
x-edge: &edge
  <<: *citypro
  networks: [city]
  healthcheck: { <<: *healthy, test: [CMD, curl, -fs, "http://127.0.0.1:7420/readyz"] }

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # With no replica to fall back on, only a sync makes an acknowledgement true.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    networks: [backend]
    healthcheck: { <<: *healthy, test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list] }
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment: { POSTGRES_USER: citypro, POSTGRES_PASSWORD: "${DATABASE_PASSWORD:?run ./prepare first}" }
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [backend]
    healthcheck: { <<: *healthy, test: [CMD, pg_isready, --host, 127.0.0.1, --username, citypro] }
    restart: unless-stopped

  storage:
    image: chrislusf/seaweedfs:3.97
    # The image's entry point would have each new volume take a gigabyte at once.
    command: [server, -dir=/data, -s3, -s3.config=/run/secrets/storage, -volume.max=0, -master.volumePreallocate=false]
    secrets: [storage]
    volumes: ["storage:/data"]
    networks: [backend]
    healthcheck: { <<: *healthy, test: [CMD, wget, -q, -O, /dev/null, "http://storage:8333/status"] }
    restart: unless-stopped

  bucket:
    <<: *citypro
    build: { context: .., dockerfile: docker/Dockerfile }
    entrypoint: [sh, -c]
    command:
      - >-
        s3() { curl -fsS --aws-sigv4 aws:amz:us-east-1:s3 --user "citypro:$$KEY" "$$@" http://storage:8333/citypro; };
        s3 --head || s3 --request PUT
    environment: { KEY: "${STORAGE_KEY:?run ./prepare first}" }
    networks: [backend]
    depends_on: { storage: { condition: service_healthy } }
    restart: "no"

  core:
    <<: *citypro
    command: [core, /city/city.toml]
    environment:
      <<: *backend
      CITYPRO_ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run ./prepare first}
      CITYPRO_LISTEN: 0.0.0.0:7400
      CITYPRO_PUBLIC_URL: https://localhost:7400
      CITYPRO_TLS_CERTIFICATE: /run/secrets/certificate
      CITYPRO_TLS_KEY: /run/secrets/key
    secrets: [certificate, key]
    volumes: ["core:/var/lib/citypro", "./city:/city:ro"]
    ports: ["127.0.0.1:7400:7400"]
    networks: [backend, city]
    healthcheck: { <<: *healthy, test: [CMD, curl, -fs, --cacert, /run/secrets/certificate, "https://localhost:7400/readyz"] }
    depends_on:
      kafka: { condition: service_healthy }
      postgres: { condition: service_healthy }
      bucket: { condition: service_completed_successfully }

  worker:
    <<: *citypro
    command: [cep]
    environment: *backend
    volumes: ["./city:/city:ro"]
    networks: [backend]
    deploy: { replicas: 3 }
    healthcheck: { <<: *healthy, test: [CMD, curl, -fs, "http://127.0.0.1:7410/readyz"] }
    depends_on: { core: { condition: service_healthy } }

  enrol-police:
    <<: *enrolment
    command: [police]
    volumes: ["police:/var/lib/citypro"]

  police:
    <<: *edge
    command: [edge, /city/city.toml, --name, police]
    volumes: ["police:/var/lib/citypro", "./city:/city:ro"]
    depends_on: { enrol-police: { condition: service_completed_successfully } }

  enrol-fire:
    <<: *enrolment
    command: [fire]
    volumes: ["fire:/var/lib/citypro"]

  fire:
    <<: *edge
    command: [edge, /city/city.toml, --name, fire]
    volumes: ["fire:/var/lib/citypro", "./city:/city:ro"]
    depends_on: { enrol-fire: { condition: service_completed_successfully } }

networks:
  backend: { internal: true }
  city: {}

secrets:
  certificate: { file: secrets/core.pem }
  key: { file: secrets/core.key }
  storage: { file: secrets/storage.json }

volumes: { kafka: {}, postgres: {}, storage: {}, core: {}, police: {}, fire: {} }
