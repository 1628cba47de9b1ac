# One image for every service and the CLI. Its argument picks the program: `docker run lakemill lakemill-runner`.
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY . .
# The lock also lists the development tools, so it only constrains.
RUN uv venv /opt/lakemill \
    && uv pip install --python /opt/lakemill --no-cache --compile-bytecode --constraint requirements.lock '.[spark]'

FROM python:3.11-slim-bookworm
# tini reaps the processes that a Python model leaves behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates openssl tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /tmp --no-create-home lakemill \
    && install -d -o lakemill /var/lib/lakemill/lake /var/lib/lakemill/scratch /var/lib/lakemill/tls
COPY --from=build /opt/lakemill /opt/lakemill
COPY deploy/make-certificate.sh /usr/local/bin/
ENV PATH=/opt/lakemill/bin:$PATH
# The local stack sets the same, and cli/lakemill_cli/local_stack.py says why.
ENV GLIBC_TUNABLES=glibc.malloc.mmap_threshold=4194304:glibc.malloc.trim_threshold=16777216:glibc.malloc.tcache_count=2000
USER 10001
ENTRYPOINT ["tini", "--"]
CMD ["lakemill", "--help"]
