# NOT RUN: this image has never been built. It has the embedded simulator, and no CoppeliaSim.
#   docker build -f deploy/Dockerfile -t armkit .
FROM python:3.11-slim

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/armkit
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY armkit armkit
COPY agents agents
COPY conf conf
COPY envs envs
COPY helpers helpers
COPY replay replay
COPY runners runners
# A RayJob is submitted through the job server, which is part of ray[default].
RUN pip install --no-cache-dir --constraint constraints.txt ".[ray]" "ray[default]==2.61.0"

ENV RAY_USAGE_STATS_ENABLED=0
WORKDIR /runs
