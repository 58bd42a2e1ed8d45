//! One batch of loads: the local tier once more, then Redis, then Postgres for what is left.
//! [`super::query`] sends the queries, and [`super::populate`] takes Postgres's answers from there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Load, LoadResult, Loader};
use crate::admission::BUDGET;
use crate::cache::entry::unix_millis;
use crate::cache::{Entry, Failure, SharedTier, Subject};
use crate::config::ResourceConfig;
use crate::feed::FeedState;
use crate::model::{Key, Need};
use crate::postgres::{self, Loaded, Shape};
use crate::redis::{Found, Lock};

pub struct Batch<'a> {
    pub loader: &'a Arc<Loader>,
    pub resource: &'a ResourceConfig,
    /// Read before anything is sent, so its stamp dates whatever Postgres returns.
    pub state: Arc<FeedState>,
    pub shared: Option<SharedTier<'a>>,
    /// `None` if it locks no keys in Redis.
    pub lock: Option<Lock>,
    /// How long a lock in Redis lasts, and how long another's is waited for.
    pub patience: Duration,
}

enum QueryError {
    /// Postgres could not render one of the rows, which fails its whole query.
    OneRow,
    All(Failure),
}

impl<'a> Batch<'a> {
    pub fn new(loader: &'a Arc<Loader>, state: Arc<FeedState>) -> Self {
        let (resource, patience) = (&*loader.resource, loader.cache.timeout / 2);
        let shared = SharedTier::of(loader.cache.redis.as_deref(), &state, resource);
        Self { loader, resource, state, shared, lock: None, patience }
    }

    pub async fn run(mut self, loads: Vec<Load>) {
        let Some(shape) = self.state.shape(self.resource.id) else {
            return self.fail(loads, Failure::Schema).await;
        };
        if !self.has_memory().await {
            return loads
                .into_iter()
                .for_each(|load| self.loader.finish(load, LoadResult::failed(Failure::Memory)));
        }
        let (tiered, mut direct) = self.try_local(loads);
        let is_worth_locking = self.loader.queue.lock().pace.is_worth_locking(tiered.len());
        self.lock = (is_worth_locking && !self.loader.is_blocked()).then(|| Lock::new(self.patience));
        direct.extend(self.try_redis(tiered).await);
        if self.loader.turns.is_some() {
            direct.into_iter().for_each(|load| self.spawn_query(load));
        } else {
            self.try_postgres(shape, direct).await;
        }
    }

    /// The task ends by itself, as each of its steps has a timeout.
    fn spawn_query(&self, load: Load) {
        let (loader, state, lock) = (self.loader.clone(), self.state.clone(), self.lock.clone());
        tokio::spawn(async move {
            if let (Subject::Query(query), Some(turns)) = (load.subject.clone(), &loader.turns) {
                Batch { lock, ..Batch::new(&loader, state) }.load_query(load, &query, turns).await;
            }
        });
    }

    /// Rows that clients are slow to take can use up the budget.
    pub async fn has_memory(&self) -> bool {
        if BUDGET.has_room() {
            return true;
        }
        self.loader.cache.local.tidy();
        BUDGET.wait_for_room(self.loader.cache.timeout / 8).await
    }

    /// Finishes the loads whose entry has arrived since their read looked, and those with too little
    /// time left. Of the others it returns those that Redis may answer, and those that it may not.
    fn try_local(&self, loads: Vec<Load>) -> (Vec<(Load, Need)>, Vec<Load>) {
        let (id, now, max_lag) = (self.resource.id, unix_millis(), self.loader.cache.feed.max_lag());
        let longest_wait = self.loader.cache.timeout * 3 / 4;
        let (mut tiered, mut direct) = (Vec::with_capacity(loads.len()), Vec::new());
        for mut load in loads {
            let (state, resource, subject) = (&self.state, self.resource, &load.subject);
            let local = if load.skips_tiers { None } else { self.loader.cache.local.recheck(id, load.key()) };
            load.is_churning =
                local.as_ref().is_some_and(|entry| entry.is_churning(state, resource, subject, max_lag));
            // The entry in Redis most likely has the same tags.
            let need = match &local {
                _ if load.skips_tiers || load.is_churning || !subject.policy(resource).redis => None,
                Some(entry) => entry.need(state, resource, subject),
                None => subject.least_need(state, resource),
            };
            if let Some(entry) = local
                && entry.is_current(state, resource, subject)
                && !entry.is_expired(now, Duration::ZERO)
            {
                self.loader.finish(load, LoadResult::Local(entry));
            } else if load.asked_at.elapsed() > longest_wait {
                self.loader.finish(load, LoadResult::failed(Failure::Overloaded));
            } else if let Some(need) = need {
                tiered.push((load, need));
            } else {
                load.skips_tiers = true;
                direct.push(load);
            }
        }
        (tiered, direct)
    }

