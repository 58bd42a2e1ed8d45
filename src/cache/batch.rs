//! One batch of loads: a round trip to Redis that gets or locks, a query for what is left, and a
//! round trip that stores and unlocks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use metrics::counter;

use super::entry::{self, unix_millis};
use super::flight::{Flight, Landing};
use super::loader::Lane;
use super::read::answers;
use super::{Cache, Entry, Failure, OVERSIZE_BUDGET};
use crate::feed::View;
use crate::key::Key;
use crate::postgres::{self, Loaded, Shape};
use crate::redis::{Found, Lock, Namespace, Record, Redis};
use crate::resource::Resource;
use crate::row::Row;
use crate::stamp::{Need, Stamp};
use crate::telemetry::metrics::AUDIT_MISMATCHES;

/// A flight's part in a batch.
pub struct Leg {
    pub flight: Arc<Flight>,
    /// `None` skips the tiers.
    pub need: Option<Need>,
    /// The expired entry that it refreshes.
    pub replaces: Option<Arc<Entry>>,
}

pub struct Batch<'a> {
    cache: &'a Cache,
    lane: &'a Lane,
    resource: &'a Resource,
    /// Read before anything is sent, so its stamp dates whatever Postgres returns.
    view: Arc<View>,
    shared: Option<(&'a Redis, Namespace)>,
    lock: Lock,
    /// How long a lock lasts, and how long another's is waited for.
    patience: Duration,
    legs: Vec<Leg>,
}

/// What a query said of one key.
enum Verdict {
    /// With the time for which Redis keeps it.
    Cacheable(Record, Duration),
    Uncacheable(Option<Row>),
    /// Its row did not fit in the batch.
    Postponed,
    Ambiguous,
}

impl<'a> Batch<'a> {
    pub fn new(cache: &'a Cache, lane: &'a Lane, view: Arc<View>, legs: Vec<Leg>) -> Self {
        let (resource, patience) = (&*lane.resource, cache.stores.config.database.timeout / 2);
        let shared = cache.stores.shared_tier(&view, resource);
        Self { cache, lane, resource, view, shared, lock: Lock::new(patience), patience, legs }
    }

    pub async fn fly(mut self) {
        let legs = std::mem::take(&mut self.legs);
        let Some(shape) = self.view.shape(self.resource.index) else {
            return self.fail(legs, Failure::Schema).await;
        };
        let legs = self.ask_redis(self.ask_local(legs)).await;
        // A value that Postgres cannot render fails its whole query. Halving finds it and spares the rest.
        let mut parts = vec![legs];
        while let Some(mut legs) = parts.pop().filter(|legs| !legs.is_empty()) {
            match self.query(shape, &legs).await {
                Ok(loaded) => self.deliver(legs, loaded).await,
                Err((_, true)) if legs.len() > 1 => parts.extend([legs.split_off(legs.len() / 2), legs]),
                Err((failure, _)) => self.fail(legs, failure).await,
            }
        }
    }

    /// Lands the flights that have too little time left, and those whose entry has arrived since
    /// their read looked.
    fn ask_local(&self, mut legs: Vec<Leg>) -> Vec<Leg> {
        let now = unix_millis();
        legs.retain(|Leg { flight, need, .. }| {
            let arrived = need.and_then(|need| {
                let entry = self.cache.local.recheck(self.resource.index, &flight.key)?;
                (need.accepts(entry.stamp) && !entry.is_expired(now, Duration::ZERO))
                    .then_some(Landing::Local(entry))
            });
            let landing = arrived.or(self
                .lane
                .pace
                .is_too_late(flight.born.elapsed())
                .then_some(Landing::Failed(Failure::Overloaded, None)));
            landing.map(|landing| self.land(flight, landing)).is_none()
        });
        legs
    }

    /// Lands what Redis can answer, defers what another instance is loading, and returns the rest.
    async fn ask_redis(&self, legs: Vec<Leg>) -> Vec<Leg> {
        let now = unix_millis();
        let wanted: Vec<_> = legs.iter().filter_map(|leg| Some((&leg.flight.key, leg.need?))).collect();
        let lock = (!self.cache.is_blocked(self.resource)).then_some(&self.lock);
        let mut found = self.fetch(&wanted, lock).await.into_iter();
        let mut rest = Vec::with_capacity(legs.len());
        for mut leg in legs {
            let Some((need, Found { record, is_taken })) =
                leg.need.and_then(|need| Some((need, found.next()?)))
            else {
                rest.push(leg);
                continue;
            };
            let entry = record.map(|record| Arc::new(Entry::new(record, None)));
            let waited = leg.flight.born.elapsed();
            match entry.filter(|entry| answers(self.resource, need, entry, now)) {
                Some(entry) => {
                    self.lane.pace.learn_size(entry.size());
                    self.keep(&leg.flight, Some(&entry));
                    if is_taken || !entry.is_expired(now, Duration::ZERO) {
                        self.land(&leg.flight, Landing::Redis(entry));
                    } else {
                        // Expired, and this instance was elected to refresh it. Nobody waits for that.
                        leg.flight.land(Landing::Redis(entry.clone()));
                        leg.replaces = Some(entry);
                        rest.push(leg);
                    }
                }
                None if is_taken && waited < self.patience && !leg.flight.overtakes => {
                    self.lane
                        .defer(leg, (waited / 2).clamp(Duration::from_millis(1), Duration::from_millis(50)));
                }
                None => rest.push(leg),
            }
        }
        rest
    }

    /// Empty if Redis is not there to ask.
    async fn fetch(&self, wanted: &[(&Key, Need)], lock: Option<&Lock>) -> Vec<Found> {
        let Some((redis, namespace)) = &self.shared else { return Vec::new() };
        redis.fetch(namespace, wanted, lock, unix_millis()).await.unwrap_or_default()
    }

    /// On failure, also says whether one of the keys or rows is to blame.
    async fn query(&self, shape: &Shape, legs: &[Leg]) -> Result<Loaded, (Failure, bool)> {
        if self.cache.is_blocked(self.resource) {
            return Err((Failure::Postgres, false));
        }
        let keys: Vec<_> = legs.iter().map(|leg| leg.flight.key.as_str()).collect();
        self.lane.queries.increment(1);
        let sent = Instant::now();
        let loaded = self.cache.stores.postgres.load(shape, &keys, self.view.incarnation()).await;
        self.lane.pace.learn_time(keys.len(), sent.elapsed());
        loaded.inspect(|_| self.lane.breaker.succeeded()).map_err(|error| {
            self.lane.errors.increment(1);
            tracing::debug!(resource = self.resource.name, cause = error.to_string(), "a load failed");
            let failure = match &error {
                postgres::Error::Busy => Failure::Overloaded,
                postgres::Error::Silent => Failure::Timeout,
                _ if error.is_timeout() => Failure::Timeout,
                _ => Failure::Postgres,
            };
            if matches!(error, postgres::Error::Sql(_)) && !error.is_about_data() {
                self.lane.breaker.failed(&error);
            }
            (failure, error.is_about_data())
        })
    }

    fn judge(&self, legs: &[Leg], loaded: Loaded) -> Vec<Verdict> {
        let sizes = loaded.rows.iter().filter_map(|(_, row)| Some(row.as_ref()?.body.len()));
        let (count, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
        self.lane.rows.increment(count as u64);
        bytes.checked_div(count).inspect(|mean| self.lane.pace.learn_size(*mean));

        let (policy, now) = (&self.resource.cache, unix_millis());
        let stamp = self.view.stamp(self.resource.index).filter(|_| loaded.is_current);
        let verdict = |row: Option<Row>| match stamp {
            Some(stamp)
                if row.as_ref().is_none_or(|row| row.body.len() as u64 <= policy.max_entry_size.as_u64()) =>
            {
                let (record, life) = entry::record(row, stamp, policy, now);
                Verdict::Cacheable(record, life)
            }
            _ => Verdict::Uncacheable(row),
        };
        // By exact spelling: Postgres's equality may have matched another.
        let mut found = HashMap::with_capacity(loaded.rows.len());
        for (key, row) in loaded.rows {
            let first = row.map_or(Verdict::Postponed, |row| verdict(Some(row)));
            found.entry(key).and_modify(|known| *known = Verdict::Ambiguous).or_insert(first);
        }
        legs.iter().map(|leg| found.remove(&leg.flight.key).unwrap_or_else(|| verdict(None))).collect()
    }

    async fn deliver(&self, legs: Vec<Leg>, loaded: Loaded) {
        let verdicts = self.judge(&legs, loaded);
        let stored = self.shared.as_ref().map(|(redis, namespace)| {
            let stores = legs.iter().zip(&verdicts).map(|(leg, verdict)| match verdict {
                Verdict::Cacheable(record, life) if !self.lane.has_outrun(&leg.flight) => {
                    (&leg.flight.key, Some((record, *life)))
                }
                _ => (&leg.flight.key, None),
            });
            redis.store(namespace, &stores.collect::<Vec<_>>(), &self.lock)
        });
        // The readers do not wait for Redis. Until it has the entries, their locks keep others waiting.
        tokio::join!(biased; OptionFuture::from(stored), self.land_all(legs, verdicts));
    }

    async fn land_all(&self, legs: Vec<Leg>, verdicts: Vec<Verdict>) {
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
                    self.keep(&leg.flight, Some(&entry));
                    self.land(&leg.flight, Landing::Postgres(entry));
                }
                Verdict::Uncacheable(row) => uncached.push((leg.flight, row)),
                Verdict::Postponed => self.lane.defer(leg, Duration::ZERO),
                Verdict::Ambiguous => self.land(&leg.flight, Landing::Failed(Failure::Ambiguous, None)),
            }
        }
        for (flight, row) in uncached {
            self.keep(&flight, None);
            self.land(&flight, self.budget(&flight, row).await);
        }
        self.audit(suspects).await;
    }

    /// A row that no tier will hold waits for its share of memory instead.
    async fn budget(&self, flight: &Flight, row: Option<Row>) -> Landing {
        let bytes = row.as_ref().map_or(0, |row| row.body.len().min(OVERSIZE_BUDGET as usize));
        let deadline = flight.born + self.cache.stores.config.database.timeout;
        let share = self.cache.oversize.clone().acquire_many_owned(bytes as u32);
        match tokio::time::timeout_at(deadline.into(), share).await {
            Ok(share) => {
                let record = Record { stamp: Stamp::default(), expires_at: 0, row };
                Landing::Postgres(Arc::new(Entry::new(record, share.ok())))
            }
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

    /// Unlocks the keys, and gives their reads whatever Redis has to degrade to.
    async fn fail(&self, legs: Vec<Leg>, failure: Failure) {
        if let Some((redis, namespace)) = &self.shared {
            let locked = legs.iter().filter(|leg| leg.need.is_some()).map(|leg| (&leg.flight.key, None));
            redis.store(namespace, &locked.collect::<Vec<_>>(), &self.lock).await;
        }
        let need = |leg: &Leg| self.view.need(self.resource.index, leg.flight.key.hash());
        let wanted: Vec<_> = legs.iter().filter_map(|leg| Some((&leg.flight.key, need(leg)?))).collect();
        let found = self.fetch(&wanted, None).await;
        let mut salvage: HashMap<_, _> =
            wanted.iter().zip(found).filter_map(|((key, _), found)| Some((*key, found.record?))).collect();
        for Leg { flight, .. } in &legs {
            let entry = salvage.remove(&flight.key).map(|record| Arc::new(Entry::new(record, None)));
            self.land(flight, Landing::Failed(failure, entry));
        }
    }

    /// Replaces the local entry, or removes it: what it held is now known to be old.
    fn keep(&self, flight: &Flight, entry: Option<&Arc<Entry>>) {
        match entry {
            _ if self.lane.has_outrun(flight) => {}
            Some(entry) => self.cache.local.insert(self.resource.index, &flight.key, entry.clone()),
            None => self.cache.local.remove(self.resource.index, &flight.key),
        }
    }

    fn land(&self, flight: &Flight, landing: Landing) {
        self.lane.retire(flight);
        flight.land(landing);
    }
}
