# What to do about each alert is in docs/operations.md.
groups:
  - name: levee
    rules:
      # A gateway that has left discovery has no `up`. It counts as down for a quarter of an hour, unless there are
      # as many gateways as before, as after a rolling restart.
      - alert: LeveeDown
        expr: |
          up{job="levee"} == 0
            or (
              (max_over_time(up{job="levee"}[15m]) unless up{job="levee"})
                unless on (job)
              count by (job) (up{job="levee"}) >= min_over_time(count by (job) (up{job="levee"})[5m:1m] offset 15m)
            )
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A gateway does not answer scrapes, or has vanished.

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

      - alert: LeveeListsFailing
        expr: |
          sum by (resource) (rate(levee_query_reads_total{source="unavailable"}[5m]))
            / sum by (resource) (rate(levee_query_reads_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More than 5% of the reads of lists get no answer.

      - alert: LeveeListsSlow
        expr: |
          sum by (resource) (rate(levee_origin_duration_seconds_sum{kind="query"}[5m]))
            / sum by (resource) (rate(levee_origin_duration_seconds_count{kind="query"}[5m])) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Postgres takes more than 250 ms on average to load a list.

      - alert: LeveeUserWritesFailing
        expr: |
          sum by (resource) (rate(levee_user_writes_total{outcome=~"refused|failed"}[5m]))
            / sum by (resource) (rate(levee_user_writes_total[5m])) > 0.5
            and sum by (resource) (increase(levee_user_writes_total[5m])) >= 20
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Most writes by signed-in users are refused or fail.

      - alert: LeveeReloadFailed
        expr: levee_reload_failed == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A gateway could not reload its configuration, and serves with the old one.

      # A rolling change has a quarter of an hour to reach every gateway.
      - alert: LeveeConfigsDiffer
        expr: count by (job) (count_values by (job) ("hash", levee_config_hash)) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Gateways serve with different settings.

      - alert: LeveeStreamsNearLimit
        expr: sum without (resource) (levee_streams) / levee_max_streams > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A gateway has nearly as many live streams as it may.
