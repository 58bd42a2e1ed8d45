//! The transactions of writes: one change or a group at once, a batch from the queue, or orders for a counter.
//!
//! A write has the effect that it has in the application's own session, or is refused.

mod apply;
mod assignment;
mod change;
mod claim;
mod counter;
mod direct;
mod drain;
mod expiry;
mod group;
mod limits;
mod objection;
mod outcome;
mod owner;
mod receipts;
mod references;
mod refused;
mod rights;
mod run;
mod statements;
mod table;
mod transaction;

use std::sync::Arc;

pub use self::change::{Announcement, Change, Edit, Values};
pub use self::claim::Claim;
pub use self::counter::{Counter, Order, Settlement};
pub use self::drain::{Drained, Queued};
use self::expiry::Expiry;
pub use self::group::Member;
pub use self::outcome::{Applied, FieldError, Refusal};
pub use self::receipts::{Receipt, Replay};
pub use self::refused::Retried;
pub use self::rights::{Readable, Rights, Rule, Served};
use self::table::Tables;
pub use self::transaction::Committed;
use super::connection::Pool;

/// Commits writes, and keeps their receipts.
pub struct Writes {
    pub(super) pool: Pool,
    upkeep: Arc<Pool>,
    tables: Tables,
    expiry: Expiry,
}

impl Writes {
    pub(super) fn new(pool: Pool, upkeep: Arc<Pool>) -> Self {
        Self { pool, upkeep, tables: Tables::default(), expiry: Expiry::default() }
    }
}
