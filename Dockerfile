# For linux/amd64 and linux/s390x. Both stages run on the platform that the image is for.
FROM docker.io/library/debian:bookworm-slim AS build
WORKDIR /source
COPY tools/install.sh tools/
RUN bash -ec 'source tools/install.sh; install_build_packages; install_packaging_tools'
COPY . .
# conda-forge has no gRPC for s390x, so that image has Debian's.
RUN preset=release \
    && if [ "$(uname -m)" = x86_64 ]; then preset=conda; fi \
    && ./dev deb $preset \
    && mv build/$preset/deb /packages

FROM docker.io/library/debian:bookworm-slim
RUN --mount=type=bind,from=build,source=/packages,target=/packages \
    groupadd --gid 7470 tensorkeep \
    && useradd --uid 7470 --gid 7470 --home-dir /var/lib/tensorkeep --shell /usr/sbin/nologin tensorkeep \
    && install -d -o 7470 -g 7470 -m 700 /var/lib/tensorkeep \
    && apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        /packages/tensorkeep*.deb curl \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old

# The server refuses these addresses until it is given TLS and tokens, or --insecure.
ENV TENSORKEEP_SERVER_DATA=/var/lib/tensorkeep \
    TENSORKEEP_SERVER_LISTEN=0.0.0.0:7470 \
    TENSORKEEP_SERVER_HTTP=0.0.0.0:7471
USER 7470:7470
VOLUME /var/lib/tensorkeep
# The last is for `tensorkeep gateway`, in a container of its own.
EXPOSE 7470 7471 7472
# The certificate need not be for loopback, and the request holds no secret.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD curl --fail --silent --show-error --insecure --noproxy '*' \
        "http${TENSORKEEP_SERVER_TLS_CERT:+s}://127.0.0.1:${TENSORKEEP_SERVER_HTTP##*:}/readyz" || exit 1
ENTRYPOINT ["tensorkeep-server"]
