//! The loader: single-flight, batching, and the bound on Postgres's load.
//!
//! Loads run on the loader's own tasks, so a client that leaves cancels nobody. Whatever queued
//! while the last batch was out forms the next, so an idle loader delays nobody. The queue is bounded
//! by how long a load would wait: when Postgres falls behind, the excess is refused at once.
//!
//! A resource has one loader for its rows and one for its queries, so that rows never wait for those.
//!
//! [`queue`] decides all of that. This file adds the lock, the clock and the tasks, and [`batch`] the two tiers.
//! [`rows`] and [`query`] ask Postgres, side by side, and [`populate`] takes their answers from there.

mod batch;
pub(super) mod pace;
mod populate;
mod query;
pub(super) mod queue;
mod replica;
mod rows;

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, Histogram, counter, gauge, histogram};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::timeout_at;

use self::batch::Batch;
use self::pace::Pace;
use self::queue::{Admission, Group, LoadQueue, Next, Overlap};
pub use self::queue::{Demand, LoadRequest};
use super::{Cache, Entry, Failure, Subject};
use crate::admission::{Charge, Client};
use crate::breaker::Breaker;
use crate::config::ResourceConfig;
use crate::feed::FeedState;
use crate::model::Position;
use crate::query::Query;
use crate::tasks::Tasks;
use crate::telemetry::metrics as names;

/// A batch of queries ends when Redis has answered, so few need be out at once.
const QUERY_BATCHES: usize = 2;

type Load = queue::Load<LoadResult>;

/// Where a load found its entry.
#[derive(Clone)]
pub enum LoadResult {
    Local(Arc<Entry>),
    Redis(Arc<Entry>),
    Postgres(Arc<Entry>),
    Failed {
        failure: Failure,
        /// What Redis or a read-only server had for the key. It may be served marked, if the rule accepts it.
        unchecked: Option<Arc<Entry>>,
    },
}

/// Loads the rows, or the queries, of one resource.
pub struct Loader {
    cache: Arc<Cache>,
    resource: Arc<ResourceConfig>,
    origin: Loads,
    /// Stops the loads of this resource alone, as when its table is locked. Only loads of rows open it.
    pub breaker: Arc<Breaker>,
    queue: Mutex<LoadQueue<LoadResult>>,
    /// Held from deciding that a row is the newest until the local tier has it.
    storing: Mutex<()>,
    has_work: Notify,
    meters: Meters,
}

/// What a loader asks Postgres for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loads {
    Rows,
    Queries,
}

struct Meters {
    queries: Counter,
    rows: Counter,
    duration: Histogram,
    errors: Counter,
    refreshes: Counter,
    refusals: Counter,
}

/// Asks for the loads of one request. The queue is locked until it is dropped.
pub struct Asking<'a> {
    loader: &'a Loader,
    queue: MutexGuard<'a, LoadQueue<LoadResult>>,
    group: Group,
}

/// A read's claim to the result of a load.
pub struct Waiter(Admission<LoadResult>);

/// A resource's requests and batches all hold its loader, so no entry is stored after this.
impl Drop for Loader {
    fn drop(&mut self) {
        self.cache.local.remove_all(self.resource.id);
    }
}

impl LoadResult {
    fn failed(failure: Failure) -> Self {
        Self::Failed { failure, unchecked: None }
    }

    pub fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Local(entry) | Self::Redis(entry) | Self::Postgres(entry) => Some(entry),
            Self::Failed { .. } => None,
        }
    }
}

impl Waiter {
    pub async fn result(&self, deadline: Instant) -> LoadResult {
        let (Admission::Started(slot) | Admission::Joined(slot)) = &self.0 else {
            return LoadResult::failed(Failure::Overloaded);
        };
        match timeout_at(deadline.into(), slot.wait()).await {
            Ok(result) => result.clone(),
            Err(_) => LoadResult::failed(Failure::Timeout),
        }
    }

    /// Whether another read had asked for the load first.
    pub fn has_joined(&self) -> bool {
        matches!(self.0, Admission::Joined(_))
    }
}

impl Asking<'_> {
    pub fn has_load_for(&self, request: &LoadRequest) -> bool {
        self.queue.has_load_for(request)
    }

    pub fn ask(&mut self, request: LoadRequest) -> Waiter {
        let was_idle = !self.queue.has_waiting();
        let admission = self.queue.ask(&mut self.group, request);
        match admission {
            // Otherwise a task is already due to come for the queue.
            Admission::Started(_) if was_idle => self.loader.has_work.notify_one(),
            Admission::Started(_) | Admission::Joined(_) => {}
            Admission::Refused => self.loader.meters.refusals.increment(1),
        }
        Waiter(admission)
    }
}

impl Loader {
    pub fn for_rows(cache: &Arc<Cache>, resource: &Arc<ResourceConfig>, tasks: &mut Tasks) -> Arc<Self> {
        let name = &resource.name;
        let breaker =
            Breaker::new(format!("resource {name}"), gauge!(names::BREAKER_OPEN, "resource" => name.clone()));
        let loader = Self::start(cache, resource, Arc::new(breaker), Loads::Rows, tasks);
        cache.loaders.lock().push(Arc::downgrade(&loader));
        tasks.spawn(loader.clone().keep_healing());
        loader
    }

    /// The loader for the queries of the same resource.
    pub fn for_queries(&self, tasks: &mut Tasks) -> Arc<Self> {
        Self::start(&self.cache, &self.resource, self.breaker.clone(), Loads::Queries, tasks)
    }

