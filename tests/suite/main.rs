//! Black-box tests: the real `levee` binary against real Postgres and Redis, one module per topic.
//!
//! Run them all with `tests/run`, or some with `cargo test --test suite NAME`.

mod harness;

mod access;
mod addresses;
mod backups;
mod batches;
mod behind;
mod capture;
mod changes;
mod claims;
mod commands;
mod counters;
mod degraded;
mod demo;
mod deploy;
mod expiry;
mod floods;
mod freshness;
mod host;
mod http2;
mod lifecycle;
mod listener;
mod logging;
mod manual;
mod monitoring;
mod openapi;
mod partitions;
mod poolers;
mod postgres_faults;
mod preconditions;
mod protocol;
mod queue_recovery;
mod rate_limit;
mod reads;
mod redis_failover;
mod redis_faults;
mod redis_limits;
mod redis_sharing;
mod relay;
mod reload;
mod replication;
mod round_trip;
mod schemas;
mod servers;
mod status_page;
mod stored;
mod switchover;
mod tour;
mod transport;
mod triggers;
mod upgrade;
mod values;
mod views;
mod writes;
