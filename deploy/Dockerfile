# From the repository's root: docker build -f deploy/Dockerfile -t longhold .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/longhold --root /built \
    && scripts/third-party-licences >THIRD-PARTY-LICENCES

FROM docker.io/library/debian:bookworm-slim
# The certificates are for PostgreSQL and identity providers, and curl is for the health check.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 7117 -g 7117 -m 0700 /var/lib/longhold
COPY --from=build /built/bin/longhold /usr/local/bin/
COPY --from=build /source/LICENSE-* /source/THIRD-PARTY-LICENCES /usr/share/doc/longhold/

# Variables and not flags, so that `docker exec … longhold token` has them too.
ENV LONGHOLD_SERVER_LISTEN=0.0.0.0:7117
ENV LONGHOLD_STORE_DATA=/var/lib/longhold/data
USER 7117:7117
WORKDIR /var/lib/longhold
VOLUME /var/lib/longhold
EXPOSE 7117
HEALTHCHECK --interval=5s --timeout=3s --start-period=30s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:7117/ready"]
ENTRYPOINT ["longhold"]
CMD ["serve"]
