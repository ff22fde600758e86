# One server, with TLS and tokens, and a Prometheus that watches it.
#   ../make-secrets.sh secrets HOST_NAME && docker compose up --detach
name: tensorkeep

services:
  server:
    image: tensorkeep
    build: ../..
    restart: unless-stopped
    env_file: [secrets/server.env]
    environment:
      TENSORKEEP_SERVER_TLS_CERT: /run/secrets/server.pem
      TENSORKEEP_SERVER_TLS_KEY: /run/secrets/server.key
    secrets: [server.pem, server.key]
    volumes: ["data:/var/lib/tensorkeep"]
    ports: ["7470:7470", "7471:7471"]
    networks:
      default: {aliases: [tensorkeep]}
    stop_grace_period: 30s
    ulimits: {nofile: 65536}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  # For Hugging Face clients: docker compose --profile gateway up --detach
  # It has no token, and passes each caller's on.
  gateway:
    profiles: [gateway]
    image: tensorkeep
    pull_policy: never
    restart: unless-stopped
    depends_on:
      server: {condition: service_healthy}
    entrypoint: [tensorkeep, gateway]
    command: >-
      --listen=0.0.0.0:7472 --tls-cert=/run/secrets/server.pem --tls-key=/run/secrets/server.key
      ${GATEWAY_FLAGS:-}
    environment:
      TENSORKEEP_SERVER: tensorkeep:7470
      TENSORKEEP_TLS_CA: /run/secrets/ca.pem
      # The shortcuts need the server's files.
      TENSORKEEP_TRANSPORT: grpc
    secrets: [ca.pem, server.pem, server.key]
    ports: ["7472:7472"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, --show-error, --noproxy, "*",
             --cacert, /run/secrets/ca.pem, "https://127.0.0.1:7472/healthz"]
    ulimits: {nofile: 65536}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  # Runs once, so that Prometheus holds a token that can only read.
  prometheus-token:
    image: tensorkeep
    pull_policy: never
    depends_on:
      server: {condition: service_healthy}
    environment:
      TENSORKEEP_SERVER: tensorkeep:7470
      TENSORKEEP_TLS_CA: /run/secrets/ca.pem
      TENSORKEEP_TOKEN_FILE: /run/secrets/admin.token
    secrets: [ca.pem, admin.token]
    volumes: ["prometheus-token:/var/lib/tensorkeep"]
    working_dir: /var/lib/tensorkeep
    entrypoint: [sh, -c]
    # The volume starts with the private mode of the image's folder, and Prometheus reads it by group.
    command:
      - |
        chmod 750 . || exit
        test -s token || tensorkeep tokens --create prometheus --grant '*=read' > token
    healthcheck: {disable: true}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    depends_on:
      prometheus-token: {condition: service_completed_successfully}
    # The group of the token's folder.
    group_add: ["7470"]
    secrets: [ca.pem]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus-token:/run/prometheus-token:ro
      - prometheus:/prometheus
    # It asks for no password.
    ports: ["127.0.0.1:9090:9090"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

secrets:
  admin.token: {file: secrets/admin.token}
  ca.pem: {file: secrets/ca.pem}
  server.key: {file: secrets/server.key}
  server.pem: {file: secrets/server.pem}

volumes:
  data:
  prometheus:
  prometheus-token:
