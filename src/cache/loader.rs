//! The loader: single-flight, batching, and the bound on Postgres's load.
//!
//! Loads run on the loader's own tasks, so a client that leaves cancels nobody. Whatever queued
//! while the last batch was out forms the next, so an idle loader delays nobody. The queue is bounded
//! by how long a load would wait: when Postgres falls behind, the excess is refused at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::Batch;
use super::flight::{Ask, Flight, Landing, Ticket};
use super::lane::{Lane, Leg};
use super::{Cache, Failure};
use crate::resource::Resource;

/// Small batches cost more for each key. So with this many out, the other loaders step in only
/// for a full batch, or one that has waited [`RESERVE_DELAY`].
const EAGER_LOADERS: usize = 2;
const RESERVE_DELAY: Duration = Duration::from_millis(2);
const MOST_KEYS_IN_FLIGHT: usize = 32_768;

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
        let (lane, now) = (&self.lanes[resource.index], Instant::now());
        let gives_way = resource.secondary
            && self.lanes.iter().any(|lane| lane.pace.is_strained(lane.queue.lock().delay(now)));
        let mut queue = lane.queue.lock();
        let is_late = gives_way || lane.pace.is_full(queue.delay(now), queue.length);
        let mut group = Vec::new();
        let tickets = request(&mut |ask| {
            let earlier = queue.flights.get(&ask.key).and_then(|loads| loads.latest.clone());
            if let Some(flight) = earlier.clone().filter(|flight| flight.join(ask.need)) {
                return Ticket { flight, is_shared: true };
            }
            let flight = Arc::new(Flight::new(ask, now, earlier.is_some()));
            if is_late || queue.flights.len() >= MOST_KEYS_IN_FLIGHT {
                lane.shed.increment(1);
                flight.land(Landing::Failed(Failure::Overloaded, None));
            } else {
                let loads = queue.flights.entry(flight.key.clone()).or_default();
                loads.latest = Some(flight.clone());
                loads.unfinished += 1;
                group.push(flight.clone());
            }
            Ticket { flight, is_shared: false }
        });
        if !group.is_empty() {
            // Otherwise a loader is already due to come for the queue.
            if queue.waiting.is_empty() {
                lane.work.notify_one();
            }
            queue.length += group.len();
            queue.waiting.push_back((now, group));
        }
        tickets
    }

    /// Takes batches from a resource's queue and loads them. Never returns.
    pub async fn keep_loading(&self, resource: usize) {
        let lane = &self.lanes[resource];
        loop {
            // Requests that have already arrived go first, so that their keys join this batch.
            tokio::task::yield_now().await;
            match self.next_batch(lane) {
                Ok(batch) => {
                    batch.fly().await;
                    lane.queue.lock().batches_out -= 1;
                }
                Err(None) => lane.work.notified().await,
                Err(Some(due)) => drop(tokio::time::timeout_at(due.into(), lane.work.notified()).await),
            }
        }
    }

    /// A batch, or else the time to look again.
    fn next_batch<'a>(&'a self, lane: &'a Lane) -> Result<Batch<'a>, Option<Instant>> {
        let mut queue = lane.queue.lock();
        let (now, most) = (Instant::now(), lane.pace.batch_size());
        if queue.batches_out >= EAGER_LOADERS
            && (1..most).contains(&queue.length)
            && queue.delay(now) < RESERVE_DELAY
        {
            return Err(Some(now + RESERVE_DELAY));
        }
        let flights = queue.take(most, now);
        if flights.is_empty() {
            return Err(queue.deferred.iter().map(|(due, _)| *due).min());
        }
        queue.batches_out += 1;
        if !queue.waiting.is_empty() || !queue.deferred.is_empty() {
            lane.work.notify_one();
        }
        // Under the lock, so that the view is no older than that of any read which has joined.
        let view = self.stores.feed.kept_view();
        let stamp = view.stamp(lane.resource.index).unwrap_or_default();
        let legs = flights.into_iter().map(|flight| {
            let is_direct = flight.depart(stamp);
            let need = view.need(lane.resource.index, flight.key.hash()).filter(|_| !is_direct);
            Leg { replaces: flight.replaces.clone(), flight, need }
        });
        let legs = legs.collect();
        Ok(Batch::new(self, lane, view, legs))
    }
}
