# Three stateless servers over PostgreSQL and SeaweedFS, at HOST:7470,HOST:7480,HOST:7490.
#   docker compose -f compose.yaml -f cluster.yaml up --detach
# The gateway of compose.yaml uses all three, since each has the alias "tensorkeep".
name: tensorkeep-cluster

x-stateless: &stateless
  env_file: [secrets/postgres.env, secrets/s3.env]
  environment:
    TENSORKEEP_SERVER_CATALOG: postgresql://tensorkeep@postgres/tensorkeep
    TENSORKEEP_SERVER_STORE: s3://tensorkeep/store
    TENSORKEEP_SERVER_S3_ENDPOINT: http://seaweedfs:8333
    TENSORKEEP_SERVER_S3_REGION: us-east-1
    TENSORKEEP_SERVER_S3_ADDRESSING: path
  networks:
    storage: {}
  depends_on:
    postgres: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}

services:
  server:
    <<: *stateless
    volumes: ["scratch-1:/var/lib/tensorkeep"]

  server-2:
    <<: *stateless
    extends: {file: compose.yaml, service: server}
    build: !reset null
    pull_policy: never
    volumes: ["scratch-2:/var/lib/tensorkeep"]
    ports: !override ["7480:7470", "7481:7471"]

  server-3:
    <<: *stateless
    extends: {file: compose.yaml, service: server}
    build: !reset null
    pull_policy: never
    volumes: ["scratch-3:/var/lib/tensorkeep"]
    ports: !override ["7490:7470", "7491:7471"]

  prometheus:
    volumes: ["./prometheus-cluster.yml:/etc/prometheus/prometheus.yml:ro"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    env_file: [secrets/postgres.env]
    environment: {POSTGRES_USER: tensorkeep}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [storage]
    healthcheck:
      # Over TCP, which the image's first, temporary server does not open.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tensorkeep]
      interval: 5s
      start_period: 60s

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    env_file: [secrets/s3.env]
    # Its master, filer and volume server ask for no key, so they stay on loopback.
    command:
      - server
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    volumes: ["seaweedfs:/data"]
    networks: [storage]

  # Runs once. It waits for SeaweedFS, and makes the bucket if that is missing.
  bucket:
    image: tensorkeep
    pull_policy: never
    depends_on: [seaweedfs]
    env_file: [secrets/s3.env]
    environment: {BUCKET: "http://seaweedfs:8333/tensorkeep"}
    entrypoint: [sh, -c]
    command:
      - |
        s3() {
          curl --fail --silent --show-error --retry 60 --retry-delay 2 --retry-connrefused \
            --aws-sigv4 aws:amz:us-east-1:s3 --header x-amz-content-sha256:UNSIGNED-PAYLOAD \
            --user "$$AWS_ACCESS_KEY_ID:$$AWS_SECRET_ACCESS_KEY" "$$@" "$$BUCKET"
        }
        s3 --head || s3 --request PUT
    networks: [storage]
    healthcheck: {disable: true}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

networks:
  storage: {internal: true}

volumes:
  postgres:
  scratch-1:
  scratch-2:
  scratch-3:
  seaweedfs:
