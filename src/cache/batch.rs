//! One batch of loads: a round trip to Redis that gets or locks, and a query for what is left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::entry::unix_millis;
use super::flight::{Flight, Landing};
use super::lane::{Lane, Leg};
use super::{Cache, Entry, Failure};
use crate::feed::View;
use crate::key::Key;
use crate::postgres::{self, Loaded, Shape};
use crate::redis::{Found, Lock, Namespace, Redis};
use crate::resource::Resource;
use crate::stamp::{Need, Position};

pub struct Batch<'a> {
    pub cache: &'a Cache,
    pub lane: &'a Lane,
    pub resource: &'a Resource,
    /// Read before anything is sent, so its stamp dates whatever Postgres returns.
    pub view: Arc<View>,
    pub shared: Option<(&'a Redis, Namespace)>,
    pub lock: Lock,
    /// How long a lock lasts, and how long another's is waited for.
    patience: Duration,
    legs: Vec<Leg>,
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
            if legs.len() > shape.locking.most_keys() {
                parts.push(legs.split_off(shape.locking.most_keys()));
            }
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
            let is_too_late = self.lane.pace.is_too_late(flight.born.elapsed());
            let landing = arrived.or(is_too_late.then_some(Landing::Failed(Failure::Overloaded, None)));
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
            match entry.filter(|entry| entry.answers(self.resource, need, now)) {
                Some(entry) => {
                    self.lane.pace.learn_size(entry.size());
                    self.keep(&leg.flight, Some(&entry), entry.stamp.position);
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
                    let pause = (waited / 2).clamp(Duration::from_millis(1), Duration::from_millis(50));
                    self.lane.defer(leg, pause);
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

    /// Unlocks the keys, and gives their reads whatever Redis has to degrade to.
    async fn fail(&self, legs: Vec<Leg>, failure: Failure) {
        if let Some((redis, namespace)) = &self.shared {
            let locked = legs.iter().filter(|leg| leg.need.is_some()).map(|leg| (&leg.flight.key, None));
            redis.store(namespace, &locked.collect::<Vec<_>>(), &self.lock).await;
        }
        // Redis may still have a row that this instance has since seen replaced.
        let view = self.cache.stores.feed.kept_view();
        let need = |leg: &Leg| {
            let key = leg.flight.key.hash();
            view.need(self.resource.index, key).filter(|_| !view.was_reloaded(self.resource.index, key))
        };
        let wanted: Vec<_> = legs.iter().filter_map(|leg| Some((&leg.flight.key, need(leg)?))).collect();
        let found = self.fetch(&wanted, None).await;
        let mut salvage: HashMap<_, _> =
            wanted.iter().zip(found).filter_map(|((key, _), found)| Some((*key, found.record?))).collect();
        for Leg { flight, .. } in &legs {
            let entry = salvage.remove(&flight.key).map(|record| Arc::new(Entry::new(record, None)));
            self.land(flight, Landing::Failed(failure, entry));
        }
    }

    /// Replaces the local entry, or removes it, unless another load has seen the row after `position`.
    pub fn keep(&self, flight: &Flight, entry: Option<&Arc<Entry>>, position: Position) {
        let _storing = self.lane.storing.lock();
        match entry {
            _ if !self.lane.is_newest(&flight.key, position) => {}
            Some(entry) => self.cache.local.insert(self.resource.index, &flight.key, entry.clone()),
            None => self.cache.local.remove(self.resource.index, &flight.key),
        }
    }

    pub fn land(&self, flight: &Flight, landing: Landing) {
        self.lane.retire(flight);
        flight.land(landing);
    }
}
