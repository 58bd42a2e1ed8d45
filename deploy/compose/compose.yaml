# Two gateways behind HAProxy, with Postgres, Redis, Prometheus and Grafana. See docs/operations.md.
name: levee

x-gateway: &gateway
  build: ../..
  environment:
    DATABASE_URL: postgres://postgres:${POSTGRES_PASSWORD:?choose a password of letters and digits}@postgres/postgres
    REDIS_URL: redis://redis
    LEVEE_AUTH__TOKEN: ${LEVEE_TOKEN:?choose a token for writes}
    # Docker's networks, so that the rate limit counts clients and not HAProxy.
    LEVEE_SERVER__TRUSTED_PROXIES: '["172.16.0.0/12", "192.168.0.0/16"]'
  volumes: ["./levee.toml:/etc/levee/levee.toml:ro"]
  networks:
    default:
      # One name for all gateways, by which Prometheus finds them.
      aliases: [levee]
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_started }
  read_only: true
  cap_drop: [ALL]
  # Longer than server.drain.
  stop_grace_period: 15s
  restart: unless-stopped

services:
  levee-1:
    <<: *gateway
    ports: ["127.0.0.1:8081:8081"]
  levee-2:
    <<: *gateway
    ports: ["127.0.0.1:8082:8081"]

  haproxy:
    image: haproxy:3.2-alpine
    environment:
      LISTEN: ":8080"
      GATEWAY_1: levee-1:8080
      GATEWAY_2: levee-2:8080
      ADMIN_PORT_1: "8081"
      ADMIN_PORT_2: "8081"
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      levee-1: { condition: service_healthy }
      levee-2: { condition: service_healthy }
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ../../config/demo.sql:/docker-entrypoint-initdb.d/demo.sql:ro
    healthcheck:
      # Over TCP: while it is being seeded, the server listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:7.4-alpine
    # No port is published, so only this stack reaches it.
    command: [redis-server, /etc/redis.conf, --protected-mode, "no"]
    volumes: ["redis:/data", "../../config/redis.conf:/etc/redis.conf:ro"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["prometheus:/prometheus", "../prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/levee.json
    volumes:
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/levee.yaml:ro
      - ../grafana/provider.yaml:/etc/grafana/provisioning/dashboards/levee.yaml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/levee.json:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  postgres:
  redis:
  prometheus:
