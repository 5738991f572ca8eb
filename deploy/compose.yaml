# A whole cluster on one machine. See docs/cluster.md. Every service asks for credentials, which come from deploy/.env.
name: crossteach

x-image: &image
  image: crossteach:${DEVICE:-cuda}
  build: {context: .., args: {DEVICE: "${DEVICE:-cuda}"}}
  init: true
  restart: unless-stopped

x-s3: &s3
  AWS_ACCESS_KEY_ID: crossteach
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run deploy/secrets.sh}
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-node: &node
  <<: *image
  shm_size: 4gb
  environment:
    <<: *s3
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run deploy/secrets.sh}
    MLFLOW_TRACKING_URI: http://mlflow:5000
    MLFLOW_TRACKING_USERNAME: admin
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?run deploy/secrets.sh}
    GLOO_SOCKET_IFNAME: eth0
    NCCL_SOCKET_IFNAME: eth0

services:
  head:
    <<: *node
    command: ray start --head --block --num-cpus 0 --dashboard-host 0.0.0.0
    ports: ["127.0.0.1:8265:8265"]
    healthcheck: {test: [CMD, ray, health-check], interval: 10s, start_period: 60s}
    depends_on:
      mlflow: {condition: service_healthy}

  worker:
    <<: *node
    command: ray start --block --address head:6379
    depends_on:
      head: {condition: service_healthy}

  mlflow:
    <<: *image
    command: [python, /deploy/mlflow_server.py, --host, 0.0.0.0, --allowed-hosts, "mlflow:5000,localhost:5000,127.0.0.1:5000"]
    volumes: ["./mlflow_server.py:/deploy/mlflow_server.py:ro"]
    environment:
      <<: *s3
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://mlflow:${POSTGRES_PASSWORD:?run deploy/secrets.sh}@postgres/mlflow
      MLFLOW_ARTIFACTS_DESTINATION: s3://crossteach/mlflow
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET:?run deploy/secrets.sh}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD}
    ports: ["127.0.0.1:5000:5000"]
    healthcheck: {test: [CMD, wget, -qO-, "http://127.0.0.1:5000/health"], interval: 10s, start_period: 90s}
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: {POSTGRES_USER: mlflow, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD}"}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, mlflow], interval: 5s}

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # SeaweedFS's inner services ask for no credentials, and so stay on the container's own loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -volume.max=0 -master.volumeSizeLimitMB=1024
      -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *s3
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck: {test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"], interval: 5s, start_period: 60s}

volumes:
  postgres:
  s3:
