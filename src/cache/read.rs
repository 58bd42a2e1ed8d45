//! The read path: one lookup for rows, batches and queries, whether bounded, strict or warming.
//!
//! ```text
//! can the feed vouch? ─yes→ local tier → Bloom gate → loader → Redis → Postgres
//!                     └no───────────────────────────→ loader ────────→ Postgres
//! the load failed → an entry not known to be old, marked → the fallback, marked → 503
//! ```

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, counter};

use super::churn::OwnLoad;
use super::entry::unix_millis;
use super::load::{Demand, LoadRequest, LoadResult, Loader, Waiter};
use super::{Cache, Entry, Failure, Miss, Outcome, Standing, Subject};
use crate::breaker::Breaker;
use crate::config::ResourceConfig;
use crate::feed::FeedState;
use crate::model::{Consistency, Key};
use crate::tasks::Tasks;
use crate::telemetry::metrics::{CHURN_READS, MISSES, QUERY_READS, READS};
use crate::telemetry::per_thread;

const WARM_INTERVAL: Duration = Duration::from_millis(200);

/// Reads the rows and the queries of one resource.
pub struct ResourceCache {
    cache: Arc<Cache>,
    resource: Arc<ResourceConfig>,
    rows: Arc<Loader>,
    queries: Arc<Loader>,
    /// One for each of [`Outcome::SOURCES`].
    reads: [Counter; Outcome::SOURCES.len()],
    /// The same, for those of them that are queries.
    query_reads: [Counter; Outcome::SOURCES.len()],
    /// One for each of [`Miss::NAMES`].
    misses: [Counter; Miss::NAMES.len()],
    churn_reads: Counter,
}

/// What one request may be answered with.
#[derive(Clone, Copy)]
pub struct Terms {
    consistency: Consistency,
    /// The feed knows every commit that the reply must reflect, so the rule can judge an entry.
    is_vouched: bool,
    /// When it arrived, if a query that keeps changing may be as old as the bound allows.
    slack_from: Option<Instant>,
    /// When the request stops waiting for a load.
    deadline: Instant,
}

impl Terms {
    /// For a reader that spaces out its reads by itself.
    pub fn without_slack(self) -> Self {
        Self { slack_from: None, ..self }
    }
}

pub enum Lookup {
    Ready(Outcome),
    /// Give it to [`ResourceCache::wait`].
    Pending(PendingRead),
}

pub struct PendingRead {
    subject: Subject,
    miss: Miss,
    waiter: Waiter,
    terms: Terms,
}

/// What memory has for a subject.
enum InMemory {
    Answer(Outcome),
    Miss(LoadRequest, Miss),
}

impl ResourceCache {
    /// Its loaders and its warming run for as long as `tasks` do.
    pub fn start(cache: &Arc<Cache>, resource: &Arc<ResourceConfig>, tasks: &mut Tasks) -> Arc<Self> {
        let by_source = |metric: &'static str| {
            Outcome::SOURCES
                .map(|source| counter!(metric, "resource" => resource.name.clone(), "source" => source))
                .map(per_thread::counter)
        };
        let rows = Loader::for_rows(cache, resource, tasks);
        let started = Arc::new(Self {
            cache: cache.clone(),
            resource: resource.clone(),
            queries: rows.for_queries(tasks),
            rows,
            misses: Miss::NAMES
                .map(|why| counter!(MISSES, "resource" => resource.name.clone(), "why" => why)),
            churn_reads: counter!(CHURN_READS, "resource" => resource.name.clone()),
            reads: by_source(READS),
            query_reads: by_source(QUERY_READS),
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
            slack_from: Some(arrival),
            deadline: arrival + self.cache.timeout,
        }
    }

    /// The terms of any read. A strict one first waits for a poll that is sent after it arrived.
    pub async fn terms(&self, subject: &Subject, consistency: Consistency, arrival: Instant) -> Terms {
        let (feed, resource) = (&self.cache.feed, &self.resource);
        let is_vouched = match consistency {
            Consistency::Bounded => feed.vouches(&feed.state(), arrival),
            Consistency::Strict => {
                subject.freshness(resource).polls_show_all()
                    && feed.catch_up(subject.resources(resource)).await
            }
        };
        let slack_from = (consistency == Consistency::Bounded).then_some(arrival);
        Terms { consistency, is_vouched, slack_from, deadline: Instant::now() + self.cache.timeout }
    }

    /// Answers from memory, or starts a load. `state` is no older than `terms`.
    pub fn lookup(&self, state: &FeedState, subject: &Subject, terms: Terms) -> Lookup {
        let Ok(lookup) = self.try_lookup(state, subject, terms, || Ok::<_, Infallible>(()));
        lookup
    }

