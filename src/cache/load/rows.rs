//! The origin of rows: one statement loads all the keys of a batch.

use std::collections::HashMap;
use std::time::Instant;

use super::Load;
use super::batch::{Batch, failure_of};
use super::populate::{Finding, ending, populate, stamp};
use super::replica::ChosenReplica;
use crate::analysis::Watched;
use crate::cache::Failure;
use crate::cache::churn::OwnLoad;
use crate::cache::entry::{self, unix_millis};
use crate::limits::LONGEST_TEXT_KEY;
use crate::model::{Key, Row, Tag};
use crate::postgres::{self, Followed, FoundRow, Loaded, Reads, Shape, Tagging, Trust};

enum RowsError {
    /// Postgres could not render one of the rows, which fails its whole query.
    OneRow,
    /// The partition of one of the rows is locked.
    Locked,
    All(Failure),
}

pub async fn load(batch: &Batch<'_>, shape: &Shape, loads: Vec<Load>) {
    let most_keys = shape.locking.most_keys();
    let mut parts = vec![loads];
    while let Some(mut loads) = parts.pop() {
        if loads.len() > most_keys {
            parts.push(loads.split_off(most_keys));
        }
        let mut loads = try_replica(batch, shape, loads).await;
        if loads.is_empty() {
            continue;
        }
        let sent_at = Instant::now();
        match send(batch, shape, &loads).await {
            Ok(loaded) => populate_rows(batch, shape, loads, loaded, sent_at).await,
            // Halving finds that row, and spares the others.
            Err(RowsError::OneRow | RowsError::Locked) if loads.len() > 1 => {
                parts.push(loads.split_off(loads.len() / 2));
                parts.push(loads);
            }
            Err(RowsError::OneRow) => batch.fail(loads, Failure::Postgres).await,
            Err(RowsError::Locked) => try_later(batch, loads).await,
            Err(RowsError::All(failure)) => batch.fail(loads, failure).await,
        }
    }
}

/// Finishes the loads that a replica can answer, and gives back the others.
async fn try_replica(batch: &Batch<'_>, shape: &Shape, loads: Vec<Load>) -> Vec<Load> {
    let Some(replica) = loads.first().and_then(|load| ChosenReplica::for_subject(batch, &load.subject))
    else {
        return loads;
    };
    let (asked, mut left): (Vec<_>, Vec<_>) = loads.into_iter().partition(|load| replica.may_answer(load));
    if asked.is_empty() {
        return left;
    }
    let (reads, followed, sent_at) = (&replica.watch.replica.reads, replica.followed(), Instant::now());
    batch.loader.meters.queries.increment(1);
    let found = replica.unless_lost(async {
        let keys: Vec<_> = asked.iter().map(|load| load.key().as_str()).collect();
        let loaded = reads.load(shape, &keys, followed.incarnation).await.ok()?;
        let watched = watch(reads, shape, &asked, followed).await.ok()?;
        (loaded.trust == Trust::Current && loaded.is_as_inspected)
            .then(|| findings(batch, &asked, loaded, &watched))
    });
    let mut found = found.await.unwrap_or_default().into_iter();
    let (count, mut answered, mut findings) = (asked.len(), Vec::new(), Vec::new());
    note_time(batch, &asked, sent_at);
    for load in asked {
        let is_current = |finding: &Finding| match finding {
            Finding::Cacheable(record, _) | Finding::Uncacheable(record) if record.tags.is_empty() => {
                replica.is_current(&load.subject, &[batch.resource.tags.key(load.key())])
            }
            Finding::Cacheable(record, _) | Finding::Uncacheable(record) => {
                replica.is_current(&load.subject, &record.tags)
            }
            Finding::Postponed | Finding::Ambiguous => false,
        };
        match found.next().filter(is_current) {
            Some(finding) => {
                answered.push(load);
                findings.push(finding);
            }
            None => left.push(load),
        }
    }
    replica.watch.count(answered.len(), count - answered.len());
    populate(batch, answered, findings, Trust::Current, batch.state.position(), || None).await;
    left
}

/// What the lookups find for each key, if its rows have any.
async fn watch(
    reads: &Reads,
    shape: &Shape,
    loads: &[Load],
    followed: Followed<'_>,
) -> Result<HashMap<Key, Watched>, postgres::Error> {
    if shape.dependencies.by_key.is_only_by_key() {
        return Ok(HashMap::new());
    }
    let keys: Vec<_> = loads.iter().map(Load::key).collect();
    let found = reads.watch(shape, &keys, followed).await?;
    Ok(keys.into_iter().cloned().zip(found).collect())
}

/// For a statement that was sent for these `loads`, of which there is at least one.
fn note_time(batch: &Batch<'_>, loads: &[Load], sent_at: Instant) {
    batch.loader.queue.lock().pace.learn_time(loads.len(), sent_at.elapsed());
    batch.loader.cache.shapes.note_time(batch.resource, &loads[0].subject, sent_at.elapsed());
}

