//! The transactions of writes: a batch of changes, or orders for a counter.
//!
//! A write has the effect that it has in the application's own session, or is refused.

mod apply;
mod assignment;
mod batch;
mod change;
mod counter;
mod expiry;
mod limits;
mod objection;
mod outcome;
mod owner;
mod receipt_key;
mod receipts;
mod references;
mod rights;
mod run;
mod statements;
mod table;
mod transaction;

use std::sync::Arc;

use futures_util::FutureExt;

use self::batch::WriteBatch;
pub use self::batch::{BatchKind, Committed, PendingWrite};
pub use self::change::{Announcement, Change, Edit, Queued, Values};
pub use self::counter::{CounterColumn, CounterOrder, Settlement};
pub use self::outcome::{Applied, FieldError, Refusal};
pub use self::receipt_key::ReceiptKey;
use self::receipts::Receipts;
pub use self::receipts::{Receipt, Replay};
pub use self::rights::{Readable, Rights, Rule, Served};
use self::table::SeenTables;
use self::transaction::Transaction;
use super::connection::{Mode, Pool};
use super::sweep::Sweep;
use super::{Error, ErrorCause, Installation};
use crate::admission::{Charge, Ticket};

/// Commits writes, and keeps their receipts.
pub struct Writes {
    pub(super) pool: Pool,
    upkeep: Arc<Pool>,
    tables: SeenTables,
    direct_expiry: Sweep,
    queued_expiry: Sweep,
}

impl Writes {
    pub(super) fn new(pool: Pool, upkeep: Arc<Pool>) -> Self {
        let (direct_expiry, queued_expiry) = Default::default();
        Self { pool, upkeep, tables: SeenTables::default(), direct_expiry, queued_expiry }
    }

    /// Waits for up to `database.timeout` for the right to one connection.
    pub async fn admit(&self, charge: Charge) -> Result<Arc<Ticket>, Error> {
        self.pool.admit(charge, self.pool.timeout()).await
    }

    pub async fn commit(
        &self,
        ticket: Arc<Ticket>,
        resource: &str,
        kind: BatchKind<'_>,
        writes: &[PendingWrite<'_>],
    ) -> Result<Committed, Error> {
        let work = self.pool.run(&ticket, Mode::Transaction, |db| {
            WriteBatch::commit(Transaction::new(&mut db.conn, &self.tables), resource, kind, writes).boxed()
        });
        match (work.await, kind) {
            // Each write gets its own verdict when it goes on by itself.
            (Err(error), BatchKind::Group) if error.cause() != ErrorCause::Server => {
                Ok(Committed::nothing(writes.len()))
            }
            (committed, _) => committed,
        }
    }

    /// Whether a group is likely to apply the change.
    pub fn may_join_a_group(&self, change: &Change) -> bool {
        run::seems_plain(change, &self.tables, run::Time::Own)
    }

    /// `None` if a constraint or a trigger objected to the orders' sum, or changed it. Nothing was done then, and
    /// each order has to be settled by itself.
    pub async fn count(
        &self,
        ticket: Arc<Ticket>,
        counter: &CounterColumn<'_>,
        orders: &[CounterOrder],
    ) -> Result<Option<Settlement>, Error> {
        let work = self.pool.run(&ticket, Mode::Transaction, |db| {
            counter.settle(Transaction::new(&mut db.conn, &self.tables), orders).boxed()
        });
        match work.await {
            Err(error) if orders.len() == 1 => Ok(Some(Settlement::of_one(Applied::verdict(error)?))),
            Err(error) if !matches!(error.cause(), ErrorCause::Schema | ErrorCause::Server) => Ok(None),
            settled => settled,
        }
    }

    pub async fn receipt(&self, id: &str) -> Result<Option<Receipt>, Error> {
        Ok(self.receipts(&[id]).await?.take(id))
    }

    /// What a request is, by the receipts that have been committed.
    pub async fn replay(&self, key: &ReceiptKey) -> Result<Replay, Error> {
        Ok(self.receipts(&Vec::from_iter(key.ids())).await?.replay(Some(key)))
    }

    async fn receipts(&self, ids: &[&str]) -> Result<Receipts, Error> {
        self.pool.transaction(|db| Receipts::find(&mut db.conn, ids, &[], false).boxed()).await
    }

    /// The queued writes that were refused, oldest first, starting after the one whose id is `after`.
    pub async fn refusals(&self, after: Option<&str>, most: i64) -> Result<Vec<Receipt>, Error> {
        self.pool.transaction(|db| receipts::refusals(&mut db.conn, after, most).boxed()).await
    }

    /// Deletes the old receipts of direct writes.
    pub async fn expire_receipts(&self) -> Result<(), Error> {
        expiry::expire(&self.upkeep, &self.direct_expiry, false).await
    }

    /// Does the same for writes that were queued. Call it only when Redis has shown that no queue
    /// holds an old write: one that lost its receipt would be applied again.
    pub async fn expire_queued_receipts(&self) -> Result<(), Error> {
        expiry::expire(&self.upkeep, &self.queued_expiry, true).await
    }

    /// What names and signs this database's queues: the one in use, and then any that a restore has added.
    pub async fn installations(&self) -> Result<Vec<Installation>, Error> {
        let query = sqlx::query_scalar::<_, [String; 2]>(
            "SELECT ARRAY[concat_ws('.', i.id, d.oid, c.system_identifier), i.secret::text] \
             FROM levee.installation i, pg_database d, pg_control_system() c \
             WHERE d.datname = current_database() ORDER BY i.id",
        );
        let found = self.upkeep.statement(|db| async { Ok(query.fetch_all(&mut db.conn).await?) }.boxed());
        Ok(found.await?.into_iter().map(Installation::from).collect())
    }
}