    /// The same, but a read that would start a load must `pay` for that first.
    pub fn try_lookup<E>(
        &self,
        state: &FeedState,
        subject: &Subject,
        terms: Terms,
        pay: impl FnOnce() -> Result<(), E>,
    ) -> Result<Lookup, E> {
        match self.find(state, subject, terms) {
            InMemory::Answer(outcome) => Ok(Lookup::Ready(self.count_for(subject, outcome))),
            InMemory::Miss(request, miss) => {
                let mut group = self.loader(subject).begin_group();
                if !group.has_load_for(&request) {
                    pay()?;
                }
                Ok(Lookup::Pending(PendingRead {
                    subject: subject.clone(),
                    miss,
                    waiter: group.ask(request),
                    terms,
                }))
            }
        }
    }

    /// The entry that a lookup would answer with from the local tier, if any.
    pub fn peek(&self, state: &FeedState, subject: &Subject, terms: Terms) -> Option<Arc<Entry>> {
        let InMemory::Answer(outcome @ Outcome::Local(_)) = self.find(state, subject, terms) else {
            return None;
        };
        self.count_for(subject, outcome).into_entry()
    }

    /// [`Self::lookup`] for several rows, with one trip to Redis and one query for all that miss.
    pub fn lookup_all(&self, rows: Vec<Subject>, terms: Terms) -> Vec<Lookup> {
        let state = self.cache.feed.state();
        let found: Vec<_> = rows.iter().map(|row| self.find(&state, row, terms)).collect();
        let mut group = None;
        let mut lookups = Vec::with_capacity(rows.len());
        for (subject, found) in rows.into_iter().zip(found) {
            lookups.push(match found {
                InMemory::Answer(outcome) => Lookup::Ready(self.count(outcome)),
                InMemory::Miss(request, miss) => {
                    let waiter = group.get_or_insert_with(|| self.rows.begin_group()).ask(request);
                    Lookup::Pending(PendingRead { subject, miss, waiter, terms })
                }
            });
        }
        lookups
    }

    /// Reads one subject to the end.
    pub async fn read(&self, subject: &Subject, consistency: Consistency, arrival: Instant) -> Outcome {
        let terms = self.terms(subject, consistency, arrival).await;
        let lookup = self.lookup(&self.cache.feed.state(), subject, terms);
        self.finish(lookup).await
    }

    pub async fn finish(&self, lookup: Lookup) -> Outcome {
        match lookup {
            Lookup::Ready(outcome) => outcome,
            Lookup::Pending(pending) => self.wait(pending).await,
        }
    }

    pub async fn wait(&self, pending: PendingRead) -> Outcome {
        let PendingRead { subject, miss, waiter, terms } = pending;
        self.misses[miss as usize].increment(1);
        let outcome = match waiter.result(terms.deadline).await {
            LoadResult::Local(entry) => Outcome::Local(entry),
            LoadResult::Redis(entry) => Outcome::Redis(entry),
            LoadResult::Postgres(entry) if waiter.has_joined() => Outcome::Collapsed(entry, miss),
            LoadResult::Postgres(entry) => Outcome::Postgres(entry, miss),
            LoadResult::Failed { failure, unchecked } => match self.unverified(&subject, unchecked, terms) {
                Some(entry) => Outcome::Unverified(entry),
                // The fallback stands in for a whole row, and for nothing else.
                None if matches!(subject, Subject::Query(_)) => Outcome::Unavailable(failure),
                None => self.last_resort(failure, terms.consistency),
            },
        };
        self.count_for(&subject, outcome)
    }

    /// The answer for any key while the resource does not match its table.
    pub fn refuse(&self, consistency: Consistency) -> Outcome {
        self.count(self.last_resort(Failure::Schema, consistency))
    }

    fn loader(&self, subject: &Subject) -> &Loader {
        match subject {
            Subject::Row(_) => &self.rows,
            Subject::Query(_) => &self.queries,
        }
    }

    fn find(&self, state: &FeedState, subject: &Subject, terms: Terms) -> InMemory {
        let resource = &*self.resource;
        let mut local =
            if terms.is_vouched { self.cache.local.get(resource.id, subject.key()) } else { None };
        if let Some(entry) = local.take_if(|entry| self.serves(entry, state, subject, terms)) {
            return InMemory::Answer(Outcome::Local(entry));
        }
        let Some(need) = subject.need_before_load(state, resource).filter(|_| terms.is_vouched) else {
            // In an outage the load would fail at once, and lead to the same entry.
            if self.is_blocked()
                && let Some(entry) = self.unverified(subject, None, terms)
            {
                return InMemory::Answer(Outcome::Unverified(entry));
            }
            return InMemory::Miss(LoadRequest::new(subject, Demand::NewQuery), Miss::Unchecked);
        };
        if subject.is_ruled_out(state, resource) {
            return InMemory::Answer(Outcome::Bloom);
        }
        InMemory::Miss(
            LoadRequest::new(subject, Demand::Meets(need)),
            self.why_missed(local.as_deref(), subject),
        )
    }

    /// `local` is the entry that a feed which vouches has refused, if there is one.
    fn why_missed(&self, local: Option<&Entry>, subject: &Subject) -> Miss {
        match local {
            Some(entry) if entry.has_ended(&self.resource, subject, unix_millis()) => Miss::Unchecked,
            Some(_) => Miss::Changed,
            None if self.cache.local.has_had(self.resource.id, subject.key()) => Miss::Evicted,
            None => Miss::Cold,
        }
    }

