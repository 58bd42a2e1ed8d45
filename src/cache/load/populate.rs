//! What a batch does with Postgres's answer: it stamps the rows, fills both tiers, and answers the readers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::counter;

use super::batch::Batch;
use super::{Load, LoadResult};
use crate::cache::entry::{self, unix_millis};
use crate::cache::{Entry, Failure, SharedTier};
use crate::model::{Key, MAX_TEXT_KEY, Position, Row, Tag};
use crate::postgres::{FoundRow, Loaded, Tagging, Trust};
use crate::redis::Record;
use crate::telemetry::metrics::AUDIT_MISMATCHES;

/// What a query said of one key.
enum Verdict {
    /// With the time for which Redis keeps it.
    Cacheable(Record, Duration),
    /// It is too large, or changes to it may go unseen.
    Uncacheable(Record),
    /// Its row did not fit in the batch.
    Postponed,
    /// Several rows have it.
    Ambiguous,
}

impl Batch<'_> {
    pub async fn populate(&self, loads: Vec<Load>, loaded: Loaded) {
        let (loader, trust, position) = (self.loader, loaded.trust, loaded.position);
        self.tell_feed(&loads, trust);
        let verdicts = self.judge(&loads, loaded);
        self.store_in_redis(&loads, &verdicts, position).await;

        let mut changed = Vec::new();
        for (load, verdict) in loads.into_iter().zip(verdicts) {
            match verdict {
                Verdict::Cacheable(record, _) => {
                    let entry = Arc::new(Entry::new(record));
                    if let Some(old) = &load.refreshes {
                        loader.meters.refreshes.increment(1);
                        if old.body() != entry.body() {
                            changed.push((load.key.clone(), old.clone()));
                        }
                    }
                    loader.store_locally(&load, Some(&entry), position);
                    loader.finish(load, result(entry, trust));
                }
                Verdict::Uncacheable(record) => {
                    loader.store_locally(&load, None, position);
                    loader.finish(load, result(Arc::new(Entry::new(record)), trust));
                }
                Verdict::Postponed => loader.defer(load, Duration::ZERO),
                Verdict::Ambiguous => loader.finish(load, LoadResult::failed(Failure::Ambiguous)),
            }
        }
        self.audit(changed).await;
    }

    /// A query can show what no poll has reported. From then on nothing older may be served, even marked.
    fn tell_feed(&self, loads: &[Load], trust: Trust) {
        let feed = &self.loader.cache.feed;
        if trust == Trust::OtherPrimary {
            feed.doubt_everything();
        }
        let past_redis = loads.iter().filter(|load| load.skips_tiers || load.refreshes.is_some());
        let keys: Vec<_> = past_redis.map(|load| &load.key).collect();
        if !keys.is_empty() {
            feed.note_reloads(self.resource.id, &keys);
        }
    }

    /// One verdict for each load, in order.
    fn judge(&self, loads: &[Load], loaded: Loaded) -> Vec<Verdict> {
        let rows = loaded.rows.iter().filter_map(|found| found.row.as_ref());
        let (count, bytes) = (rows.clone().count(), rows.map(|row| row.body.len()).sum::<usize>());
        self.loader.meters.rows.increment(count as u64);
        if let Some(mean) = bytes.checked_div(count) {
            self.loader.queue.lock().pace.learn_size(mean);
        }

        let (policy, now) = (&self.resource.cache, unix_millis());
        let is_known_history = loaded.trust != Trust::OtherPrimary && loaded.is_as_inspected;
        let stamp = if is_known_history { self.state.stamp(self.resource.id) } else { None };
        let verdict = |row: Option<Row>, stored_key: Option<Key>| {
            let fits = row.as_ref().is_none_or(|row| policy.fits(row.body.len()));
            let (record, life) =
                entry::record(row, self.tags(stored_key), stamp.unwrap_or_default(), policy, now);
            if fits && stamp.is_some() {
                Verdict::Cacheable(record, life)
            } else {
                Verdict::Uncacheable(record)
            }
        };
        // By exact spelling: Postgres's equality may have matched another.
        let mut found = HashMap::with_capacity(loaded.rows.len());
        for FoundRow { key, stored_key, row } in loaded.rows {
            let first = if row.is_some() { verdict(row, stored_key) } else { Verdict::Postponed };
            found.entry(key).and_modify(|known| *known = Verdict::Ambiguous).or_insert(first);
        }
        // Two loads of one key can be in a batch, if one of them was deferred.
        let mut verdicts = Vec::with_capacity(loads.len());
        for load in loads {
            verdicts.push(match found.get_mut(&load.key) {
                Some(known) => std::mem::replace(known, Verdict::Postponed),
                None => verdict(None, None),
            });
        }
        verdicts
    }

    /// The tags of an entry, where they are not just its key.
    fn tags(&self, stored_key: Option<Key>) -> Box<[Tag]> {
        match self.state.plan(self.resource.id).map(|plan| plan.tagging) {
            Some(Tagging::ByKey) | None => Box::default(),
            // The trigger logs no more of a text than a request can hold.
            Some(Tagging::ByResult) => match stored_key.filter(|key| key.as_str().len() <= MAX_TEXT_KEY) {
                Some(key) => [Tag::of_key(&key)].into(),
                None => [Tag::any_row()].into(),
            },
        }
    }

    /// One round trip stores the entries and unlocks all the keys.
    async fn store_in_redis(&self, loads: &[Load], verdicts: &[Verdict], position: Position) {
        let Some(SharedTier { redis, namespace }) = &self.shared else { return };
        let stores: Vec<_> = {
            let mut queue = self.loader.queue.lock();
            let store = |(load, verdict)| match verdict {
                &Verdict::Cacheable(ref record, life) if queue.is_newest(load, position) => {
                    (&load.key, Some((record, life)))
                }
                _ => (&load.key, None),
            };
            loads.iter().zip(verdicts).map(store).collect()
        };
        redis.store(namespace, &stores, &self.lock).await;
    }

    /// A refresh found another body for these keys. If the next poll still accepts the old entry, the
    /// feed has missed a change.
    async fn audit(&self, changed: Vec<(Key, Arc<Entry>)>) {
        let feed = &self.loader.cache.feed;
        if changed.is_empty()
            || !self.resource.freshness.polls_show_all()
            || !feed.catch_up(&[self.resource.id]).await
        {
            return;
        }
        for (key, old) in changed {
            if old.is_current(&feed.state(), self.resource, &key) {
                counter!(AUDIT_MISMATCHES).increment(1);
                tracing::error!(resource = self.resource.name, "a row changed without the feed reporting it");
            }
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
