//! The loader's queue: single-flight, batching, and the bound on Postgres's load.
//!
//! Loads run on the loader's own tasks, so a client that leaves cancels nobody. Whatever queued
//! while the last batch was out forms the next, so there is no timer to tune. The queue is bounded
//! by how long its head has waited: when Postgres falls behind, the excess is refused at once.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use metrics::{Counter, counter, gauge};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::batch::{Batch, Leg};
use super::flight::{Ask, Flight, Landing, Ticket};
use super::{Cache, Failure, Outcome};
use crate::breaker::Breaker;
use crate::key::Key;
use crate::postgres::BATCH_BYTES;
use crate::resource::Resource;
use crate::telemetry::metrics as names;

const MOST_KEYS_IN_BATCH: usize = 256;
const MOST_KEYS_IN_FLIGHT: usize = 32_768;
/// Loads are refused once the queue's head has waited `database.timeout` divided by this.
const SHED_AFTER: u32 = 4;
/// The same for a `secondary` resource, and the head of any resource's queue.
const SHED_SECONDARY_AFTER: u32 = 20;

/// One resource's share of the loader.
pub struct Lane {
    pub resource: Arc<Resource>,
    pub breaker: Breaker,
    queue: Mutex<Queue>,
    work: Notify,
    /// The mean size of recent rows, by which a batch is kept near [`BATCH_BYTES`].
    pub row_bytes: AtomicUsize,
    pub reads: [Counter; Outcome::SOURCES.len()],
    pub queries: Counter,
    pub rows: Counter,
    pub errors: Counter,
    pub refreshes: Counter,
    shed: Counter,
}

#[derive(Default)]
struct Queue {
    /// The latest flight of each key, queued or out.
    flights: HashMap<Key, Arc<Flight>>,
    /// The flights of one request stay together, so that they cost one query.
    waiting: VecDeque<(Instant, Vec<Arc<Flight>>)>,
    /// Flights whose key another instance is loading, and when to look again.
    deferred: Vec<(Instant, Arc<Flight>)>,
}

impl Lane {
    pub fn new(resource: &Arc<Resource>) -> Self {
        let name = &resource.name;
        let counter = |metric: &'static str| counter!(metric, "resource" => name.clone());
        Self {
            breaker: Breaker::new(
                format!("resource {name}"),
                gauge!(names::BREAKER_OPEN, "resource" => name.clone()),
            ),
            queue: Mutex::default(),
            work: Notify::new(),
            row_bytes: AtomicUsize::new(0),
            reads: Outcome::SOURCES
                .map(|source| counter!(names::READS, "resource" => name.clone(), "source" => source)),
            queries: counter(names::ORIGIN_QUERIES),
            rows: counter(names::ORIGIN_ROWS),
            errors: counter(names::ORIGIN_ERRORS),
            refreshes: counter(names::REFRESHES),
            shed: counter(names::SHED),
            resource: resource.clone(),
        }
    }

    /// Queues a flight again, to leave after `delay`.
    pub fn defer(&self, leg: Leg, delay: Duration) {
        // One that answered early, from Redis, must not take new reads as if it had yet to leave.
        if leg.flight.has_landed() {
            return self.retire(&leg.flight);
        }
        let mut queue = self.queue.lock();
        leg.flight.turn_back(leg.need.is_none());
        queue.deferred.push((Instant::now() + delay, leg.flight));
        self.work.notify_one();
    }

    /// Whether a later load of the flight's key has already ended.
    pub fn has_outrun(&self, flight: &Flight) -> bool {
        flight.is_overtaken() && !self.queue.lock().flights.contains_key(&flight.key)
    }

    /// Forgets a flight that has landed.
    pub fn retire(&self, flight: &Flight) {
        let mut queue = self.queue.lock();
        if !flight.is_overtaken() {
            queue.flights.remove(&flight.key);
        }
    }
}

impl Queue {
    fn delay(&self, now: Instant) -> Duration {
        self.waiting.front().map_or(Duration::ZERO, |(since, _)| now.saturating_duration_since(*since))
    }