    fn start(
        cache: &Arc<Cache>,
        resource: &Arc<ResourceConfig>,
        breaker: Arc<Breaker>,
        origin: Loads,
        tasks: &mut Tasks,
    ) -> Arc<Self> {
        let counter = |metric: &'static str| counter!(metric, "resource" => resource.name.clone());
        let (batches, overlap, kind) = match origin {
            Loads::Rows => (cache.most_batches, Overlap::Allowed, "row"),
            Loads::Queries => (QUERY_BATCHES, Overlap::Never, "query"),
        };
        let loader = Arc::new(Self {
            cache: cache.clone(),
            resource: resource.clone(),
            origin,
            breaker,
            queue: Mutex::new(LoadQueue::new(Pace::new(cache.timeout, batches), overlap)),
            storing: Mutex::new(()),
            has_work: Notify::new(),
            meters: Meters {
                queries: counter(names::ORIGIN_QUERIES),
                rows: counter(names::ORIGIN_ROWS),
                duration: histogram!(names::ORIGIN_DURATION, "resource" => resource.name.clone(), "kind" => kind),
                errors: counter(names::ORIGIN_ERRORS),
                refreshes: counter(names::REFRESHES),
                refusals: counter(names::SHED),
            },
        });
        for _ in 0..batches {
            tasks.spawn(loader.clone().keep_loading());
        }
        loader
    }

    pub fn begin_group(&self) -> Asking<'_> {
        let now = Instant::now();
        let gives_way = self.resource.secondary && self.is_any_strained(now);
        let queue = self.queue.lock();
        Asking { loader: self, group: queue.begin_group(now, gives_way), queue }
    }

    /// A client can make up queries without end, and each may be slow. So only one that is cached, and was quick when
    /// it was last loaded, counts as a reload.
    pub fn charge(&self, query: &Query, client: Option<Client>) -> Charge {
        let earlier = self.cache.local.recheck(self.resource.id, &query.key);
        let was_quick = earlier.is_some_and(|earlier| earlier.own_load().is_some_and(|load| !load.was_slow));
        let tables = &query.document.locked;
        if self.resource.is_membership {
            Charge::membership(tables)
        } else if was_quick {
            Charge::reload(tables)
        } else {
            Charge::new_query(tables, client)
        }
    }

    /// Whether a breaker would fail a query at once.
    pub fn is_blocked(&self) -> bool {
        self.cache.postgres.breaker.is_open() || self.breaker.is_open()
    }

    fn is_any_strained(&self, now: Instant) -> bool {
        let loaders = self.cache.loaders.lock();
        loaders
            .iter()
            .filter_map(|loader| loader.upgrade())
            .any(|loader| loader.queue.lock().is_strained(now))
    }

    /// Takes batches from the queue and loads them. Never returns.
    async fn keep_loading(self: Arc<Self>) {
        loop {
            // Requests that have already arrived go first, so that their keys join this batch.
            tokio::task::yield_now().await;
            match self.next_batch() {
                (Next::Send(loads), state) => {
                    self.load_batch(state, loads).await;
                    self.queue.lock().end_batch();
                }
                (Next::WaitUntil(due), _) => drop(timeout_at(due.into(), self.has_work.notified()).await),
                (Next::Idle, state) => {
                    drop(state);
                    self.has_work.notified().await;
                }
            }
        }
    }

    async fn load_batch(self: &Arc<Self>, state: Arc<FeedState>, loads: Vec<Load>) {
        let mut batch = Batch::new(self, state.clone());
        let Some(shape) = state.shape(self.resource.id) else {
            return batch.fail(loads, Failure::Schema).await;
        };
        let loads = batch.try_tiers(loads).await;
        match self.origin {
            Loads::Rows => rows::load(&batch, shape, loads).await,
            Loads::Queries => loads.into_iter().for_each(|load| query::spawn(&batch, load)),
        }
    }

    fn next_batch(&self) -> (Next<LoadResult>, Arc<FeedState>) {
        let mut queue = self.queue.lock();
        // Under the lock, so that the state is no older than that of any read which has joined.
        let state = self.cache.feed.kept_state();
        let stamp_of = |subject: &Subject| state.stamp(subject.resources(&self.resource)).unwrap_or_default();
        let next = queue.next_batch(Instant::now(), stamp_of);
        if matches!(next, Next::Send(_)) && (queue.has_waiting() || queue.has_deferred()) {
            self.has_work.notify_one();
        }
        (next, state)
    }

    /// Ends a load, and answers its readers.
    fn finish(&self, load: Load, result: LoadResult) {
        let mut queue = self.queue.lock();
        queue.finish(&load);
        // The next load of a query has been waiting for this one.
        if self.origin == Loads::Queries && queue.has_deferred() {
            self.has_work.notify_one();
        }
        drop(queue);
        load.answer(result);
    }

    fn defer(&self, load: Load, delay: Duration) {
        self.queue.lock().defer(load, Instant::now() + delay);
        self.has_work.notify_one();
    }

    /// Replaces the local entry, or removes it, unless another load has seen the row after `position`.
    fn store_locally(&self, load: &Load, entry: Option<&Arc<Entry>>, position: Position) {
        let _storing = self.storing.lock();
        if !self.queue.lock().is_newest(load, position) {
            return;
        }
        match entry {
            Some(entry) => self.cache.local.insert(self.resource.id, load.key(), entry.clone()),
            None => self.cache.local.remove(self.resource.id, load.key()),
        }
    }

    async fn keep_healing(self: Arc<Self>) {
        self.breaker.heal(|| self.probe()).await;
    }

    async fn probe(&self) -> bool {
        let state = self.cache.feed.kept_state();
        let Some(shape) = state.shape(self.resource.id) else { return false };
        self.cache.postgres.can_load(shape, state.incarnation()).await
    }
}
