//! Deletes receipts after a day, in statements that are bounded in rows, in bytes and in time.

use futures_util::FutureExt;

use super::transaction::AdvisoryLock;
use crate::postgres::Error;
use crate::postgres::connection::Pool;
use crate::postgres::sweep::Sweep;

/// As an SQL interval.
pub const RECEIPT_LIFE: &str = "24 hours";

/// The most that one statement deletes.
const MOST_RECEIPTS: i32 = 10_000;
const MOST_BYTES: i32 = 8 << 20;

/// Deletes the old receipts of writes that were `queued`, or else of direct ones.
pub async fn expire(upkeep: &Pool, sweep: &Sweep, queued: bool) -> Result<(), Error> {
    let AdvisoryLock(lock) = AdvisoryLock::of(&format!("expiry {queued}"));
    let work = sweep.run(upkeep.timeout(), |portion| {
        // Planned each time: a plan made while the table was empty would scan it for ever.
        let query = sqlx::query_scalar(include_str!("sql/expire.sql")).persistent(false);
        let query = query.bind(RECEIPT_LIFE).bind(queued);
        let query = query.bind(portion.of(MOST_RECEIPTS)).bind(portion.of(MOST_BYTES)).bind(lock);
        upkeep.transaction(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed())
    });
    work.await
}