    fn take(&mut self, most: usize, now: Instant) -> Vec<Arc<Flight>> {
        let due: Vec<_> =
            self.deferred.extract_if(.., |(due, _)| *due <= now).map(|(_, flight)| flight).collect();
        if !due.is_empty() {
            let since = self.waiting.front().map_or(now, |(since, _)| *since);
            self.waiting.push_front((since, due));
        }
        let mut taken = Vec::new();
        while let Some((_, group)) = self.waiting.front_mut() {
            if taken.len() + group.len() > most {
                if taken.is_empty() {
                    taken.extend(group.drain(..most));
                }
                break;
            }
            taken.append(group);
            self.waiting.pop_front();
        }
        taken
    }
}

impl Cache {
    pub(super) fn submit_one(&self, resource: &Resource, ask: Ask) -> Ticket {
        self.boarding(resource, |board| board(ask))
    }

    /// A ticket for each ask, in order.
    pub(super) fn submit(&self, resource: &Resource, asks: Vec<Ask>) -> Vec<Ticket> {
        if asks.is_empty() {
            return Vec::new();
        }
        self.boarding(resource, |board| asks.into_iter().map(board).collect())
    }

    /// Lends `request` a function that puts an ask on a flight, and queues the new flights as one group.
    fn boarding<T>(
        &self,
        resource: &Resource,
        request: impl FnOnce(&mut dyn FnMut(Ask) -> Ticket) -> T,
    ) -> T {
        let (lane, now, timeout) =
            (&self.lanes[resource.index], Instant::now(), self.stores.config.database.timeout);
        let gives_way = resource.secondary
            && self.lanes.iter().any(|lane| lane.queue.lock().delay(now) > timeout / SHED_SECONDARY_AFTER);
        let mut queue = lane.queue.lock();
        let is_late = gives_way || queue.delay(now) > timeout / SHED_AFTER;
        let mut group = Vec::new();
        let tickets = request(&mut |ask| {
            let earlier = queue.flights.get(&ask.key).cloned();
            if let Some(flight) = earlier.clone().filter(|flight| flight.join(ask.need)) {
                return Ticket { flight, is_shared: true };
            }
            let flight = Arc::new(Flight::new(ask, now, earlier.is_some()));
            if is_late || queue.flights.len() >= MOST_KEYS_IN_FLIGHT {
                lane.shed.increment(1);
                flight.land(Landing::Failed(Failure::Overloaded, None));
            } else {
                earlier.inspect(|earlier| earlier.overtake());
                queue.flights.insert(flight.key.clone(), flight.clone());
                group.push(flight.clone());
            }
            Ticket { flight, is_shared: false }
        });
        if !group.is_empty() {
            queue.waiting.push_back((now, group));
            lane.work.notify_one();
        }
        tickets
    }

    /// Takes batches from a resource's queue and loads them. Never returns.
    pub async fn keep_loading(&self, resource: usize) {
        let lane = &self.lanes[resource];
        loop {
            match self.next_batch(lane) {
                Ok(batch) => batch.fly().await,
                Err(None) => lane.work.notified().await,
                Err(Some(due)) => drop(tokio::time::timeout_at(due.into(), lane.work.notified()).await),
            }
        }
    }

    /// A batch, or else the time at which a deferred flight is due.
    fn next_batch<'a>(&'a self, lane: &'a Lane) -> Result<Batch<'a>, Option<Instant>> {
        let most = (BATCH_BYTES / lane.row_bytes.load(Relaxed).max(1)).clamp(1, MOST_KEYS_IN_BATCH);
        let mut queue = lane.queue.lock();
        let flights = queue.take(most, Instant::now());
        if flights.is_empty() {
            return Err(queue.deferred.iter().map(|(due, _)| *due).min());
        }
        if !queue.waiting.is_empty() || !queue.deferred.is_empty() {
            lane.work.notify_one();
        }
        // Under the lock, so that the view is no older than that of any read which has joined.
        let view = Arc::clone(&self.stores.feed.view());
        let stamp = view.stamp(lane.resource.index).unwrap_or_default();
        let legs = flights.into_iter().map(|flight| {
            let is_direct = flight.depart(stamp);
            let need = view.need(lane.resource.index, flight.key.hash()).filter(|_| !is_direct);
            Leg { replaces: flight.replaces.clone(), flight, need }
        });
        let legs = legs.collect();
        Ok(Batch::new(self, lane, view, legs))
    }

    /// Why a query for the resource would fail at once, if it would.
    pub(super) fn obstacle(&self, resource: &Resource) -> Option<Failure> {
        (self.stores.postgres.breaker.is_open() || self.breaker(resource).is_open())
            .then_some(Failure::Postgres)
    }
}
