//! The read path: one `get` for rows and queries, whether bounded, strict, watched or warming.
//!
//! ```text
//! can the feed vouch? ─yes→ local tier → Bloom gate → loader → Redis → Postgres
//!                     └no───────────────────────────→ loader ────────→ Postgres
//! the load failed → an entry not known to be old, marked → the fallback, marked → 503
//! ```
//!
//! [`super::judge`] says whether an entry may be served.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, counter};

use super::entry::unix_millis;
use super::judge::{Judge, Slack, TagsOf, Terms, Verdict};
use super::load::{Demand, LoadRequest, LoadResult, Loader, Waiter};
use super::{Cache, Entry, Failure, Framing, LoadCause, Miss, Outcome, Standing, Subject};
use crate::admission::{Charge, Client};
use crate::breaker::Breaker;
use crate::config::ResourceConfig;
use crate::feed::FeedState;
use crate::model::{Consistency, Moment};
use crate::query::Query;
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

pub enum Lookup {
    Ready(Outcome),
    /// Give it to [`ResourceCache::finish`].
    Pending(PendingRead),
}

pub struct PendingRead {
    subject: Subject,
    miss: Miss,
    /// The entry that memory had, and the judge refused.
    old: Option<Arc<Entry>>,
    waiter: Waiter,
    terms: Terms,
    /// Postgres's time, as far as it was known when the read arrived.
    clock: Moment,
}

/// What memory has for a subject.
enum InMemory {
    Answer(Outcome),
    /// With the entry that the judge refused.
    Miss(LoadRequest, Miss, Option<Arc<Entry>>),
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

    /// The terms of a bounded read that arrives now.
    pub fn bounded(&self, state: &FeedState) -> Terms {
        let (feed, arrival) = (&self.cache.feed, Instant::now());
        Terms {
            consistency: Consistency::Bounded,
            is_vouched: feed.vouches(state, arrival),
            slack: arrival.checked_sub(feed.max_lag()).map_or(Slack::None, Slack::Since),
            takes_fallback: false,
            deadline: arrival + self.cache.timeout,
            client: None,
        }
    }

    /// The terms of any read that arrives now. A strict one first waits for a poll that is sent after that.
    pub async fn terms(&self, subject: &Subject, consistency: Consistency) -> Terms {
        let (feed, resource) = (&self.cache.feed, &self.resource);
        if consistency == Consistency::Bounded {
            return self.bounded(&feed.state());
        }
        let is_vouched =
            subject.freshness(resource).polls_show_all() && feed.catch_up(subject.resources(resource)).await;
        Terms { consistency, is_vouched, slack: Slack::None, ..self.bounded(&feed.state()) }
    }

    /// Answers from memory, or joins a load, or starts one once it has been paid for. `state` is no older than
    /// `terms`.
    pub fn get<E>(
        &self,
        state: &FeedState,
        subject: &Subject,
        terms: Terms,
        pay: impl FnOnce() -> Result<(), E>,
    ) -> Result<Lookup, E> {
        match self.find(state, subject, &terms) {
            InMemory::Answer(outcome) => Ok(Lookup::Ready(self.count(subject, outcome))),
            InMemory::Miss(request, miss, old) => {
                let mut group = self.loader(subject).begin_group();
                if !group.has_load_for(&request) {
                    pay()?;
                }
                Ok(Lookup::Pending(PendingRead {
                    subject: subject.clone(),
                    miss,
                    old,
                    waiter: group.ask(request),
                    terms,
                    clock: state.clock,
                }))
            }
        }
    }

