//! Every metric's name and meaning, and the Prometheus exporter. Labels come from the configuration
//! or from a fixed set, never from a request.

use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

use super::{logs, per_thread};

macro_rules! catalog {
    ($($describe:ident $constant:ident = $name:literal, $help:literal;)*) => {
        $(#[doc = $help] pub const $constant: &str = $name;)*

        fn describe() {
            $($describe!($name, $help);)*
        }
    };
}

catalog! {
    describe_counter REQUESTS = "levee_requests_total", "Requests answered, by resource and status.";
    describe_histogram REQUEST_DURATION = "levee_request_duration_seconds", "Time from a request's head to its reply.";
    describe_counter READS = "levee_reads_total", "Keys and queries read, by what answered.";
    describe_counter QUERY_READS = "levee_query_reads_total", "The reads that were of a list or had a select, by what answered.";
    describe_counter MISSES = "levee_misses_total", "Keys and queries that memory could not answer, by why.";
    describe_counter INVALIDATIONS = "levee_invalidations_total", "Changes that concern a resource, by the table that they were made in.";
    describe_counter CHURN_READS = "levee_churn_reads_total", "Reads of a query that keeps changing, answered within the bound from its last load.";
    describe_counter RATE_LIMITED = "levee_rate_limited_total", "Requests refused by the rate limit.";
    describe_gauge CONNECTIONS = "levee_connections", "Open client connections.";
    describe_gauge STREAMS = "levee_streams", "Open live streams.";
    describe_gauge MAX_STREAMS = "levee_max_streams", "The limit on open live streams.";
    describe_gauge WATCHERS = "levee_watchers", "Distinct reads that streams are watching.";
    describe_gauge BUFFER_BYTES = "levee_buffer_bytes", "Memory that requests and replies in flight take of server.buffer_size.";
    describe_gauge LOCAL_BYTES = "levee_local_bytes", "Memory that the local tier's entries take.";
    describe_gauge LOCAL_ENTRIES = "levee_local_entries", "Entries in the local tier.";
    describe_counter ORIGIN_QUERIES = "levee_origin_queries_total", "Queries sent to Postgres to load rows.";
    describe_counter ORIGIN_ROWS = "levee_origin_rows_total", "Rows loaded from Postgres.";
    describe_histogram ORIGIN_DURATION = "levee_origin_duration_seconds", "Time to load one row or one query. Rows that are loaded together share their time.";
    describe_counter ORIGIN_ERRORS = "levee_origin_errors_total", "Queries to load rows that failed.";
    describe_gauge REPLICA_USED = "levee_replica_used", "1 while loads may go to a replica.";
    describe_counter REPLICA_LOADS = "levee_replica_loads_total", "Keys and queries sent to a replica, by whether it answered or they were passed on to the primary.";
    describe_counter SHED = "levee_shed_total", "Loads refused because too many were waiting.";
    describe_counter REFRESHES = "levee_refreshes_total", "Expired entries reloaded in the background.";
    describe_counter AUDIT_MISMATCHES = "levee_audit_mismatches_total", "Refreshes that found a change the feed never reported.";
    describe_counter REDIS_ERRORS = "levee_redis_errors_total", "Redis calls that failed or timed out.";
    describe_gauge DEGRADED = "levee_degraded", "1 while a dependency (postgres, redis, feed) is failing.";
    describe_gauge BREAKER_OPEN = "levee_resource_breaker_open", "1 while a resource's loads are stopped after errors.";
    describe_gauge VOUCHED = "levee_resource_vouched", "1 while every change to a resource is captured, so it may be cached.";
    describe_gauge FEED_LAG = "levee_feed_lag_seconds", "Time since the older of the last poll and the last check of the catalog.";
    describe_gauge FEED_MAX_LAG = "levee_feed_max_lag_seconds", "The bound: feed.max_lag.";
    describe_gauge FEED_LOG_BYTES = "levee_feed_log_bytes", "Size of the change log, with its indexes.";
    describe_gauge FEED_MAX_LOG_BYTES = "levee_feed_max_log_bytes", "The log's cap: feed.max_log_size.";
    describe_counter FEED_POLLS = "levee_feed_polls_total", "Polls that succeeded.";
    describe_counter FEED_CHANGES = "levee_feed_changes_total", "Changed rows that polls reported.";
    describe_counter FEED_GAPS = "levee_feed_gaps_total", "Times that changes could not be listed, so all entries were dropped.";
    describe_gauge GATE_READY = "levee_gate_ready", "1 while a resource's Bloom gate answers.";
    describe_gauge GATE_BYTES = "levee_gate_bytes", "Memory that a resource's Bloom gate takes.";
    describe_counter WRITES = "levee_writes_total", "Writes, by outcome.";
    describe_counter USER_WRITES = "levee_user_writes_total", "The writes that signed-in users made, by outcome.";
    describe_gauge WRITE_QUEUE = "levee_write_queue_length", "Accepted writes that wait in Redis.";
    describe_counter QUEUE_REFUSALS = "levee_write_queue_refusals_total", "Queued writes that Postgres refused.";
    describe_counter RELOADS = "levee_reloads_total", "Reloads of the configuration, by outcome.";
    describe_gauge RELOAD_FAILED = "levee_reload_failed", "1 while the last reload of the configuration has failed.";
    describe_gauge CONFIG_HASH = "levee_config_hash", "A hash of the settings that decide what clients get.";
    describe_counter LOG_LINES_DROPPED = "levee_log_lines_dropped_total", "Log lines dropped because standard error was not read in time.";
    describe_gauge PROCESS_MEMORY = "process_resident_memory_bytes", "Resident memory.";
    describe_gauge PROCESS_FDS = "process_open_fds", "Open file descriptors.";
    describe_gauge PROCESS_MAX_FDS = "process_max_fds", "The limit on file descriptors.";
    describe_gauge PROCESS_START = "process_start_time_seconds", "When the process started, in Unix time.";
}

const RESOURCE_GAUGES: [&str; 5] = [STREAMS, BREAKER_OPEN, VOUCHED, GATE_READY, GATE_BYTES];

pub(super) const DURATION_BUCKETS: [f64; 12] =
    [0.00005, 0.00025, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];

#[derive(Clone)]
pub struct Exporter(PrometheusHandle);

impl Exporter {
    /// Must come before any handle is made: one made earlier records nothing.
    pub fn install() -> Result<Self, BuildError> {
        let handle = PrometheusBuilder::new().set_buckets(&DURATION_BUCKETS)?.install_recorder()?;
        describe();
        for outcome in ["applied", "failed"] {
            counter!(RELOADS, "outcome" => outcome).increment(0);
        }
        Ok(Self(handle))
    }

    /// The gauges of a resource that a reload has removed would stay at their last values, so only
    /// those of a resource that `is_served` are given.
    pub fn render(&self, is_served: impl Fn(&str) -> bool) -> String {
        counter!(LOG_LINES_DROPPED).absolute(logs::dropped_lines());
        let process = metrics_process::collector::collect();
        for (name, value) in [
            (PROCESS_MEMORY, process.resident_memory_bytes),
            (PROCESS_FDS, process.open_fds),
            (PROCESS_MAX_FDS, process.max_fds),
            (PROCESS_START, process.start_time_seconds),
        ] {
            value.inspect(|value| gauge!(name).set(*value as f64));
        }
        let is_current = |line: &&str| {
            let resource = line.split('"').nth(1).unwrap_or_default();
            !RESOURCE_GAUGES.iter().any(|gauge| line.starts_with(gauge)) || is_served(resource)
        };
        let series: String = self.series().split_inclusive('\n').filter(is_current).collect();
        // Written out, as the library's counters hold whole numbers only.
        format!(
            "{series}# HELP process_cpu_seconds_total User and system CPU time.\n\
             # TYPE process_cpu_seconds_total counter\nprocess_cpu_seconds_total {}\n",
            process.cpu_seconds_total.unwrap_or_default()
        )
    }

    /// All that has been recorded, in Prometheus's format.
    pub(super) fn series(&self) -> String {
        per_thread::pass_on_all();
        self.0.render()
    }

    /// Folds samples into their buckets, or they would pile up between scrapes. It does so often,
    /// as requests wait while it does. Never returns.
    pub async fn upkeep(self) {
        loop {
            tokio::time::sleep(Duration::from_millis(25)).await;
            self.0.run_upkeep();
        }
    }
}
