//! Counters: Redis admits, Postgres decides.
//!
//! The orders for one counter queue at a till. Whatever queued while the last batch was out forms
//! the next, so a hot row is locked and updated once for many buyers. The copy in Redis can only
//! refuse, never grant, so nothing is oversold whatever happens to it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{WriteError, Writer, claim};
use crate::key::{Key, KeyKind};
use crate::postgres::{Applied, Changes, Committed, Incarnation, Order, Sale, Settled, Shape};
use crate::resource::Resource;

const MOST_ORDERS_IN_BATCH: usize = 1000;

type Outcome = Result<Applied, WriteError>;

/// A counter: resource, key and column.
type Till = (usize, Key, String);

/// A till is here for as long as a task serves it.
#[derive(Default)]
pub(super) struct Tills(Mutex<HashMap<Till, Vec<(Order, Buyer)>>>);

struct Buyer {
    reply: oneshot::Sender<Outcome>,
    _place: OwnedSemaphorePermit,
}

impl Tills {
    /// The next batch; if there is none, the till is closed.
    fn take(&self, till: &Till) -> Option<(Vec<Order>, Vec<Buyer>)> {
        let mut tills = self.0.lock();
        match tills.get_mut(till).filter(|queue| !queue.is_empty()) {
            Some(queue) => Some(queue.drain(..queue.len().min(MOST_ORDERS_IN_BATCH)).unzip()),
            None => tills.remove(till).and(None),
        }
    }
}

impl Writer {
    /// Adds `delta` to a counter, unless that would take it below zero.
    pub async fn count(
        self: &Arc<Self>,
        resource: &Arc<Resource>,
        key: Key,
        column: &str,
        delta: i64,
        idempotency_key: Option<&[u8]>,
    ) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        let claim = idempotency_key.map(|sent| claim(sent, &(&resource.name, &key, column, delta)));
        let order = (Order { delta, claim, is_admitted: true }, Buyer { reply, _place: self.place()? });
        match self.tills.0.lock().entry((resource.index, key, column.to_owned())) {
            Entry::Occupied(mut open) => open.get_mut().push(order),
            Entry::Vacant(closed) => {
                self.tasks.spawn(self.clone().serve(resource.clone(), closed.key().clone()));
                closed.insert(vec![order]);
            }
        }
        outcome.await.unwrap_or(Err(WriteError::Overloaded))
    }

    async fn serve(self: Arc<Self>, resource: Arc<Resource>, till: Till) {
        while let Some((orders, buyers)) = self.tills.take(&till) {
            let shape = self.stores.feed.view().shape(resource.index).cloned();
            let Some(shape) = shape else { continue };
            let (outcomes, changes) = self.sell(&resource, &shape, &till, orders).await;
            // The next batch need not wait for the poll that these replies wait for.
            let (writer, resource) = (self.clone(), resource.clone());
            self.tasks.spawn(async move {
                writer.absorb(writer.complete(&shape.target, changes), Some(&resource)).await;
                for (buyer, outcome) in buyers.into_iter().zip(outcomes) {
                    let _ = buyer.reply.send(outcome);
                }
            });
        }
    }

    async fn sell(
        &self,
        resource: &Resource,
        shape: &Shape,
        till: &Till,
        mut orders: Vec<Order>,
    ) -> (Vec<Outcome>, Changes) {
        let (_, key, column) = till;
        let range = match shape.column(column).and_then(|column| column.key_kind()) {
            Some(KeyKind::Integer { min, max }) => min..=max,
            _ => 0..=0,
        };
        let announce = self.announcements(&shape.target);
        let sale =
            Sale { resource: &resource.name, target: &shape.target, announce: &announce, key, column, range };

        let shared = self.stores.shared_tier(&self.stores.feed.view(), resource);
        if let Some((redis, namespace)) = &shared
            && orders.iter().all(|order| order.delta < 0)
        {
            let amounts: Vec<_> = orders.iter().map(|order| -order.delta).collect();
            let admitted = redis.admit(namespace, key, column, &amounts).await.unwrap_or_default();
            orders.iter_mut().zip(admitted).for_each(|(order, is_admitted)| order.is_admitted = is_admitted);
        }
        let any_admitted = orders.iter().any(|order| order.is_admitted);
        if !any_admitted && orders.iter().all(|order| order.claim.is_none()) {
            return (vec![Ok(sale.insufficient()); orders.len()], Some(Vec::new()));
        }

        let sent = Instant::now();
        let (outcomes, changes, value) = self.settle(resource, &sale, &orders).await;
        if let Some((redis, namespace)) = shared.filter(|_| any_admitted) {
            // The copy ends within the bound, so a restock by anyone sells by then.
            let life = self.stores.config.feed.max_lag.saturating_sub(sent.elapsed());
            let _ = redis.copy_counter(&namespace, key, column, value, life).await;
        }
        (outcomes, changes)
    }

    /// Settles the orders together; or singly, if their sum breaks a constraint.
    async fn settle(
        &self,
        resource: &Resource,
        sale: &Sale<'_>,
        orders: &[Order],
    ) -> (Vec<Outcome>, Changes, Option<i64>) {
        let postgres = &self.stores.postgres;
        let (mut outcomes, mut changes, mut value) = (Vec::new(), Some(Vec::new()), None);
        let mut size = orders.len();
        while let Some(part) = orders[outcomes.len()..].chunks(size).next() {
            let count = |expected: Option<Incarnation>| async move {
                postgres.count(sale, part, expected.as_ref()).await
            };
            match self.on_primary(resource, count).await {
                Ok(Committed { result: Settled { outcomes: settled, value: left }, changes: more }) => {
                    outcomes.extend(settled.into_iter().map(Ok));
                    changes = changes.zip(more).map(|(known, more)| [known, more].concat());
                    value = left;
                }
                Err(WriteError::Postgres(error)) if size > 1 && error.is_refusal() => size = 1,
                Err(error) => {
                    outcomes.resize(orders.len(), Err(error));
                    value = None;
                }
            }
        }
        (outcomes, changes, value)
    }
}
