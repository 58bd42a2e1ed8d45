//! The read path: one lookup for single, batch, strict and warming reads.
//!
//! ```text
//! can the feed vouch? ─yes→ local tier → Bloom gate → loader → Redis → Postgres
//!                     └no───────────────────────────→ loader ────────→ Postgres
//! the load failed → an entry not known to be old, marked → the fallback, marked → 503
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, counter};

use super::entry::unix_millis;
use super::load::{Demand, LoadRequest, LoadResult, Loader, Waiter};
use super::{Cache, Entry, Failure, Outcome};
use crate::breaker::Breaker;
use crate::config::ResourceConfig;
use crate::feed::FeedState;
use crate::model::{Consistency, Key};
use crate::tasks::Tasks;
use crate::telemetry::metrics::READS;

const WARM_INTERVAL: Duration = Duration::from_millis(200);

/// Reads the rows of one resource.
pub struct ResourceCache {
    cache: Arc<Cache>,
    resource: Arc<ResourceConfig>,
    loader: Arc<Loader>,
    /// One for each of [`Outcome::SOURCES`].
    reads: [Counter; Outcome::SOURCES.len()],
}

/// What one request may be answered with.
#[derive(Clone, Copy)]
pub struct Terms {
    consistency: Consistency,
    /// The feed knows every commit that the reply must reflect, so the rule can judge an entry.
    is_vouched: bool,
    /// When the request stops waiting for a load.
    deadline: Instant,
}

pub enum Lookup {
    Ready(Outcome),
    /// Give it to [`ResourceCache::wait`].
    Pending(PendingRead),
}

pub struct PendingRead {
    key: Key,
    waiter: Waiter,
    terms: Terms,
}

/// What memory has for a key.
enum InMemory {
    Answer(Outcome),
    Miss(LoadRequest),
}

impl ResourceCache {
    /// Its loader and its warming run for as long as `tasks` do.
    pub fn start(cache: &Arc<Cache>, resource: &Arc<ResourceConfig>, tasks: &mut Tasks) -> Arc<Self> {
        let counter = |source| counter!(READS, "resource" => resource.name.clone(), "source" => source);
        let started = Arc::new(Self {
            cache: cache.clone(),
            resource: resource.clone(),
            loader: Loader::start(cache, resource, tasks),
            reads: Outcome::SOURCES.map(counter),
        });
        if !resource.warm.is_empty() {
            tasks.spawn(started.clone().keep_warm());
        }
        started
    }

    /// The terms of a bounded read that arrived at `arrival`.
    pub fn bounded(&self, state: &FeedState, arrival: Instant) -> Terms {
        Terms {
            consistency: Consistency::Bounded,
            is_vouched: self.cache.feed.vouches(state, arrival),
            deadline: arrival + self.cache.timeout,
        }
    }

    /// The terms of any read. A strict one first waits for a poll that is sent after it arrived.
    pub async fn terms(&self, consistency: Consistency, arrival: Instant) -> Terms {
        let feed = &self.cache.feed;
        let is_vouched = match consistency {
            Consistency::Bounded => feed.vouches(&feed.state(), arrival),
            Consistency::Strict => {
                self.resource.freshness.polls_show_all() && feed.catch_up(&[self.resource.id]).await
            }
        };
        Terms { consistency, is_vouched, deadline: Instant::now() + self.cache.timeout }
    }

    /// Answers from memory, or starts a load. `state` is no older than `terms`.
    pub fn lookup(&self, state: &FeedState, key: &Key, terms: Terms) -> Lookup {
        match self.find(state, key, terms) {
            InMemory::Answer(outcome) => Lookup::Ready(self.count(outcome)),
            InMemory::Miss(request) => {
                let waiter = self.loader.begin_group().ask(request);
                Lookup::Pending(PendingRead { key: key.clone(), waiter, terms })
            }
        }
    }

    /// The same for several keys, with one trip to Redis and one query for all that miss.
    pub fn lookup_all(&self, keys: &[Key], terms: Terms) -> Vec<Lookup> {
        let state = self.cache.feed.state();
        let found: Vec<_> = keys.iter().map(|key| self.find(&state, key, terms)).collect();
        let mut group = None;
        let mut lookups = Vec::with_capacity(keys.len());
        for (key, found) in keys.iter().zip(found) {
            lookups.push(match found {
                InMemory::Answer(outcome) => Lookup::Ready(self.count(outcome)),
                InMemory::Miss(request) => {
                    let waiter = group.get_or_insert_with(|| self.loader.begin_group()).ask(request);
                    Lookup::Pending(PendingRead { key: key.clone(), waiter, terms })
                }
            });
        }
        lookups
    }

    /// Reads one key to the end.
    pub async fn read(&self, key: &Key, consistency: Consistency, arrival: Instant) -> Outcome {
        let terms = self.terms(consistency, arrival).await;
        let lookup = self.lookup(&self.cache.feed.state(), key, terms);
        self.finish(lookup).await
    }

