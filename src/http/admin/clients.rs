//! What clients get, given the state of the gateway and of a resource. No I/O.

use serde::Serialize;

use super::health::{Health, PostgresHealth, RedisHealth};
use crate::config::{ResourceConfig, WritePolicy};

/// The kinds of request that are not configured are `None`.
#[derive(Serialize)]
pub struct Clients {
    /// Of what is in the cache.
    cached_reads: ReadEffect,
    other_reads: ReadEffect,
    writes: Option<WriteEffect>,
    queued_writes: Option<WriteEffect>,
    streams: Option<StreamEffect>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum ReadEffect {
    /// Fresh, from the cache.
    Cache,
    /// Fresh, from Postgres.
    Postgres,
    /// With `Levee-Stale`.
    Stale,
    /// A 503, or the `fallback`.
    Unavailable,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum WriteEffect {
    Applied,
    Queued,
    /// Accepted, and applied only when a fault has ended.
    Waiting,
    Unavailable,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum StreamEffect {
    Live,
    Stale,
}

/// What can be wrong with one resource. The default is nothing.
#[derive(Default)]
pub struct Faults {
    /// It does not match its table.
    pub is_refused: bool,
    /// Changes to it may go unseen.
    pub is_uncached: bool,
    /// Its breaker is open.
    pub is_failing: bool,
    /// Its readers get a 503 where others get a marked reply.
    pub is_never_stale: bool,
    pub is_queue_paused: bool,
    pub is_queue_full: bool,
}

impl Clients {
    /// For clients of any of `resources`, if each has these `faults`.
    pub fn of(
        resources: &[&ResourceConfig],
        faults: &Faults,
        health: &Health,
        is_feed_current: bool,
    ) -> Self {
        let can_cache = !faults.is_refused && !faults.is_uncached;
        let is_fresh = can_cache && is_feed_current;
        let degraded =
            if can_cache && !faults.is_never_stale { ReadEffect::Stale } else { ReadEffect::Unavailable };
        let other_reads = match health.postgres {
            _ if faults.is_refused || faults.is_failing => ReadEffect::Unavailable,
            PostgresHealth::Up => ReadEffect::Postgres,
            PostgresHealth::ReadOnly { can_load: true } => degraded,
            PostgresHealth::ReadOnly { can_load: false } | PostgresHealth::Down(_) => ReadEffect::Unavailable,
        };
        let reaches_primary = other_reads == ReadEffect::Postgres;
        let cached_reads = match (is_fresh, reaches_primary) {
            (true, _) => ReadEffect::Cache,
            (false, true) => ReadEffect::Postgres,
            (false, false) => degraded,
        };
        let writes = if reaches_primary { WriteEffect::Applied } else { WriteEffect::Unavailable };
        let queued_writes = match health.redis {
            _ if faults.is_refused || faults.is_queue_full => WriteEffect::Unavailable,
            Some(RedisHealth::Up) if reaches_primary && !faults.is_queue_paused => WriteEffect::Queued,
            Some(RedisHealth::Up) => WriteEffect::Waiting,
            _ => WriteEffect::Unavailable,
        };
        let streams = if is_fresh { StreamEffect::Live } else { StreamEffect::Stale };
        let any = |has: fn(&ResourceConfig) -> bool| resources.iter().any(|resource| has(resource));
        Self {
            cached_reads,
            other_reads,
            writes: any(has_direct_writes).then_some(writes),
            queued_writes: any(|resource| resource.write == WritePolicy::Behind).then_some(queued_writes),
            streams: any(ResourceConfig::is_watchable).then_some(streams),
        }
    }
}

/// Counters and users' writes are never queued.
fn has_direct_writes(resource: &ResourceConfig) -> bool {
    match resource.write {
        WritePolicy::Behind => !resource.counters.is_empty() || !resource.user_methods.is_empty(),
        WritePolicy::Invalidate | WritePolicy::Through => resource.is_written(),
    }
}