    /// What the rule says of `subject` now, with its local entry. This starts no load, and counts as no read.
    pub fn standing(&self, state: &FeedState, subject: &Subject) -> (Standing, Option<Arc<Entry>>) {
        let (resource, local) = (&*self.resource, self.cache.local.recheck(self.resource.id, subject.key()));
        let standing = match &local {
            _ if !self.cache.feed.vouches(state, Instant::now())
                || subject.least_need(state, resource).is_none() =>
            {
                Standing::Missing(Miss::Unchecked)
            }
            Some(entry) if entry.answers(state, resource, subject, unix_millis()) => Standing::Cached,
            Some(entry)
                if self.slack(entry, state, subject, self.bounded(state, Instant::now())).is_some() =>
            {
                Standing::Churning
            }
            _ if subject.is_ruled_out(state, resource) => Standing::Absent,
            _ => Standing::Missing(self.why_missed(local.as_deref(), subject)),
        };
        (standing, local)
    }

    /// Whether `entry` may be served unmarked. If its next load is due, this starts that behind the reply.
    fn serves(&self, entry: &Arc<Entry>, state: &FeedState, subject: &Subject, terms: Terms) -> bool {
        let (resource, now) = (&*self.resource, unix_millis());
        let request = if entry.answers(state, resource, subject, now) {
            let need = entry.claims_refresh(now).then(|| subject.need_before_load(state, resource));
            need.flatten().map(|need| LoadRequest::refresh(subject, need, entry.clone()))
        } else if let Some(own_load) = self.slack(entry, state, subject, terms)
            && !entry.has_ended(resource, subject, now)
        {
            self.churn_reads.increment(1);
            let need = own_load.claims_reload(Instant::now()).then(|| subject.least_need(state, resource));
            need.flatten().map(|need| LoadRequest::new(subject, Demand::Meets(need)))
        } else {
            return false;
        };
        if let Some(request) = request {
            self.loader(subject).begin_group().ask(request);
        }
        true
    }

    /// The load of `entry`, if that alone proves it fresh enough. It never overrides an epoch, a floor, a
    /// purge or a write through this instance.
    fn slack<'a>(
        &self,
        entry: &'a Entry,
        state: &FeedState,
        subject: &Subject,
        terms: Terms,
    ) -> Option<&'a OwnLoad> {
        let (Subject::Query(query), Some(arrival)) = (subject, terms.slack_from) else { return None };
        let own_load = entry.own_load().filter(|own| own.covers(arrival, self.cache.feed.max_lag()))?;
        let resources = &query.document.resources;
        let is_overridden = !state.need(resources, &query.document.purge_tags)?.accepts(entry.stamp)
            || state.was_written_after(resources, own_load.sent_at);
        (!is_overridden).then_some(own_load)
    }

    /// An entry that may be served marked: the local one, or else the `unchecked` one that a load found.
    /// All that is known by now must still accept it.
    fn unverified(
        &self,
        subject: &Subject,
        unchecked: Option<Arc<Entry>>,
        terms: Terms,
    ) -> Option<Arc<Entry>> {
        if terms.consistency == Consistency::Strict {
            return None;
        }
        let (resource, state) = (&*self.resource, self.cache.feed.state());
        let local = self.cache.local.get(resource.id, subject.key());
        let entry =
            local.into_iter().chain(unchecked).find(|entry| entry.is_current(&state, resource, subject))?;
        let is_too_old = entry.is_expired(unix_millis(), subject.policy(resource).stale_if_error);
        (!is_too_old).then_some(entry)
    }

    fn last_resort(&self, failure: Failure, consistency: Consistency) -> Outcome {
        match (&self.resource.fallback, consistency) {
            (Some(_), Consistency::Bounded) => Outcome::Fallback,
            _ => Outcome::Unavailable(failure),
        }
    }

    fn count_for(&self, subject: &Subject, outcome: Outcome) -> Outcome {
        if let Subject::Query(_) = subject {
            self.query_reads[outcome.source()].increment(1);
        }
        self.count(outcome)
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
        let can_cache = terms.is_vouched && state.stamp(&[id]).is_some();
        let Some(shape) = state.shape(id).filter(|_| can_cache) else { return };
        let mut misses = Vec::new();
        for key in self.resource.warm.iter().flat_map(|text| shape.key.parse(text)) {
            if let InMemory::Miss(request, _) = self.find(&state, &Subject::Row(key), terms) {
                misses.push(request);
            }
        }
        for waiter in self.rows.ask_all(misses) {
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
    pub fn gzip(&self, subject: &Subject, entry: &Entry) -> Option<Arc<Entry>> {
        self.cache.local.gzip(self.resource.id, subject.key(), entry)
    }

    pub fn resource(&self) -> &ResourceConfig {
        &self.resource
    }

    pub fn breaker(&self) -> &Breaker {
        &self.rows.breaker
    }

    /// Whether a breaker would fail a query for the resource at once.
    pub fn is_blocked(&self) -> bool {
        self.rows.is_blocked()
    }
}
