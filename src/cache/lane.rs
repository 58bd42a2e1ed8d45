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
use crate::stamp::{Need, Position};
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
    /// Held from deciding that a row is the newest until the local tier has it.
    pub storing: Mutex<()>,
    pub work: Notify,
    pub pace: Pace,
    pub reads: [Counter; Outcome::SOURCES.len()],
    pub queries: Counter,
    pub rows: Counter,
    pub errors: Counter,
    pub refreshes: Counter,
    pub shed: Counter,
}

/// The loads of one key, from the first that is asked for until the last has ended.
#[derive(Default)]
pub struct Loads {
    /// The one that a read may join.
    pub latest: Option<Arc<Flight>>,
    pub unfinished: usize,
    /// The highest position at which one of them has seen the row.
    newest: Position,
}

#[derive(Default)]
pub struct Queue {
    pub flights: HashMap<Key, Loads>,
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
            storing: Mutex::new(()),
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

    /// Notes that a load saw the key at `position`, and says whether none has seen it at a higher one.
    pub fn is_newest(&self, key: &Key, position: Position) -> bool {
        let mut queue = self.queue.lock();
        let Some(loads) = queue.flights.get_mut(key) else { return true };
        loads.newest = loads.newest.max(position);
        loads.newest == position
    }

    /// Forgets a flight that has landed.
    pub fn retire(&self, flight: &Flight) {
        let mut queue = self.queue.lock();
        let Some(loads) = queue.flights.get_mut(&flight.key) else { return };
        loads.latest.take_if(|latest| std::ptr::eq(&**latest, flight));
        loads.unfinished -= 1;
        if loads.unfinished == 0 {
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