    /// One round trip gets each entry, or locks its key. This finishes what Redis can answer, defers
    /// what another instance is loading, and returns the rest.
    async fn try_redis(&self, loads: Vec<(Load, Need)>) -> Vec<Load> {
        let wanted: Vec<_> = loads.iter().map(|(load, need)| (load.key(), *need)).collect();
        let mut found = self.fetch(&wanted, self.lock.as_ref()).await.into_iter();
        let (mut rest, mut row_size, now) = (Vec::with_capacity(loads.len()), None, unix_millis());
        for (mut load, _) in loads {
            let Found { record, is_taken } = found.next().unwrap_or_default();
            let entry = record.map(|record| Arc::new(Entry::new(record)));
            let Some(entry) =
                entry.filter(|entry| entry.answers(&self.state, self.resource, &load.subject, now))
            else {
                let waited = load.asked_at.elapsed();
                if is_taken && waited < self.patience && !load.overtakes {
                    self.loader
                        .defer(load, (waited / 2).clamp(Duration::from_millis(1), Duration::from_millis(50)));
                } else {
                    rest.push(load);
                }
                continue;
            };
            row_size = Some(entry.size());
            self.loader.store_locally(&load, Some(&entry), entry.stamp.position);
            if is_taken || !entry.is_expired(now, Duration::ZERO) {
                self.loader.finish(load, LoadResult::Redis(entry));
            } else {
                // It has expired, and this instance was elected to refresh it. Nobody waits for that.
                load.answer(LoadResult::Redis(entry.clone()));
                load.refreshes = Some(entry);
                rest.push(load);
            }
        }
        if let Some(size) = row_size {
            self.loader.queue.lock().pace.learn_size(size);
        }
        rest
    }

    /// Empty if Redis is not there to ask.
    async fn fetch(&self, wanted: &[(&Key, Need)], lock: Option<&Lock>) -> Vec<Found> {
        let Some(SharedTier { redis, namespace }) = &self.shared else { return Vec::new() };
        redis.fetch(namespace, wanted, lock, unix_millis()).await.unwrap_or_default()
    }

    async fn try_postgres(&self, shape: &Shape, loads: Vec<Load>) {
        let most_keys = shape.locking.most_keys();
        let mut parts = vec![loads];
        while let Some(mut loads) = parts.pop() {
            if loads.is_empty() {
                continue;
            }
            if loads.len() > most_keys {
                parts.push(loads.split_off(most_keys));
            }
            match self.query(shape, &loads).await {
                Ok(loaded) => self.populate_rows(loads, loaded).await,
                // Halving finds that row, and spares the others.
                Err(QueryError::OneRow) if loads.len() > 1 => {
                    parts.push(loads.split_off(loads.len() / 2));
                    parts.push(loads);
                }
                Err(QueryError::OneRow) => self.fail(loads, Failure::Postgres).await,
                Err(QueryError::All(failure)) => self.fail(loads, failure).await,
            }
        }
    }

    async fn query(&self, shape: &Shape, loads: &[Load]) -> Result<Loaded, QueryError> {
        let loader = self.loader;
        if loader.is_blocked() {
            return Err(QueryError::All(Failure::Postgres));
        }
        let keys: Vec<_> = loads.iter().map(|load| load.key().as_str()).collect();
        loader.meters.queries.increment(1);
        let sent = Instant::now();
        let loaded = loader.cache.postgres.load(shape, &keys, self.state.incarnation()).await;
        loader.queue.lock().pace.learn_time(keys.len(), sent.elapsed());
        let error = match loaded {
            Ok(loaded) => {
                loader.breaker.succeeded();
                loader
                    .meters
                    .duration
                    .record_many(sent.elapsed().as_secs_f64() / keys.len() as f64, keys.len());
                return Ok(loaded);
            }
            Err(error) => error,
        };
        loader.meters.errors.increment(1);
        tracing::debug!(resource = self.resource.name, cause = error.to_string(), "a load failed");
        if error.is_about_data() {
            return Err(QueryError::OneRow);
        }
        if let postgres::Error::Sql(_) = error {
            loader.cache.feed.check_soon(self.resource.id);
            loader.breaker.failed(&error);
        }
        Err(QueryError::All(failure_of(&error)))
    }

    pub async fn unlock(&self, loads: &[Load]) {
        let (Some(SharedTier { redis, namespace }), Some(lock)) = (&self.shared, &self.lock) else { return };
        let locked = loads.iter().filter(|load| !load.skips_tiers);
        redis.store(namespace, &locked.map(|load| (load.key(), None)).collect::<Vec<_>>(), Some(lock)).await;
    }

    /// Unlocks the keys, and gives their reads whatever Redis has to degrade to.
    pub async fn fail(&self, loads: Vec<Load>, failure: Failure) {
        self.unlock(&loads).await;
        let state = self.loader.cache.feed.kept_state();
        let mut hopeful = Vec::new();
        for load in loads {
            match load.subject.least_need(&state, self.resource) {
                // Redis may still have a row that this instance has since seen replaced.
                Some(need) if !state.was_reloaded(self.resource, load.key()) => hopeful.push((load, need)),
                _ => self.loader.finish(load, LoadResult::failed(failure.clone())),
            }
        }
        let wanted: Vec<_> = hopeful.iter().map(|(load, need)| (load.key(), *need)).collect();
        let mut found = self.fetch(&wanted, None).await.into_iter();
        for (load, _) in hopeful {
            let record = found.next().and_then(|found| found.record);
            let unchecked = record.map(|record| Arc::new(Entry::new(record)));
            self.loader.finish(load, LoadResult::Failed { failure: failure.clone(), unchecked });
        }
    }
}

pub fn failure_of(error: &postgres::Error) -> Failure {
    match error {
        postgres::Error::Busy => Failure::Overloaded,
        postgres::Error::Silent => Failure::Timeout,
        _ if error.is_timeout() => Failure::Timeout,
        _ if error.is_unknown_name() => Failure::Schema,
        _ => Failure::Postgres,
    }
}
