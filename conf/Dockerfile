# One static binary in an empty image. docs/deployment.md describes its use.
# Build it in the repository's root: docker build -f conf/Dockerfile -t hutchmq .

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# The flag applies to the binary alone. In RUSTFLAGS it would also reach procedural macros, which cannot be static.
RUN cargo rustc --locked --release --bin hutchmq -- -C target-feature=+crt-static
RUN mkdir /empty

FROM scratch
COPY --from=build /src/target/release/hutchmq /usr/local/bin/hutchmq
# The trusted roots for outbound TLS, as of shovels and `migrate`.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
# A new volume inherits this directory's owner.
COPY --from=build --chown=65532:65532 /empty /var/lib/hutchmq
ENV PATH=/usr/local/bin \
    TMPDIR=/var/lib/hutchmq \
    HUTCHMQ_DATA_DIR=/var/lib/hutchmq/data \
    HUTCHMQ_LISTEN=0.0.0.0:8085 \
    HUTCHMQ_AMQP_LISTEN=0.0.0.0:5672 \
    HUTCHMQ_HTTP_LISTEN=0.0.0.0:15672
USER 65532:65532
WORKDIR /var/lib/hutchmq
VOLUME /var/lib/hutchmq
EXPOSE 5672 8085 15672
HEALTHCHECK --interval=5s --timeout=5s --start-period=5m CMD ["hutchmq", "health", "--timeout", "4s"]
ENTRYPOINT ["hutchmq"]
CMD ["serve"]
