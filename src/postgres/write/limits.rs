//! How many receipts a user may have, and how much a resource's refused writes may take.
//!
//! No receipt goes early to make room. Its write could then be applied twice, or be lost though it was accepted.

use sqlx::PgConnection;

use super::expiry::RECEIPT_LIFE;
use super::{Applied, ReceiptKey, Refusal};
use crate::limits::{MOST_RECEIPTS_OF_USER, MOST_REFUSED_MIB, MOST_REFUSED_WRITES};
use crate::postgres::Error;

/// What the user who sends `key` gets if they may have no more receipts.
pub async fn refusal_of_user(conn: &mut PgConnection, key: &ReceiptKey) -> Result<Option<Applied>, Error> {
    let sql = "SELECT greatest(ceil(extract(epoch FROM min(created_at) + $4::interval - now())), 1)::int \
               FROM levee.receipts WHERE id BETWEEN $1::uuid AND $2::uuid HAVING count(*) >= $3";
    let [lowest, highest] = key.ids_of_its_user();
    // Planned each time: a plan made while the table was empty would scan it for ever.
    let query = sqlx::query_scalar::<_, i32>(sql).persistent(false).bind(lowest).bind(highest);
    let wait = query.bind(MOST_RECEIPTS_OF_USER).bind(RECEIPT_LIFE).fetch_optional(conn).await?;
    Ok(wait.map(|wait| {
        let detail = format!(
            "you have made {MOST_RECEIPTS_OF_USER} writes with an Idempotency-Key within {RECEIPT_LIFE}, and this \
             one was not applied: wait for Retry-After, or send it without a key"
        );
        Applied::refused(Refusal::TooManyReceipts { wait: wait.unsigned_abs() }, detail)
    }))
}

/// How many more refused writes the resource may keep.
pub async fn room_for_refusals(conn: &mut PgConnection, resource: &str) -> Result<i64, Error> {
    let sql = "SELECT CASE WHEN sum(bytes) >= $3 THEN 0 ELSE $2 - count(*) END FROM ( \
                   SELECT pg_column_size(refused) + pg_column_size(outcome) AS bytes \
                   FROM levee.receipts WHERE refused IS NOT NULL AND resource = $1 LIMIT $2 \
               ) AS kept";
    let query = sqlx::query_scalar(sql).persistent(false).bind(resource).bind(MOST_REFUSED_WRITES);
    Ok(query.bind(MOST_REFUSED_MIB << 20).fetch_one(conn).await?)
}

/// Why a queue waits at a write that it can neither apply nor keep.
pub fn no_room_for_refusals(resource: &str) -> Error {
    Error::Unsuitable(format!(
        "a write was refused, and this resource already keeps {MOST_REFUSED_WRITES} refused writes, or \
         {MOST_REFUSED_MIB} MiB of them. Retry those at /_writes?state=refused, or forget them with \
         `DELETE FROM levee.receipts WHERE refused IS NOT NULL AND resource = '{resource}'`"
    ))
}
