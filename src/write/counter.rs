//! Counters: Redis admits, Postgres decides.
//!
//! The orders for one counter wait in line, so a hot row is locked and updated once for many buyers. The copy in
//! Redis can only refuse, never grant, so nothing is oversold whatever happens to it.

use std::iter;
use std::sync::Arc;
use std::time::Instant;

use super::combiner::{Combiner, answer};
use super::{WriteError, Writer, aftermath};
use crate::admission::{Charge, Ticket};
use crate::cache::SharedTier;
use crate::config::ResourceConfig;
use crate::model::Key;
use crate::postgres::{Applied, Changes, CounterColumn, CounterOrder, ReceiptKey, Settlement, Shape};

const MOST_ORDERS_IN_BATCH: usize = 1000;

/// The counters of one resource.
pub struct Counters {
    writer: Arc<Writer>,
    resource: Arc<ResourceConfig>,
    /// Each order holds its place among the writes that are under way.
    combiner: Combiner<CounterId, (CounterOrder, Ticket), Applied>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct CounterId {
    key: Key,
    column: String,
}

struct Sold {
    /// One for each order.
    outcomes: Vec<Result<Applied, WriteError>>,
    changes: Changes,
    /// The counter afterwards, if it is known.
    value: Option<i64>,
}

impl Counters {
    pub(super) fn new(writer: &Arc<Writer>, resource: &Arc<ResourceConfig>) -> Self {
        // A second task would only wait for the row that the first has locked.
        let combiner = Combiner::new(MOST_ORDERS_IN_BATCH, 1);
        Self { writer: writer.clone(), resource: resource.clone(), combiner }
    }

    /// Adds `delta` to a counter, unless that would take it below zero.
    pub async fn count(
        self: &Arc<Self>,
        key: Key,
        column: &str,
        delta: i64,
        idempotency_key: Option<&[u8]>,
    ) -> Result<Applied, WriteError> {
        let request = (&self.resource.name, &key, column, delta);
        let receipt_key = idempotency_key.map(|sent| ReceiptKey::of_service(sent, &request));
        let place = self.writer.place(Charge::write(self.shape()?.target.table_id()))?;
        let order = CounterOrder { delta, receipt_key, is_admitted: true };
        let id = CounterId { key, column: column.into() };
        let start_task = || drop(self.writer.tasks.spawn(self.clone().serve(id.clone())));
        self.combiner.submit(&id, (order, place), self.writer.config.database.timeout, start_task).await
    }

    fn shape(&self) -> Result<Arc<Shape>, WriteError> {
        self.writer.feed.state().shape(self.resource.id).cloned().ok_or(WriteError::ResourceRefused)
    }

    async fn serve(self: Arc<Self>, id: CounterId) {
        while self.combiner.keeps_task(&id) {
            let (orders, senders) = self.combiner.take(&id);
            let (orders, places): (Vec<_>, Vec<_>) = orders.into_iter().unzip();
            let Ok(shape) = self.shape() else {
                answer(senders, iter::repeat(Err(WriteError::ResourceRefused)));
                continue;
            };
            let sold = self.sell(&shape, &id, orders).await;
            // The next batch need not wait for the poll that these replies wait for.
            let (writer, resource) = (self.writer.clone(), self.resource.id);
            self.writer.tasks.spawn(async move {
                aftermath::absorb(&writer, &shape.target, sold.changes, Some(resource)).await;
                drop(places);
                answer(senders, sold.outcomes);
            });
        }
    }

    async fn sell(&self, shape: &Shape, id: &CounterId, mut orders: Vec<CounterOrder>) -> Sold {
        let (writer, resource, target) = (&self.writer, &self.resource, &*shape.target);
        let (key, column, announce) =
            (&id.key, id.column.as_str(), &aftermath::announcements(writer, target));
        let counter = CounterColumn { resource: &resource.name, target, announce, key, column };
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
            if orders.iter().any(|order| order.receipt_key.is_some()) {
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
    async fn settle(&self, counter: &CounterColumn<'_>, orders: &[CounterOrder]) -> Sold {
        let mut sold = Sold { outcomes: Vec::new(), changes: Changes::none(), value: None };
        let (mut size, mut is_value_known) = (orders.len(), true);
        while let Some(part) = orders[sold.outcomes.len()..].chunks(size.max(1)).next() {
            let settled = async {
                let ticket = self.writer.admit(Charge::write(counter.target.table_id())).await?;
                Ok(self.writer.postgres.writes.count(ticket, counter, part).await?)
            };
            match settled.await {
                Ok(None) => size = 1,
                Ok(Some(Settlement { outcomes, value, changes })) => {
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
