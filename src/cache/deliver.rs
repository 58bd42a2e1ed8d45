//! What a batch does with Postgres's answer: stamps it, fills both tiers, and answers the readers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::counter;

use super::batch::Batch;
use super::entry::{self, unix_millis};
use super::flight::{Flight, Landing};
use super::lane::Leg;
use super::{Entry, Failure, OVERSIZE_BUDGET};
use crate::key::Key;
use crate::postgres::{Loaded, Trust};
use crate::redis::Record;
use crate::row::Row;
use crate::stamp::Stamp;
use crate::telemetry::metrics::AUDIT_MISMATCHES;

/// What a query said of one key.
enum Verdict {
    /// With the time for which Redis keeps it.
    Cacheable(Record, Duration),
    Uncacheable(Record),
    /// Its row did not fit in the batch.
    Postponed,
    Ambiguous,
}

impl Batch<'_> {
    fn judge(&self, legs: &[Leg], loaded: Loaded) -> Vec<Verdict> {
        let sizes = loaded.rows.iter().filter_map(|(_, row)| Some(row.as_ref()?.body.len()));
        let (count, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
        self.lane.rows.increment(count as u64);
        bytes.checked_div(count).inspect(|mean| self.lane.pace.learn_size(*mean));

        let (policy, now) = (&self.resource.cache, unix_millis());
        let is_known_history = loaded.trust != Trust::OtherPrimary && loaded.is_as_inspected;
        let stamp = self.view.stamp(self.resource.index).filter(|_| is_known_history);
        let verdict = |row: Option<Row>| {
            let fits = row.as_ref().is_none_or(|row| policy.fits(row.body.len()));
            let (record, life) = entry::record(row, stamp.unwrap_or_default(), policy, now);
            if fits && stamp.is_some() {
                Verdict::Cacheable(record, life)
            } else {
                Verdict::Uncacheable(record)
            }
        };
        // By exact spelling: Postgres's equality may have matched another.
        let mut found = HashMap::with_capacity(loaded.rows.len());
        for (key, row) in loaded.rows {
            let first = row.map_or(Verdict::Postponed, |row| verdict(Some(row)));
            found.entry(key).and_modify(|known| *known = Verdict::Ambiguous).or_insert(first);
        }
        legs.iter().map(|leg| found.remove(&leg.flight.key).unwrap_or_else(|| verdict(None))).collect()
    }

    pub async fn deliver(&self, legs: Vec<Leg>, loaded: Loaded) {
        let (trust, position, feed) = (loaded.trust, loaded.position, &self.cache.stores.feed);
        if trust == Trust::OtherPrimary {
            feed.doubt_everything();
        }
        let may_be_news = |leg: &&Leg| leg.need.is_none() || leg.replaces.is_some();
        if legs.iter().any(|leg| may_be_news(&leg)) {
            feed.note_reloads(
                self.resource.index,
                legs.iter().filter(may_be_news).map(|leg| leg.flight.key.hash()),
            );
        }
        let verdicts = self.judge(&legs, loaded);
        if let Some((redis, namespace)) = &self.shared {
            let stores = legs.iter().zip(&verdicts).map(|(leg, verdict)| match verdict {
                Verdict::Cacheable(record, life) if self.lane.is_newest(&leg.flight.key, position) => {
                    (&leg.flight.key, Some((record, *life)))
                }
                _ => (&leg.flight.key, None),
            });
            redis.store(namespace, &stores.collect::<Vec<_>>(), &self.lock).await;
        }
        let (mut uncached, mut suspects) = (Vec::new(), Vec::new());
        for (leg, verdict) in legs.into_iter().zip(verdicts) {
            match verdict {
                Verdict::Cacheable(record, _) => {
                    let entry = Arc::new(Entry::new(record, None));
                    if let Some(old) = leg.replaces {
                        self.lane.refreshes.increment(1);
                        suspects.extend(
                            (old.body() != entry.body()).then(|| (leg.flight.key.clone(), old.stamp)),
                        );
                    }
                    self.keep(&leg.flight, Some(&entry), position);
                    self.land(&leg.flight, landing(entry, trust));
                }
                Verdict::Uncacheable(record) => uncached.push((leg.flight, record)),
                Verdict::Postponed => self.lane.defer(leg, Duration::ZERO),
                Verdict::Ambiguous => self.land(&leg.flight, Landing::Failed(Failure::Ambiguous, None)),
            }
        }
        for (flight, record) in uncached {
            self.keep(&flight, None, position);
            self.land(&flight, self.budget(&flight, record, trust).await);
        }
        self.audit(suspects).await;
    }

    /// A row that no tier will hold waits for its share of memory instead.
    async fn budget(&self, flight: &Flight, record: Record, trust: Trust) -> Landing {
        let bytes = record.row.as_ref().map_or(0, |row| row.body.len().min(OVERSIZE_BUDGET as usize));
        let deadline = flight.born + self.cache.stores.config.database.timeout;
        let share = self.cache.oversize.clone().acquire_many_owned(bytes as u32);
        match tokio::time::timeout_at(deadline.into(), share).await {
            Ok(share) => landing(Arc::new(Entry::new(record, share.ok())), trust),
            Err(_) => Landing::Failed(Failure::Overloaded, None),
        }
    }

    /// A refresh found another body. If the next poll still accepts the old one, the feed missed a change.
    async fn audit(&self, suspects: Vec<(Key, Stamp)>) {
        let feed = &self.cache.stores.feed;
        if suspects.is_empty() || !self.resource.capture || !feed.catch_up(Instant::now()).await {
            return;
        }
        for (key, stamp) in suspects {
            if feed.view().need(self.resource.index, key.hash()).is_some_and(|need| need.accepts(stamp)) {
                counter!(AUDIT_MISMATCHES).increment(1);
                tracing::error!(resource = self.resource.name, "a row changed without the feed reporting it");
            }
        }
    }
}

/// What a read-only server gave is served like an entry that could not be checked.
fn landing(entry: Arc<Entry>, trust: Trust) -> Landing {
    match trust {
        Trust::Current | Trust::OtherPrimary => Landing::Postgres(entry),
        Trust::ReadOnly => Landing::Failed(Failure::Postgres, Some(entry)),
    }
}
