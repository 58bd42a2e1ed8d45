//! One resource's loads: those in flight, those that wait, and its breaker and counters.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, counter, gauge};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::flight::Flight;
use super::pace::Pace;
use super::{Entry, Outcome};
use crate::breaker::Breaker;
use crate::key::Key;
use crate::resource::Resource;
use crate::stamp::Need;
use crate::telemetry::metrics as names;

/// A flight's part in a batch.
pub struct Leg {
    pub flight: Arc<Flight>,
    /// `None` skips the tiers.
    pub need: Option<Need>,
    /// The expired entry that it refreshes.
    pub replaces: Option<Arc<Entry>>,
}

pub struct Lane {
    pub resource: Arc<Resource>,
    pub breaker: Breaker,
    pub queue: Mutex<Queue>,
    pub work: Notify,
    pub pace: Pace,
    pub reads: [Counter; Outcome::SOURCES.len()],
    pub queries: Counter,
    pub rows: Counter,
    pub errors: Counter,
    pub refreshes: Counter,
    pub shed: Counter,
}

#[derive(Default)]
pub struct Queue {
    /// The latest flight of each key, queued or out.
    pub flights: HashMap<Key, Arc<Flight>>,
    /// The flights of one request stay together, so that they cost one query.
    pub waiting: VecDeque<(Instant, Vec<Arc<Flight>>)>,
    /// The number of flights in `waiting`.
    pub length: usize,
    pub batches_out: usize,
    /// Flights whose key another instance is loading, and when to look again.
    pub deferred: Vec<(Instant, Arc<Flight>)>,
}

impl Lane {
    pub fn new(resource: &Arc<Resource>, pace: Pace) -> Self {
        let name = &resource.name;
        let counter = |metric: &'static str| counter!(metric, "resource" => name.clone());
        Self {
            breaker: Breaker::new(
                format!("resource {name}"),
                gauge!(names::BREAKER_OPEN, "resource" => name.clone()),
            ),
            queue: Mutex::default(),
            work: Notify::new(),
            pace,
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
    pub fn delay(&self, now: Instant) -> Duration {
        self.waiting.front().map_or(Duration::ZERO, |(since, _)| now.saturating_duration_since(*since))
    }

    pub fn take(&mut self, most: usize, now: Instant) -> Vec<Arc<Flight>> {
        let due: Vec<_> =
            self.deferred.extract_if(.., |(due, _)| *due <= now).map(|(_, flight)| flight).collect();
        if !due.is_empty() {
            let since = self.waiting.front().map_or(now, |(since, _)| *since);
            self.length += due.len();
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
        self.length -= taken.len();
        taken
    }
}
