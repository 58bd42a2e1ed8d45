//! The demo's private servers, with the faults and probes that only the suite, the chaos run and the
//! benchmarks need. None of this is in the `levee` binary.

#![allow(dead_code, reason = "each program that includes this uses a part of it")]

mod postgres;
mod redis;

pub use self::postgres::Postgres;
pub use self::redis::Redis;