    pub async fn finish(&self, lookup: Lookup) -> Outcome {
        match lookup {
            Lookup::Ready(outcome) => outcome,
            Lookup::Pending(pending) => self.wait(pending).await,
        }
    }

    pub async fn wait(&self, pending: PendingRead) -> Outcome {
        let PendingRead { key, waiter, terms } = pending;
        let outcome = match waiter.result(terms.deadline).await {
            LoadResult::Local(entry) => Outcome::Local(entry),
            LoadResult::Redis(entry) => Outcome::Redis(entry),
            LoadResult::Postgres(entry) if waiter.has_joined() => Outcome::Collapsed(entry),
            LoadResult::Postgres(entry) => Outcome::Postgres(entry),
            LoadResult::Failed { failure, unchecked } => match self.unverified(&key, unchecked, terms) {
                Some(entry) => Outcome::Unverified(entry),
                None => self.last_resort(failure, terms.consistency),
            },
        };
        self.count(outcome)
    }

    /// The answer for any key while the resource does not match its table.
    pub fn refuse(&self, consistency: Consistency) -> Outcome {
        self.count(self.last_resort(Failure::Schema, consistency))
    }

    fn find(&self, state: &FeedState, key: &Key, terms: Terms) -> InMemory {
        let (id, now) = (self.resource.id, unix_millis());
        if terms.is_vouched
            && let Some(entry) = self.cache.local.get(id, key)
            && entry.answers(state, &self.resource, key, now)
        {
            if entry.claims_refresh(now)
                && let Some(need) = state.need_before_load(id, key)
            {
                self.loader.begin_group().ask(LoadRequest::refresh(key, need, entry.clone()));
            }
            return InMemory::Answer(Outcome::Local(entry));
        }
        let Some(need) = state.need_before_load(id, key).filter(|_| terms.is_vouched) else {
            // In an outage the load would fail at once, and lead to the same entry.
            if self.is_blocked()
                && let Some(entry) = self.unverified(key, None, terms)
            {
                return InMemory::Answer(Outcome::Unverified(entry));
            }
            return InMemory::Miss(LoadRequest::new(key, Demand::NewQuery));
        };
        if state.rules_out(id, key) {
            return InMemory::Answer(Outcome::Bloom);
        }
        InMemory::Miss(LoadRequest::new(key, Demand::Meets(need)))
    }

    /// An entry that may be served marked: the local one, or else the `unchecked` one that a load found.
    /// All that is known by now must still accept it.
    fn unverified(&self, key: &Key, unchecked: Option<Arc<Entry>>, terms: Terms) -> Option<Arc<Entry>> {
        if terms.consistency == Consistency::Strict {
            return None;
        }
        let (state, local) = (self.cache.feed.state(), self.cache.local.get(self.resource.id, key));
        let entry =
            local.into_iter().chain(unchecked).find(|entry| entry.is_current(&state, &self.resource, key))?;
        let is_too_old = entry.is_expired(unix_millis(), self.resource.cache.stale_if_error);
        (!is_too_old).then_some(entry)
    }

    fn last_resort(&self, failure: Failure, consistency: Consistency) -> Outcome {
        match (&self.resource.fallback, consistency) {
            (Some(_), Consistency::Bounded) => Outcome::Fallback,
            _ => Outcome::Unavailable(failure),
        }
    }

    fn count(&self, outcome: Outcome) -> Outcome {
        self.reads[outcome.source()].increment(1);
        outcome
    }

    /// Loads the `warm` keys that are absent or superseded, and refreshes those that have expired.
    /// These are no client's reads, so they are not counted.
    pub async fn warm(&self) {
        let (id, state) = (self.resource.id, self.cache.feed.kept_state());
        let terms = self.bounded(&state, Instant::now());
        let can_cache = terms.is_vouched && state.stamp(id).is_some();
        let Some(shape) = state.shape(id).filter(|_| can_cache) else { return };
        let mut misses = Vec::new();
        for key in self.resource.warm.iter().flat_map(|text| shape.key.parse(text)) {
            if let InMemory::Miss(request) = self.find(&state, &key, terms) {
                misses.push(request);
            }
        }
        for waiter in self.loader.ask_all(misses) {
            waiter.result(terms.deadline).await;
        }
    }

    async fn keep_warm(self: Arc<Self>) {
        loop {
            tokio::time::sleep(WARM_INTERVAL).await;
            self.warm().await;
        }
    }

    /// The gzip of `entry`, unless that would take memory which is not there.
    pub fn gzip(&self, key: &Key, entry: &Entry) -> Option<Arc<Entry>> {
        self.cache.local.gzip(self.resource.id, key, entry)
    }

    pub fn breaker(&self) -> &Breaker {
        &self.loader.breaker
    }

    /// Whether a breaker would fail a query for the resource at once.
    pub fn is_blocked(&self) -> bool {
        self.loader.is_blocked()
    }
}
