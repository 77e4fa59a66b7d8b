# CUDA comes with the wheels and the driver with `docker run --gpus`, so the base is plain Python and needs no GPU.
FROM python:3.11-slim-bookworm

# Triton compiles a small C launcher on first use.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/ccm_gpu
COPY . .
# PyPI's torch is built for CUDA 13, so cuML must be too. The other versions are pyproject.toml's.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[pretrained,ray]" torch==2.14.1 cuml-cu13==26.10.0

# Any user given to `docker run --user` can write to the home, where downloads and compiled kernels are kept.
RUN useradd --create-home --uid 1000 ccm && chmod 1777 /home/ccm && install --directory --owner ccm /data
ENV HOME=/home/ccm USER=ccm
USER 1000
WORKDIR /data
ENTRYPOINT ["ccm-gpu"]
CMD ["--help"]