    /// The same for several rows, with one trip to Redis and one query for all that miss.
    pub fn get_rows(&self, state: &FeedState, rows: &[Subject], terms: Terms) -> Vec<Lookup> {
        let found: Vec<_> = rows.iter().map(|row| self.find(state, row, &terms)).collect();
        let mut group = None;
        let look_up = |(subject, found): (&Subject, InMemory)| match found {
            InMemory::Answer(outcome) => Lookup::Ready(self.count(subject, outcome)),
            InMemory::Miss(request, miss, old) => {
                let waiter = group.get_or_insert_with(|| self.rows.begin_group()).ask(request);
                Lookup::Pending(PendingRead {
                    subject: subject.clone(),
                    miss,
                    old,
                    waiter,
                    terms,
                    clock: state.clock,
                })
            }
        };
        rows.iter().zip(found).map(look_up).collect()
    }

    pub async fn finish(&self, lookup: Lookup) -> Outcome {
        let PendingRead { subject, miss, old, mut waiter, terms, clock } = match lookup {
            Lookup::Ready(outcome) => return outcome,
            Lookup::Pending(pending) => pending,
        };
        self.misses[miss as usize].increment(1);
        let mut result = waiter.result(terms.deadline).await;
        // When a read joins a load that is out, it cannot know yet whether the clock has passed that entry's end.
        if waiter.has_joined() && result.entry().is_some_and(|entry| entry.ends_at() <= clock) {
            let request = LoadRequest::new(&subject, Demand::NewQuery, terms.client);
            waiter = self.loader(&subject).begin_group().ask(request);
            result = waiter.result(terms.deadline).await;
        }
        if let Some(cause) = self.load_cause(&subject, miss, old.as_deref(), &result) {
            self.cache.shapes.note(&self.resource, &subject, cause, old.as_deref());
        }
        let outcome = match result {
            LoadResult::Local(entry) => Outcome::Local(entry),
            LoadResult::Redis(entry) => Outcome::Redis(entry),
            LoadResult::Postgres(entry) if waiter.has_joined() => Outcome::Collapsed(entry, miss),
            LoadResult::Postgres(entry) => Outcome::Postgres(entry, miss),
            LoadResult::Failed { failure, unchecked } => match self.unverified(&subject, unchecked, &terms) {
                Some(entry) => Outcome::Unverified(entry),
                None => self.last_resort(failure, terms.takes_fallback),
            },
        };
        self.count(&subject, outcome)
    }

    /// Gets and finishes a read that nobody pays for.
    pub async fn read(&self, subject: &Subject, terms: Terms) -> Outcome {
        let Ok(lookup) = self.get(&self.cache.feed.state(), subject, terms, || Ok::<_, Infallible>(()));
        self.finish(lookup).await
    }

    /// The answer for any key while the resource does not match its table.
    pub fn refuse(&self, takes_fallback: bool) -> Outcome {
        let outcome = self.last_resort(Failure::Schema, takes_fallback);
        self.reads[outcome.source()].increment(1);
        outcome
    }

    fn loader(&self, subject: &Subject) -> &Loader {
        match subject {
            Subject::Row(_) => &self.rows,
            Subject::Query(_) => &self.queries,
        }
    }

    /// If an entry is served and its next load is due, this starts that behind the reply.
    fn find(&self, state: &FeedState, subject: &Subject, terms: &Terms) -> InMemory {
        let (judge, now) = (Judge { state, resource: &self.resource, subject }, unix_millis());
        let local = self.cache.local.get(self.resource.id, subject.key());
        let judged = local.map(|entry| (judge.verdict(&entry, terms, now), entry));
        let reload =
            |request: Option<LoadRequest>| request.map(|it| self.loader(subject).begin_group().ask(it));
        match judged {
            Some((Verdict::Fresh, entry)) => {
                if entry.claims_refresh(now) {
                    self.cache.shapes.note(&self.resource, subject, LoadCause::Expired, None);
                    reload(
                        judge
                            .need(TagsOf::AnyEntry)
                            .map(|need| LoadRequest::refresh(subject, need, entry.clone())),
                    );
                }
                InMemory::Answer(Outcome::Local(entry))
            }
            Some((Verdict::WithinBound, entry)) => {
                self.churn_reads.increment((!entry.is_unwatched()).into());
                if entry.own_load().is_some_and(|load| load.claims_reload(Instant::now())) {
                    let cause = if entry.is_unwatched() { LoadCause::Outlived } else { LoadCause::Churning };
                    self.cache.shapes.note(&self.resource, subject, cause, Some(&entry));
                    let need = judge.need(TagsOf::EveryEntry);
                    let demand =
                        |need| if entry.is_unwatched() { Demand::NewQuery } else { Demand::Meets(need) };
                    reload(need.map(|need| LoadRequest::new(subject, demand(need), None)));
                }
                InMemory::Answer(Outcome::Local(entry))
            }
            refused => self.missed(judge, refused, terms),
        }
    }

