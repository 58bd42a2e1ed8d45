//! Deletes receipts after a day, in statements that are bounded in rows, in bytes and in time.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::FutureExt;
use sqlx::PgConnection;

use super::transaction::Turn;
use crate::postgres::sweep::Sweep;
use crate::postgres::{Error, Writes};

/// As an SQL interval.
pub const RECEIPT_LIFE: &str = "24 hours";

/// The most that one statement deletes.
const MOST_RECEIPTS: i32 = 10_000;
const MOST_BYTES: i32 = 8 << 20;

#[derive(Default)]
pub struct Expiry {
    direct: Sweep,
    queued: Sweep,
}

impl Writes {
    /// Deletes the old receipts of direct writes.
    pub async fn expire_receipts(&self) -> Result<(), Error> {
        self.expire(&self.expiry.direct, false).await
    }

    /// Does the same for writes that were queued. Call it only when Redis has shown that no queue
    /// holds an old write: one that lost its receipt would be applied again.
    pub async fn expire_queued_receipts(&self) -> Result<(), Error> {
        self.expire(&self.expiry.queued, true).await
    }

    async fn expire(&self, sweep: &Sweep, queued: bool) -> Result<(), Error> {
        let Turn(turn) = Turn::of(&format!("expiry {queued}"));
        let work = sweep.run(|portion| {
            // Planned each time: a plan made while the table was empty would scan it for ever.
            let query = sqlx::query_scalar(include_str!("sql/expire.sql")).persistent(false);
            let query = query.bind(RECEIPT_LIFE).bind(queued);
            let query = query.bind(portion.of(MOST_RECEIPTS)).bind(portion.of(MOST_BYTES)).bind(turn);
            self.upkeep.transaction(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed())
        });
        work.await
    }
}

/// When the newest receipt of a queued write that has since expired was issued, by the marks of `sql/expire.sql`.
pub async fn newest_expired(conn: &mut PgConnection) -> Result<Option<SystemTime>, Error> {
    let sql = "SELECT digest FROM levee.receipts WHERE refused IS NULL AND created_at = 'infinity'";
    let marks: Vec<String> = sqlx::query_scalar(sql).persistent(false).fetch_all(conn).await?;
    let seconds = marks.iter().filter_map(|mark| mark.parse().ok()).max();
    Ok(seconds.and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds))))
}
