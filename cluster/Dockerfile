# One image for the head and the workers. From the repository's root:
#   docker build -f cluster/Dockerfile -t raymorph .
# PyTorch's wheels bring the CUDA libraries, so a host needs only NVIDIA's driver and container toolkit.
FROM python:3.14-slim-bookworm

# libgl1 and libglib2.0-0 for OpenCV; openssh-client and rsync for Ray's launcher; wget for KubeRay's health probes.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgl1 libglib2.0-0 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

ARG RAY_VERSION=2.61.0
COPY LICENSE README.md pyproject.toml /tmp/source/
COPY raymorph /tmp/source/raymorph
RUN pip install --no-cache-dir "/tmp/source[demo]" "ray[default]==${RAY_VERSION}" && rm -rf /tmp/source

# 1000 is also the ubuntu user on EC2, who owns the token and the key that the launcher puts in the container.
RUN useradd --create-home --uid 1000 --shell /bin/bash ray && install -d -o ray -g ray -m 700 /home/ray/.ray
COPY jobs /opt/raymorph/jobs
WORKDIR /opt/raymorph
USER 1000

# The launcher reads HOME from the image to decide where the token is mounted.
ENV HOME=/home/ray \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled
