//! Levee: an HTTP read-through cache for Postgres rows that is never silently stale.
//!
//! The product is the `levee` binary. This library is its inside, open to the tests and benchmarks,
//! and promises no stable API. Modules depend only on those listed after them.

pub mod cli;

mod server;
pub use self::server::Server;

mod http;

mod registry;

mod live;

mod membership;
mod write;

mod cache;

mod feed;

mod postgres;
mod redis;

mod query;

mod analysis;

mod breaker;
pub mod sandbox;
mod tasks;
mod telemetry;
mod tls;

pub mod config;

mod admission;

mod model;

mod limits;
