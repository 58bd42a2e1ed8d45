# docker build -t levee .
# docker run -p 8080:8080 -e DATABASE_URL -v ./levee.toml:/etc/levee/levee.toml:ro levee

# The runtime's C library must be at least as new as the builder's.
ARG BUILDER=docker.io/library/rust:1.95-bookworm
ARG RUNTIME=docker.io/library/debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    CARGO_PROFILE_RELEASE_STRIP=true cargo build --locked --release --bin levee \
    && cp target/release/levee /usr/local/bin/levee

FROM ${RUNTIME}
LABEL org.opencontainers.image.title="Levee" \
      org.opencontainers.image.description="An HTTP read-through cache for Postgres rows" \
      org.opencontainers.image.licenses="MIT"
# For TLS to Postgres, Redis and a JWKS endpoint.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /usr/local/bin/levee /usr/local/bin/levee
ENV LEVEE_CONFIG=/etc/levee/levee.toml \
    LEVEE_SERVER__LISTEN=0.0.0.0:8080 \
    LEVEE_SERVER__ADMIN_LISTEN=0.0.0.0:8081
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
EXPOSE 8080 8081
HEALTHCHECK --interval=5s --timeout=3s --start-period=30s CMD ["levee", "ready"]
# No shell and no init: Levee catches SIGTERM itself, and serving starts no child process.
ENTRYPOINT ["levee"]
CMD ["serve"]
