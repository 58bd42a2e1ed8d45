# What to do about each alert is in docs/operations.md.
groups:
  - name: levee
    rules:
      - alert: LeveeDown
        expr: up{job="levee"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A gateway does not answer scrapes.

      - alert: LeveeAbsent
        expr: absent(up{job="levee"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus finds no gateway.

      - alert: LeveePostgresDown
        expr: levee_degraded{dependency="postgres"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A gateway cannot reach Postgres.

      - alert: LeveeRedisDown
        expr: levee_degraded{dependency="redis"} == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A gateway cannot reach Redis.

      - alert: LeveeFeedBehind
        expr: levee_feed_lag_seconds > levee_feed_max_lag_seconds
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The feed is past its bound, so the cache is skipped.

      - alert: LeveeResourceUncached
        expr: levee_resource_vouched == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Changes to a resource are not captured, so it is not cached.

      - alert: LeveeResourceFailing
        expr: avg_over_time(levee_resource_breaker_open[2m]) > 0.25
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Queries for a resource fail or time out.

      - alert: LeveeErrors
        expr: |
          sum by (resource) (rate(levee_requests_total{status=~"5.."}[5m]))
            / sum by (resource) (rate(levee_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: More than 1% of requests fail.

      - alert: LeveeShedding
        expr: rate(levee_shed_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Loads are refused because Postgres does not keep up.

      - alert: LeveeLogFilling
        expr: max(levee_feed_log_bytes / levee_feed_max_log_bytes) > 0.75
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The change log is near its cap.

      - alert: LeveeMissedChange
        expr: increase(levee_audit_mismatches_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: A row changed without the feed reporting it.

      - alert: LeveeWriteQueueStuck
        expr: max by (resource) (levee_write_queue_length) > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Accepted writes are piling up in Redis.

      - alert: LeveeQueuedWritesRefused
        expr: sum by (resource) (increase(levee_write_queue_refusals_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: Postgres refused writes that were answered with 202.
