# From the repository's root: docker build -f deploy/docker/Dockerfile -t shardlog .
# Run it with --security-opt seccomp=deploy/docker/seccomp.json, since Docker's own profile
# forbids io_uring.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --bin shardlog \
    && strip -o /shardlog target/release/shardlog

FROM debian:bookworm-slim
RUN groupadd --gid 10001 shardlog \
    && useradd --uid 10001 --gid shardlog --home-dir /var/lib/shardlog shardlog \
    && install -d -o shardlog -g shardlog /var/lib/shardlog \
    && install -d /etc/shardlog
COPY --from=build /shardlog /usr/bin/shardlog
COPY deploy/docker/server.properties /etc/shardlog/server.properties
COPY --chmod=755 deploy/docker/ready /usr/bin/shardlog-ready

USER 10001:10001
WORKDIR /var/lib/shardlog
VOLUME /var/lib/shardlog
EXPOSE 9092 9644
HEALTHCHECK --interval=10s --start-period=5m CMD ["shardlog-ready"]
ENTRYPOINT ["shardlog"]
CMD ["start", "/etc/shardlog/server.properties"]
