//! Levee: an HTTP read-through cache for Postgres rows that is never silently stale.
//!
//! The product is the `levee` binary. This library is its inside, open to the tests and benchmarks,
//! and promises no stable API. Modules depend only on those listed after them.

pub mod cli;

mod server;

mod http;

mod write;

mod cache;

mod feed;

mod postgres;
mod redis;

mod breaker;
pub mod config;
mod etag;
mod key;
#[allow(dead_code)]
mod memory;
mod resource;
mod row;
pub mod sandbox;
mod stamp;
mod telemetry;
mod tls;
