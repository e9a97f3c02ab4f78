# From the repository's root: docker build --file deploy/Dockerfile --tag petveil:0.2.0 .
ARG BASE=python:3.14-slim-trixie
FROM ${BASE}

# Open3D links against these, although nothing is drawn on a screen.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        libegl1 libgl1 libidn2-0 libudev1 libusb-1.0-0 libx11-6 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home --no-log-init petveil

# EXTRAS=deep adds the deep denoiser. Give PyTorch's CPU index as PIP_EXTRA_INDEX_URL with it, or CUDA comes too.
ARG EXTRAS=""
ARG PIP_EXTRA_INDEX_URL=""
# Only named paths, since a builder that passes over the ignore file would copy any scans that lie in the checkout.
COPY LICENSE README.md constraints.txt pyproject.toml /source/
COPY petveil /source/petveil
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source${EXTRAS:+[$EXTRAS]}" \
    && rm -rf /source \
    && petveil models "$(python -c 'import sys; print(sys.prefix)')/share/petveil/models"

# Only /tmp need be writable. Numba compiles for the processor at hand, so its kernels are kept there, not in the image.
ENV HOME=/tmp \
    MPLCONFIGDIR=/tmp/matplotlib \
    NUMBA_CACHE_DIR=/tmp/numba \
    PREFECT_HOME=/tmp/prefect \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/tmp/prefect-ui \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=1 \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false

USER 10001:10001
WORKDIR /tmp

# A missing system library fails the build, not the first night's audit.
RUN python -c "import ai_edge_litert.interpreter, cv2, petveil.pipeline.native as native; native.load_open3d()" \
    && petveil --version && rm -rf /tmp/matplotlib

ENTRYPOINT ["petveil"]
CMD ["--help"]
