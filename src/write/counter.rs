//! Counters: Redis admits, Postgres decides.
//!
//! The orders for one counter wait in line. Whatever came while the last batch was out forms the
//! next, so a hot row is locked and updated once for many buyers. The copy in Redis can only refuse,
//! never grant, so nothing is oversold whatever happens to it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::turns::Party;
use super::{ResourceWriter, WriteError};
use crate::cache::SharedTier;
use crate::model::Key;
use crate::postgres::{Applied, Changes, Claim, Committed, Counter, Order, Settlement, Shape};

const MOST_ORDERS_IN_BATCH: usize = 1000;

type Outcome = Result<Applied, WriteError>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct CounterId {
    key: Key,
    column: String,
}

/// A counter is here for as long as a task serves it.
#[derive(Default)]
pub(super) struct WaitingOrders(Mutex<HashMap<CounterId, Vec<(Order, Buyer)>>>);

struct Buyer {
    reply: oneshot::Sender<Outcome>,
    _place: OwnedSemaphorePermit,
}

struct Sold {
    /// One for each order.
    outcomes: Vec<Outcome>,
    changes: Changes,
    /// The counter afterwards, if it is known.
    value: Option<i64>,
}

impl WaitingOrders {
    /// The next batch. If there is none, the counter is removed, and its task must end.
    fn take(&self, id: &CounterId) -> Option<(Vec<Order>, Vec<Buyer>)> {
        let mut counters = self.0.lock();
        let waiting = counters.get_mut(id)?;
        if waiting.is_empty() {
            counters.remove(id);
            return None;
        }
        Some(waiting.drain(..waiting.len().min(MOST_ORDERS_IN_BATCH)).unzip())
    }
}

impl ResourceWriter {
    /// Adds `delta` to a counter, unless that would take it below zero.
    pub async fn count(
        self: &Arc<Self>,
        key: Key,
        column: &str,
        delta: i64,
        idempotency_key: Option<&[u8]>,
    ) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        let claim =
            idempotency_key.map(|sent| Claim::of_service(sent, &(&self.resource.name, &key, column, delta)));
        let order =
            (Order { delta, claim, is_admitted: true }, Buyer { reply, _place: self.writer.place()? });
        match self.orders.0.lock().entry(CounterId { key, column: column.into() }) {
            Entry::Occupied(mut served) => served.get_mut().push(order),
            Entry::Vacant(idle) => {
                self.writer.tasks.spawn(self.clone().serve(idle.key().clone()));
                idle.insert(vec![order]);
            }
        }
        outcome.await.unwrap_or(Err(WriteError::Overloaded))
    }

    async fn serve(self: Arc<Self>, id: CounterId) {
        while let Some((orders, buyers)) = self.orders.take(&id) {
            let shape = self.writer.feed.state().shape(self.resource.id).cloned();
            let Some(shape) = shape else {
                answer(buyers, std::iter::repeat(Err(WriteError::ResourceRefused)));
                continue;
            };
            let sold = self.sell(&shape, &id, orders).await;
            // The next batch need not wait for the poll that these replies wait for.
            let (writer, resource) = (self.writer.clone(), self.resource.id);
            self.writer.tasks.spawn(async move {
                writer.absorb_write(&shape.target, sold.changes, Some(resource)).await;
                answer(buyers, sold.outcomes);
            });
        }
    }

    async fn sell(&self, shape: &Shape, id: &CounterId, mut orders: Vec<Order>) -> Sold {
        let (writer, resource, target) = (&self.writer, &self.resource, &*shape.target);
        let (key, column, announce) = (&id.key, id.column.as_str(), &writer.announcements(target));
        let counter = Counter { resource: &resource.name, target, announce, key, column };
        let shared = SharedTier::of(writer.redis.as_deref(), &writer.feed.state(), resource);
        // Each spelling of a key would have a copy of its own.
        let shared = shared.filter(|_| !shape.table.is_case_blind);
        let Some(copy) = shared.map(|tier| tier.redis.counter_copy(&tier.namespace, key, column)) else {
            return self.settle(&counter, &orders).await;
        };

        let (max_lag, mut generation) = (writer.config.feed.max_lag, None);
        let amounts: Vec<_> = orders.iter().map(|order| -order.delta).collect();
        if amounts.iter().all(|amount| *amount > 0)
            && let Ok((current, admitted)) = copy.admit(&amounts, max_lag).await
        {
            generation = Some(current);
            for (order, is_admitted) in orders.iter_mut().zip(admitted) {
                order.is_admitted = is_admitted;
            }
        }
        if orders.iter().all(|order| !order.is_admitted) {
            // A repeat still gets its first reply.
            if orders.iter().any(|order| order.claim.is_some()) {
                return self.settle(&counter, &orders).await;
            }
            let outcomes = vec![Ok(counter.insufficient()); orders.len()];
            return Sold { outcomes, changes: Changes::none(), value: None };
        }

        let sent = Instant::now();
        let sold = self.settle(&counter, &orders).await;
        let _ = match generation.zip(sold.value) {
            // The copy ends within the bound, so a restock by SQL sells by then.
            Some((generation, value)) => {
                copy.set(generation, value, max_lag.saturating_sub(sent.elapsed())).await
            }
            None => copy.delete().await,
        };
        sold
    }

    /// Settles the orders together, or one by one if Postgres asks for that.
    async fn settle(&self, counter: &Counter<'_>, orders: &[Order]) -> Sold {
        let mut sold = Sold { outcomes: Vec::new(), changes: Changes::none(), value: None };
        let (mut size, mut is_value_known) = (orders.len(), true);
        while let Some(part) = orders[sold.outcomes.len()..].chunks(size).next() {
            match self.in_turn(Party::Service, self.writer.postgres.writes.count(counter, part)).await {
                Ok(Committed { result: Settlement::Separately, .. }) => size = 1,
                Ok(Committed { result: Settlement::Done { outcomes, value }, changes }) => {
                    sold.outcomes.extend(outcomes.into_iter().map(Ok));
                    sold.changes.add(changes);
                    is_value_known &= value.is_some();
                    sold.value = value.filter(|_| is_value_known);
                }
                Err(error) => {
                    sold.outcomes.resize(orders.len(), Err(error));
                    sold.value = None;
                }
            }
        }
        sold
    }
}

fn answer(buyers: Vec<Buyer>, outcomes: impl IntoIterator<Item = Outcome>) {
    for (buyer, outcome) in buyers.into_iter().zip(outcomes) {
        let _ = buyer.reply.send(outcome);
    }
}