    /// `refused` is the local entry with its verdict, if there is one.
    fn missed(&self, judge: Judge, refused: Option<(Verdict, Arc<Entry>)>, terms: &Terms) -> InMemory {
        let (verdict, old) = refused.unzip();
        let request = |demand| LoadRequest::new(judge.subject, demand, terms.client);
        match judge.need(TagsOf::AnyEntry).filter(|_| terms.is_vouched) {
            Some(_) if judge.subject.is_unwatched(judge.state, judge.resource) => {
                InMemory::Miss(request(Demand::NewQuery), self.why_missed(verdict), old)
            }
            Some(_) if judge.is_ruled_out() => InMemory::Answer(Outcome::Bloom),
            Some(need) => InMemory::Miss(request(Demand::Meets(need)), self.why_missed(verdict), old),
            // In an outage the load would fail at once, and lead to the same entry.
            None => match self.is_blocked().then(|| self.unverified(judge.subject, None, terms)).flatten() {
                Some(entry) => InMemory::Answer(Outcome::Unverified(entry)),
                None => InMemory::Miss(request(Demand::NewQuery), Miss::Unchecked, None),
            },
        }
    }

    fn why_missed(&self, verdict: Option<Verdict>) -> Miss {
        match verdict {
            Some(Verdict::Unknown) => Miss::Unchecked,
            Some(_) => Miss::Changed,
            None if self.cache.local.is_full() => Miss::Evicted,
            None => Miss::Cold,
        }
    }

    /// Says more exactly than `miss` why a read needed Postgres. `None` if a tier answered it after all.
    fn load_cause(
        &self,
        subject: &Subject,
        miss: Miss,
        old: Option<&Entry>,
        result: &LoadResult,
    ) -> Option<LoadCause> {
        let (own, state) = (&*self.resource, self.cache.feed.state());
        Some(match (result, miss, old) {
            (LoadResult::Local(_) | LoadResult::Redis(_), ..) => return None,
            (LoadResult::Failed { failure, .. }, ..) if failure.is_of_request() => LoadCause::Refused,
            (LoadResult::Failed { .. }, ..) => LoadCause::Failed,
            (LoadResult::Postgres(entry), ..) if !subject.policy(own).fits(entry.size()) => {
                LoadCause::TooLarge
            }
            (_, Miss::Cold, _) => LoadCause::Cold,
            (_, Miss::Evicted, _) => LoadCause::Evicted,
            (.., Some(old)) if old.is_unwatched() => LoadCause::Unwatched,
            (.., Some(old)) if old.ends_at() <= state.clock => LoadCause::Clock,
            (_, Miss::Changed, _) => LoadCause::Changed,
            _ if old.is_some() && subject.freshness(own).ends_with_ttl() => LoadCause::Uncaptured,
            (_, Miss::Unchecked, _) => LoadCause::Unchecked,
        })
    }

