# promtool test rules alerts.test.yml
# Each case is healthy for ten minutes or more, and then is not.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{instance="a", job="levee"}', values: 1x10 0x30 }
    alert_rule_test:
      - { alertname: LeveeDown, eval_time: 11m }
      - alertname: LeveeDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, job: levee }
            exp_annotations: { summary: "A gateway does not answer scrapes, or has vanished." }

  - name: one of two gateways leaves discovery
    interval: 1m
    input_series:
      - { series: 'up{instance="a", job="levee"}', values: 1x60 }
      - { series: 'up{instance="b", job="levee"}', values: 1x30 stale }
    alert_rule_test:
      - { alertname: LeveeDown, eval_time: 31m }
      - alertname: LeveeDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: critical, instance: b, job: levee }
            exp_annotations: { summary: "A gateway does not answer scrapes, or has vanished." }
      - { alertname: LeveeDown, eval_time: 50m }

  - name: a gateway is replaced by one with another address
    interval: 1m
    input_series:
      - { series: 'up{instance="a", job="levee"}', values: 1x60 }
      - { series: 'up{instance="b", job="levee"}', values: 1x30 stale }
      - { series: 'up{instance="c", job="levee"}', values: _x28 1x32 }
    alert_rule_test:
      - { alertname: LeveeDown, eval_time: 35m }
      - { alertname: LeveeDown, eval_time: 44m }
      - { alertname: LeveeDown, eval_time: 47m }

  - interval: 1m
    input_series:
      - { series: 'up{instance="a", job="levee"}', values: 1x10 stale }
    alert_rule_test:
      - { alertname: LeveeAbsent, eval_time: 11m }
      - alertname: LeveeAbsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: levee }
            exp_annotations: { summary: "Prometheus finds no gateway." }

  - interval: 1m
    input_series:
      - { series: 'levee_degraded{instance="a", dependency="postgres"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: LeveePostgresDown, eval_time: 11m }
      - alertname: LeveePostgresDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, dependency: postgres }
            exp_annotations: { summary: "A gateway cannot reach Postgres." }

  - interval: 1m
    input_series:
      - { series: 'levee_degraded{instance="a", dependency="redis"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: LeveeRedisDown, eval_time: 11m }
      - alertname: LeveeRedisDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, dependency: redis }
            exp_annotations: { summary: "A gateway cannot reach Redis." }

  - interval: 1m
    input_series:
      - { series: 'levee_feed_lag_seconds{instance="a"}', values: 0.02x10 30x30 }
      - { series: 'levee_feed_max_lag_seconds{instance="a"}', values: 1x41 }
    alert_rule_test:
      - { alertname: LeveeFeedBehind, eval_time: 11m }
      - alertname: LeveeFeedBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "The feed is past its bound, so the cache is skipped." }

  - interval: 1m
    input_series:
      - { series: 'levee_resource_vouched{instance="a", resource="products"}', values: 1x10 0x30 }
    alert_rule_test:
      - { alertname: LeveeResourceUncached, eval_time: 11m }
      - alertname: LeveeResourceUncached
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, resource: products }
            exp_annotations: { summary: "Changes to a resource are not captured, so it is not cached." }

  - interval: 1m
    input_series:
      - { series: 'levee_resource_breaker_open{instance="a", resource="products"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: LeveeResourceFailing, eval_time: 11m }
      - alertname: LeveeResourceFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, resource: products }
            exp_annotations: { summary: "Queries for a resource fail or time out." }

  - interval: 1m
    input_series:
      - { series: 'levee_requests_total{instance="a", resource="products", status="200"}', values: 0+1000x41 }
      - { series: 'levee_requests_total{instance="a", resource="products", status="503"}', values: 0+1x10 100+100x30 }
    alert_rule_test:
      - { alertname: LeveeErrors, eval_time: 11m }
      - alertname: LeveeErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, resource: products }
            exp_annotations: { summary: "More than 1% of requests fail." }

  - interval: 1m
    input_series:
      - { series: 'levee_shed_total{instance="a", resource="products"}', values: 0x10 60+60x30 }
    alert_rule_test:
      - { alertname: LeveeShedding, eval_time: 11m }
      - alertname: LeveeShedding
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, resource: products }
            exp_annotations: { summary: "Loads are refused because Postgres does not keep up." }

  - interval: 1m
    input_series:
      - { series: 'levee_feed_log_bytes{instance="a"}', values: 50x10 80x30 }
      - { series: 'levee_feed_max_log_bytes{instance="a"}', values: 100x41 }
    alert_rule_test:
      - { alertname: LeveeLogFilling, eval_time: 11m }
      - alertname: LeveeLogFilling
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The change log is near its cap." }

  - interval: 1m
    input_series:
      - { series: 'levee_audit_mismatches_total{instance="a"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: LeveeMissedChange, eval_time: 10m }
      - alertname: LeveeMissedChange
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "A row changed without the feed reporting it." }

  - interval: 1m
    input_series:
      - { series: 'levee_write_queue_length{instance="a", resource="products"}', values: 20x10 5000x30 }
    alert_rule_test:
      - { alertname: LeveeWriteQueueStuck, eval_time: 11m }
      - alertname: LeveeWriteQueueStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, resource: products }
            exp_annotations: { summary: "Accepted writes are piling up in Redis." }

  - interval: 1m
    input_series:
      - { series: 'levee_write_queue_refusals_total{instance="a", resource="products"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: LeveeQueuedWritesRefused, eval_time: 10m }
      - alertname: LeveeQueuedWritesRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, resource: products }
            exp_annotations: { summary: "Postgres refused writes that were answered with 202." }

  - interval: 1m
    input_series:
      - { series: 'levee_query_reads_total{resource="products", source="local"}', values: 0+100x41 }
      - { series: 'levee_query_reads_total{resource="products", source="unavailable"}', values: 0+1x10 60+50x30 }
    alert_rule_test:
      - { alertname: LeveeListsFailing, eval_time: 11m }
      - alertname: LeveeListsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, resource: products }
            exp_annotations: { summary: "More than 5% of the reads of lists get no answer." }

  - interval: 1m
    input_series:
      - { series: 'levee_origin_duration_seconds_count{resource="products", kind="query"}', values: 0+100x41 }
      - { series: 'levee_origin_duration_seconds_sum{resource="products", kind="query"}', values: 0+1x10 60+50x30 }
    alert_rule_test:
      - { alertname: LeveeListsSlow, eval_time: 11m }
      - alertname: LeveeListsSlow
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, resource: products }
            exp_annotations: { summary: "Postgres takes more than 250 ms on average to load a list." }

  - interval: 1m
    input_series:
      - { series: 'levee_user_writes_total{resource="products", outcome="applied"}', values: 0+10x41 }
      - { series: 'levee_user_writes_total{resource="products", outcome="refused"}', values: 0+1x10 60+50x30 }
      - { series: 'levee_user_writes_total{resource="rarely-written", outcome="refused"}', values: 0+1x41 }
    alert_rule_test:
      - { alertname: LeveeUserWritesFailing, eval_time: 11m }
      - alertname: LeveeUserWritesFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, resource: products }
            exp_annotations: { summary: "Most writes by signed-in users are refused or fail." }

  - name: a reload fails, and a later one succeeds
    interval: 1m
    input_series:
      - { series: 'levee_reload_failed{instance="a"}', values: 0x10 1x120 0x10 }
    alert_rule_test:
      - { alertname: LeveeReloadFailed, eval_time: 11m }
      - alertname: LeveeReloadFailed
        eval_time: 130m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "A gateway could not reload its configuration, and serves with the old one." }
      - { alertname: LeveeReloadFailed, eval_time: 135m }

  - name: one change reaches both gateways within ten minutes, and the next reaches only one
    interval: 1m
    input_series:
      - { series: 'levee_config_hash{instance="a", job="levee"}', values: 5x10 281474976710654x29 281474976710655x30 }
      - { series: 'levee_config_hash{instance="b", job="levee"}', values: 5x20 281474976710654x50 }
      - { series: 'levee_config_hash{instance="c", job="another"}', values: 7x71 }
    alert_rule_test:
      - { alertname: LeveeConfigsDiffer, eval_time: 20m }
      - { alertname: LeveeConfigsDiffer, eval_time: 40m }
      - alertname: LeveeConfigsDiffer
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, job: levee }
            exp_annotations: { summary: "Gateways serve with different settings." }

  - interval: 1m
    input_series:
      - { series: 'levee_streams{instance="a", resource="products"}', values: 50x41 }
      - { series: 'levee_streams{instance="a", resource="orders"}', values: 5x10 45x30 }
      - { series: 'levee_max_streams{instance="a"}', values: 100x41 }
    alert_rule_test:
      - { alertname: LeveeStreamsNearLimit, eval_time: 11m }
      - alertname: LeveeStreamsNearLimit
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "A gateway has nearly as many live streams as it may." }
