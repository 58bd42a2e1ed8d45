//! One batch of loads: the local tier once more, then Redis, then Postgres for what is left.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Load, LoadResult, Loader};
use crate::admission::BUDGET;
use crate::cache::churn::is_churning;
use crate::cache::entry::unix_millis;
use crate::cache::judge::{Judge, TagsOf};
use crate::cache::{Entry, Failure, SharedTier, Subject};
use crate::config::ResourceConfig;
use crate::feed::FeedState;
use crate::model::{Key, Need};
use crate::postgres::{self, Followed};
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

impl<'a> Batch<'a> {
    pub fn new(loader: &'a Arc<Loader>, state: Arc<FeedState>) -> Self {
        let (resource, patience) = (&*loader.resource, loader.cache.timeout / 2);
        let shared = SharedTier::of(loader.cache.redis.as_deref(), &state, resource);
        Self { loader, resource, state, shared, lock: None, patience }
    }

    /// Finishes the loads that a tier can answer, and returns those that are left for Postgres.
    pub async fn try_tiers(&mut self, loads: Vec<Load>) -> Vec<Load> {
        if !self.has_memory().await {
            loads.into_iter().for_each(|load| self.loader.finish(load, LoadResult::failed(Failure::Memory)));
            return Vec::new();
        }
        let (tiered, mut direct) = self.try_local(loads);
        let is_worth_locking = self.loader.queue.lock().pace.is_worth_locking(tiered.len());
        self.lock = (is_worth_locking && !self.loader.is_blocked()).then(|| Lock::new(self.patience));
        direct.extend(self.try_redis(tiered).await);
        direct
    }

    pub fn judge<'s>(&'s self, subject: &'s Subject) -> Judge<'s> {
        Judge { state: &self.state, resource: self.resource, subject }
    }

    pub fn is_unwatched(&self, subject: &Subject) -> bool {
        subject.is_unwatched(&self.state, self.resource)
    }

    pub fn followed(&self) -> Followed<'_> {
        Followed { incarnation: self.state.incarnation(), clock: self.state.clock }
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
            let judge = self.judge(&load.subject);
            let local = if load.skips_tiers { None } else { self.loader.cache.local.recheck(id, load.key()) };
            let is_churning =
                local.as_ref().is_some_and(|entry| is_churning(judge, entry, Instant::now(), max_lag));
            let uses_redis = !load.skips_tiers && !is_churning && load.subject.policy(self.resource).redis;
            // The entry in Redis most likely has the same tags.
            let tags = local.as_deref().map_or(TagsOf::EveryEntry, TagsOf::Entry);
            let need = uses_redis.then(|| judge.need(tags)).flatten();
            let usable = local.filter(|entry| {
                !entry.is_unwatched() && judge.is_unchanged(entry) && !entry.is_expired(now, Duration::ZERO)
            });
            load.is_churning = is_churning;
            if let Some(entry) = usable {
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
            let (judge, entry) =
                (self.judge(&load.subject), record.map(|record| Arc::new(Entry::new(record))));
            let Some(entry) = entry.filter(|entry| judge.is_unchanged(entry) && !judge.has_ended(entry, now))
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
            match (Judge { state: &state, ..self.judge(&load.subject) }).need(TagsOf::EveryEntry) {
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
