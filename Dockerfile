FROM python:3.12-slim

# cpu or cuda
ARG DEVICE=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore

# Numba's threads need OpenMP. Triton builds its launchers with a C compiler, at run time.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 $([ "$DEVICE" = cpu ] || echo gcc libc6-dev) \
    && rm -rf /var/lib/apt/lists/*

# Torch's default build brings gigabytes of CUDA; uv knows where the CPU build is.
RUN pip install uv \
    && uv pip install --system --no-cache --compile-bytecode \
        $([ "$DEVICE" = cpu ] && echo --torch-backend=cpu) torch==2.13.0 triton==3.7.1 \
    && pip uninstall -y uv

COPY . /src
RUN pip install "/src[index,loadtest,redis,text]" \
    && useradd --uid 10001 --no-create-home jagrank \
    && install -d -m 1777 /data

# Kernels are compiled for the processor that runs them, so at the first start and not at build.
ENV NUMBA_CACHE_DIR=/data/numba TRITON_CACHE_DIR=/data/triton \
    JAGRANK_HOST=0.0.0.0 JAGRANK_PORT=8000 JAGRANK_MODEL=/model JAGRANK_STORE=/data/store.db \
    JAGRANK_WORKERS=auto
VOLUME /data
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD python -c \
    "import httpx; httpx.get('http://127.0.0.1:$JAGRANK_PORT/health/ready', trust_env=False).raise_for_status()"
ENTRYPOINT ["jagrank"]
CMD ["serve"]
