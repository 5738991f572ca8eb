# For GPUs, whose driver the host supplies:  docker build -t crossteach:cuda .
# For CPUs, without CUDA's libraries:        docker build -t crossteach:cpu --build-arg DEVICE=cpu .
FROM python:3.11-slim-bookworm

# OpenCV, which Ultralytics imports, needs the two libraries. Health checks need wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgl1 libglib2.0-0 wget \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv \
    && useradd --create-home --uid 1000 crossteach

ARG DEVICE=cuda
WORKDIR /src
COPY . ./
RUN case "$DEVICE" in cuda) ;; cpu) export UV_TORCH_BACKEND=cpu ;; *) echo "DEVICE is cuda or cpu" && exit 1 ;; esac \
    && uv pip install --system --no-cache --compile-bytecode --constraint constraints.txt ".[server]"

USER 1000
WORKDIR /home/crossteach
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL="" \
    MLFLOW_DISABLE_TELEMETRY=true DO_NOT_TRACK=true
# Without this file, a Ray head probes the cloud providers' metadata addresses.
RUN echo "{}" > ray_bootstrap_config.yaml
CMD ["crossteach", "--help"]
