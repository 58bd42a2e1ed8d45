//! Levee: an HTTP read-through cache for Postgres rows that is never silently stale.

pub mod sandbox;