    /// What a bounded read would find now, with the local entry. This starts no load, and counts as no read.
    pub fn standing(&self, state: &FeedState, subject: &Subject) -> (Standing, Option<Arc<Entry>>) {
        let (judge, terms) = (Judge { state, resource: &self.resource, subject }, self.bounded(state));
        let local = self.cache.local.recheck(self.resource.id, subject.key());
        let standing = match local.as_ref().map(|entry| judge.verdict(entry, &terms, unix_millis())) {
            Some(Verdict::Fresh) => Standing::Cached,
            Some(Verdict::WithinBound) if local.as_ref().is_some_and(|it| it.is_unwatched()) => {
                Standing::Cached
            }
            Some(Verdict::WithinBound) => Standing::Churning,
            _ if !terms.is_vouched || judge.need(TagsOf::EveryEntry).is_none() => {
                Standing::Missing(Miss::Unchecked)
            }
            _ if judge.is_ruled_out() => Standing::Absent,
            verdict => Standing::Missing(self.why_missed(verdict)),
        };
        (standing, local)
    }

    /// An entry that may be served marked: the local one, or else the `unchecked` one that a load found.
    /// All that is known by now must still accept it.
    fn unverified(
        &self,
        subject: &Subject,
        unchecked: Option<Arc<Entry>>,
        terms: &Terms,
    ) -> Option<Arc<Entry>> {
        if terms.consistency == Consistency::Strict {
            return None;
        }
        let judge = Judge { state: &self.cache.feed.state(), resource: &self.resource, subject };
        let local = self.cache.local.get(self.resource.id, subject.key());
        let entry = local.into_iter().chain(unchecked).find(|entry| judge.is_unchanged(entry))?;
        // An outage would revive a right that was withdrawn since it was loaded.
        if subject.is_users_own() && entry.is_unwatched() {
            return None;
        }
        let is_too_old = entry.is_expired(unix_millis(), subject.policy(&self.resource).stale_if_error);
        // No poll tells the time during an outage.
        (!is_too_old && judge.state.clock_at(Instant::now()) < entry.ends_at()).then_some(entry)
    }

    fn last_resort(&self, failure: Failure, takes_fallback: bool) -> Outcome {
        if takes_fallback && self.resource.fallback.is_some() {
            Outcome::Fallback
        } else {
            Outcome::Unavailable(failure)
        }
    }

    fn count(&self, subject: &Subject, outcome: Outcome) -> Outcome {
        // A pass is a step of another read.
        if subject.is_users_own() && subject.is_right() {
            return outcome;
        }
        if let Subject::Query(_) = subject {
            self.query_reads[outcome.source()].increment(1);
        }
        self.reads[outcome.source()].increment(1);
        outcome
    }

    /// Loads the `warm` keys that are absent or superseded, and refreshes those that have expired.
    /// These are no client's reads, so they are not counted.
    pub async fn warm(&self) {
        let (id, state) = (self.resource.id, self.cache.feed.kept_state());
        let terms = self.bounded(&state);
        let can_cache = terms.is_vouched && state.stamp(&[id]).is_some();
        let Some(shape) = state.shape(id).filter(|_| can_cache) else { return };
        let mut misses = Vec::new();
        for key in self.resource.warm.iter().flat_map(|text| shape.key.parse(text)) {
            if let InMemory::Miss(request, ..) = self.find(&state, &Subject::Row(key), &terms) {
                misses.push(request);
            }
        }
        let waiters: Vec<_> = {
            let mut group = self.rows.begin_group();
            misses.into_iter().map(|request| group.ask(request)).collect()
        };
        for waiter in waiters {
            waiter.result(terms.deadline).await;
        }
    }

    async fn keep_warm(self: Arc<Self>) {
        loop {
            tokio::time::sleep(WARM_INTERVAL).await;
            self.warm().await;
        }
    }

    /// Whom the next load of `query` counts against.
    pub fn charge(&self, query: &Query, client: Option<Client>) -> Charge {
        self.queries.charge(query, client)
    }

    /// The gzip of `entry`, unless that would take memory which is not there.
    pub fn gzip(&self, subject: &Subject, entry: &Entry, framing: Framing) -> Option<Arc<Entry>> {
        self.cache.local.gzip(self.resource.id, subject.key(), entry, framing)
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