async fn populate_rows(batch: &Batch<'_>, shape: &Shape, loads: Vec<Load>, loaded: Loaded, sent_at: Instant) {
    let (cache, is_unwatched) = (&batch.loader.cache, batch.is_unwatched(&loads[0].subject));
    let watched = if is_unwatched {
        Ok(HashMap::new())
    } else {
        watch(&cache.postgres, shape, &loads, batch.followed()).await
    };
    let watched = match watched {
        Ok(watched) => watched,
        Err(error) => return batch.fail(loads, failure_of(&error)).await,
    };
    let (trust, position) = (loaded.trust, loaded.position);
    let findings = findings(batch, &loads, loaded, &watched);
    let own_load = || is_unwatched.then(|| OwnLoad::unwatched(sent_at, false, cache.feed.max_lag()));
    populate(batch, loads, findings, trust, position, own_load).await;
}

/// These wait for a lock in the queue, where they take no connection from the keys of other partitions.
async fn try_later(batch: &Batch<'_>, loads: Vec<Load>) {
    let waited = loads.iter().map(|load| load.asked_at.elapsed()).max().unwrap_or_default();
    if waited > batch.patience {
        return batch.fail(loads, Failure::Timeout).await;
    }
    batch.unlock(&loads).await;
    loads.into_iter().for_each(|load| batch.loader.defer(load, waited.min(batch.patience / 4)));
}

async fn send(batch: &Batch<'_>, shape: &Shape, loads: &[Load]) -> Result<Loaded, RowsError> {
    let loader = batch.loader;
    if loader.is_blocked() {
        return Err(RowsError::All(Failure::Postgres));
    }
    let keys: Vec<_> = loads.iter().map(|load| load.key().as_str()).collect();
    loader.meters.queries.increment(1);
    let sent = Instant::now();
    let loaded = loader.cache.postgres.load(shape, &keys, batch.state.incarnation()).await;
    note_time(batch, loads, sent);
    let error = match loaded {
        Ok(loaded) => {
            loader.breaker.succeeded();
            loader.meters.duration.record_many(sent.elapsed().as_secs_f64() / keys.len() as f64, keys.len());
            return Ok(loaded);
        }
        Err(error) => error,
    };
    loader.meters.errors.increment(1);
    tracing::debug!(resource = batch.resource.name, cause = error.to_string(), "a load failed");
    if error.is_about_data() {
        return Err(RowsError::OneRow);
    }
    if error.is_lock_timeout() && shape.locking.is_by_key() {
        return Err(RowsError::Locked);
    }
    if let postgres::Error::Sql(_) = error {
        loader.cache.feed.check_soon(batch.resource.id);
        loader.breaker.failed(&error);
    }
    Err(RowsError::All(failure_of(&error)))
}

/// One finding for each load, in order.
fn findings(
    batch: &Batch<'_>,
    loads: &[Load],
    loaded: Loaded,
    watched: &HashMap<Key, Watched>,
) -> Vec<Finding> {
    let rows = loaded.rows.iter().filter_map(|found| found.row.as_ref());
    let (count, bytes) = (rows.clone().count(), rows.map(|row| row.body.len()).sum::<usize>());
    batch.loader.meters.rows.increment(count as u64);
    if let Some(mean) = bytes.checked_div(count) {
        batch.loader.queue.lock().pace.learn_size(mean);
    }

    let (policy, now) = (&batch.resource.cache, unix_millis());
    let stamped =
        loads.first().and_then(|load| stamp(batch, &load.subject, loaded.trust, loaded.is_as_inspected));
    let finding = |key: &Key, row: Option<Row>, stored_key: Option<Key>| {
        let ending = ending(own_tags(batch, key, stored_key), watched.get(key).cloned());
        let (record, life) = entry::record(key, row, ending, stamped.unwrap_or_default(), policy, now);
        Finding::new(record, life, stamped, policy)
    };
    // By exact spelling: Postgres's equality may have matched another.
    let mut found = HashMap::with_capacity(loaded.rows.len());
    for FoundRow { key, stored_key, row } in loaded.rows {
        let first = if row.is_some() { finding(&key, row, stored_key) } else { Finding::Postponed };
        found.entry(key).and_modify(|known| *known = Finding::Ambiguous).or_insert(first);
    }
    // Two loads of one key can be in a batch, if one of them was deferred.
    let mut findings = Vec::with_capacity(loads.len());
    for load in loads {
        findings.push(match found.get_mut(load.key()) {
            Some(known) => std::mem::replace(known, Finding::Postponed),
            None => finding(load.key(), None, None),
        });
    }
    findings
}

/// The tags that an entry has without any lookup. There are none where its key is all.
fn own_tags(batch: &Batch<'_>, key: &Key, stored_key: Option<Key>) -> Vec<Tag> {
    let tags = batch.resource.tags;
    let Some(plan) = batch.state.plan(batch.resource.id).filter(|plan| plan.tagging == Tagging::ByResult)
    else {
        return Vec::new();
    };
    let is_case_blind = plan.shape.as_ref().is_some_and(|shape| shape.table.is_case_blind);
    vec![match stored_key {
        _ if plan.is_unwatched() => tags.purges().only_tag(),
        _ if !is_case_blind => tags.key(key),
        // The trigger logs no more of a text than a request can hold.
        Some(stored) if stored.as_str().len() <= LONGEST_TEXT_KEY => tags.key(&stored),
        Some(_) | None => tags.any_row(),
    }]
}
