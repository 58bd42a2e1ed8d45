//! When more direct writes are under way than the connections can keep up with, they commit in groups.

use std::iter;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::combiner::{Combiner, answer};
use super::{WriteError, Writer, aftermath};
use crate::admission::{Charge, TableId};
use crate::postgres::{Applied, BatchKind, Change, Committed, PendingWrite, ReceiptKey};

/// Each may take an advisory lock, and Postgres plans for 64 locks in a transaction.
pub const MOST_IN_GROUP: usize = 64;
/// A larger body gains little from a group, which would copy it once more.
const MOST_GROUPED_BYTES: usize = 32 << 10;
/// Once a group has been out for this long, a new task takes its place, so that the line can use another connection.
const SLOW_GROUP: Duration = Duration::from_millis(200);

pub struct DirectWrite {
    pub change: Change,
    pub receipt_key: Option<ReceiptKey>,
}

/// The groups of one resource.
pub struct WriteGroups {
    writer: Arc<Writer>,
    resource: String,
    combiner: Combiner<TableId, Arc<DirectWrite>, Option<Applied>>,
}

impl DirectWrite {
    pub fn pending(&self) -> PendingWrite<'_> {
        PendingWrite { change: &self.change, receipt_key: self.receipt_key.as_ref(), queued_at: None }
    }
}

impl WriteGroups {
    pub fn new(writer: &Arc<Writer>, resource: &str) -> Self {
        Self {
            writer: writer.clone(),
            resource: resource.into(),
            combiner: Combiner::new(MOST_IN_GROUP, usize::MAX),
        }
    }

    /// Commits a write of the service's, and makes it known. `None` if it has had no effect, and must go on by itself.
    pub async fn commit(self: &Arc<Self>, write: &Arc<DirectWrite>) -> Result<Option<Applied>, WriteError> {
        let body_bytes: usize = write.change.values.values().map(|value| value.get().len()).sum();
        if body_bytes > MOST_GROUPED_BYTES || !self.writer.postgres.writes.may_join_a_group(&write.change) {
            return Ok(None);
        }
        let (table, patience) = (write.change.target.table_id(), self.writer.config.database.timeout);
        self.combiner.submit(&table, write.clone(), patience, || self.start_task(table)).await
    }

    fn start_task(self: &Arc<Self>, table: TableId) {
        self.writer.tasks.spawn(self.clone().serve(table));
    }

    async fn serve(self: Arc<Self>, table: TableId) {
        let mut is_replaced = false;
        while !is_replaced && self.combiner.keeps_task(&table) {
            let ticket = match self.writer.admit(Charge::write(table)).await {
                // Each write gives up when it has waited for that long itself.
                Err(WriteError::Overloaded) => continue,
                ticket => ticket,
            };
            let (group, senders) = self.combiner.take(&table);
            let Some(target) = group.first().map(|first| first.change.target.clone()) else { continue };
            let writes: Vec<_> = group.iter().map(|write| write.pending()).collect();
            let mut work = pin!(async {
                Ok(self
                    .writer
                    .postgres
                    .writes
                    .commit(ticket?, &self.resource, BatchKind::Group, &writes)
                    .await?)
            });
            let committed = match timeout(SLOW_GROUP, &mut work).await {
                Ok(committed) => committed,
                Err(_) => {
                    is_replaced = true;
                    self.start_task(table);
                    work.await
                }
            };
            match committed {
                Ok(Committed { outcomes, changes, .. }) => {
                    // The next group need not wait for the poll that these replies wait for.
                    let writer = self.writer.clone();
                    self.writer.tasks.spawn(async move {
                        aftermath::absorb(&writer, &target, changes, None).await;
                        answer(senders, outcomes.into_iter().map(Ok));
                    });
                }
                Err(error) => answer(senders, iter::repeat(Err(error))),
            }
        }
    }
}
