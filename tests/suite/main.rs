//! Black-box tests: the real `levee` binary against real Postgres and Redis, one module per topic.
//!
//! Run them all with `tests/run`, or some with `cargo test --test suite NAME`.

mod harness;

mod access;
mod batches;
mod behind;
mod capture;
mod changes;
mod commands;
mod counters;
mod degraded;
mod demo;
mod deploy;
mod expiry;
mod floods;
mod freshness;
mod lifecycle;
mod manual;
mod monitoring;
mod openapi;
mod postgres_faults;
mod protocol;
mod rate_limit;
mod reads;
mod redis_failover;
mod redis_faults;
mod redis_sharing;
mod relay;
mod schemas;
mod status_page;
mod stored;
mod tour;
mod transport;
mod views;
mod writes;
