//! What a batch does with Postgres's answer: it stamps the rows, fills both tiers, and answers the readers.

use std::sync::Arc;
use std::time::Duration;

use metrics::counter;

use super::batch::Batch;
use super::{Load, LoadResult};
use crate::analysis::Watched;
use crate::cache::churn::OwnLoad;
use crate::cache::judge::Judge;
use crate::cache::{Entry, Failure, SharedTier, Subject};
use crate::config::CachePolicy;
use crate::limits::MOST_TAGS;
use crate::model::{Moment, Position, Stamp, Tag};
use crate::postgres::Trust;
use crate::redis::Record;
use crate::telemetry::metrics::AUDIT_MISMATCHES;

/// What Postgres said of one subject.
pub enum Finding {
    /// With the time for which Redis keeps it.
    Cacheable(Record, Duration),
    /// It is too large, or changes to it may go unseen.
    Uncacheable(Record),
    /// Its row did not fit in the batch.
    Postponed,
    /// Several rows have it.
    Ambiguous,
}

impl Finding {
    /// `life` is the time for which Redis would keep it.
    pub fn new(record: Record, life: Duration, stamp: Option<Stamp>, policy: &CachePolicy) -> Self {
        let fits = record.row.as_ref().is_none_or(|row| policy.fits(row.body.len()));
        if fits && stamp.is_some() { Self::Cacheable(record, life) } else { Self::Uncacheable(record) }
    }
}

/// The stamp for what Postgres has said of `subject`. `None` if that may not be cached.
pub fn stamp(batch: &Batch<'_>, subject: &Subject, trust: Trust, is_as_inspected: bool) -> Option<Stamp> {
    let is_proof = trust == Trust::Current || trust == Trust::ReadOnly && !batch.is_unwatched(subject);
    let is_known_history = is_proof && is_as_inspected;
    batch.state.stamp(subject.resources(batch.resource)).filter(|_| is_known_history)
}

/// The tags and the end of an entry that has its `own` tags, and whatever the lookups have `watched`.
pub fn ending(mut own: Vec<Tag>, watched: Option<Watched>) -> (Box<[Tag]>, Moment) {
    let Some(watched) = watched else { return (own.into(), Moment::NEVER) };
    let ends_at = watched.ends_at;
    own.extend(watched.tags(MOST_TAGS.saturating_sub(own.len())));
    (own.into(), ends_at)
}

/// There is one finding for each load. Only a query and an unwatched row have an `own_load`.
pub async fn populate(
    batch: &Batch<'_>,
    loads: Vec<Load>,
    findings: Vec<Finding>,
    trust: Trust,
    position: Position,
    own_load: impl Fn() -> Option<OwnLoad>,
) {
    let loader = batch.loader;
    tell_feed(batch, &loads, trust);
    store_in_redis(batch, &loads, &findings, position).await;

    let mut changed = Vec::new();
    for (load, finding) in loads.into_iter().zip(findings) {
        match finding {
            Finding::Cacheable(record, _) => {
                let entry = Arc::new(Entry::loaded(record, own_load()));
                if let Some(old) = &load.refreshes {
                    loader.meters.refreshes.increment(1);
                    if old.etag != entry.etag {
                        changed.push((load.subject.clone(), old.clone()));
                    }
                }
                loader.store_locally(&load, Some(&entry), position);
                loader.finish(load, result(entry, trust));
            }
            Finding::Uncacheable(record) => {
                loader.store_locally(&load, None, position);
                loader.finish(load, result(Arc::new(Entry::new(record)), trust));
            }
            Finding::Postponed => loader.defer(load, Duration::ZERO),
            Finding::Ambiguous => loader.finish(load, LoadResult::failed(Failure::Ambiguous)),
        }
    }
    audit(batch, changed).await;
}

/// A query can show what no poll has reported. From then on nothing older may be served, even marked.
pub fn tell_feed(batch: &Batch<'_>, loads: &[Load], trust: Trust) {
    let feed = &batch.loader.cache.feed;
    if trust == Trust::OtherPrimary {
        feed.doubt_everything();
    }
    let past_redis = loads.iter().filter(|load| load.skips_tiers || load.refreshes.is_some());
    let keys: Vec<_> = past_redis.map(Load::key).collect();
    if !keys.is_empty() {
        feed.note_reloads(batch.resource, &keys);
    }
}

/// One round trip stores the entries and unlocks all the keys.
async fn store_in_redis<'a>(
    batch: &Batch<'_>,
    loads: &'a [Load],
    findings: &'a [Finding],
    position: Position,
) {
    let Some(SharedTier { redis, namespace }) = &batch.shared else { return };
    let stays_here = |Load { subject, is_churning, .. }: &Load| {
        *is_churning || !subject.policy(batch.resource).redis || batch.is_unwatched(subject)
    };
    if loads.iter().any(stays_here) {
        return batch.unlock(loads).await;
    }
    let stores: Vec<_> = {
        let mut queue = batch.loader.queue.lock();
        let store = |(load, finding): (&'a Load, &'a Finding)| match finding {
            &Finding::Cacheable(ref record, life) if queue.is_newest(load, position) => {
                (load.key(), Some((record, life)))
            }
            _ => (load.key(), None),
        };
        loads.iter().zip(findings).map(store).collect()
    };
    redis.store(namespace, &stores, batch.lock.as_ref()).await;
}

/// A refresh found another body for these subjects. If the next poll still accepts the old entry, the
/// feed has missed a change.
async fn audit(batch: &Batch<'_>, changed: Vec<(Subject, Arc<Entry>)>) {
    let feed = &batch.loader.cache.feed;
    // The subjects of one batch are made from the same resources.
    let Some((first, _)) = changed.first() else { return };
    // Rows without a key may come in another order each time.
    if !first.freshness(batch.resource).polls_show_all()
        || batch.resource.key.is_empty()
        || !feed.catch_up(first.resources(batch.resource)).await
    {
        return;
    }
    for (subject, old) in changed {
        if (Judge { state: &feed.state(), ..batch.judge(&subject) }).is_unchanged(&old) {
            counter!(AUDIT_MISMATCHES).increment(1);
            tracing::error!(resource = batch.resource.name, "a row changed without the feed reporting it");
        }
    }
}

/// What a read-only server gave is served like any entry that could not be checked.
fn result(entry: Arc<Entry>, trust: Trust) -> LoadResult {
    match trust {
        Trust::Current | Trust::OtherPrimary => LoadResult::Postgres(entry),
        Trust::ReadOnly => LoadResult::Failed { failure: Failure::ReadOnly, unchecked: Some(entry) },
    }
}
