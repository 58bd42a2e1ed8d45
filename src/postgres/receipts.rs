//! Receipts make a write apply once. One is inserted in the write's own transaction, so it exists
//! exactly if the write was committed. [`Applied`] is stored in it, which makes that a stored format.

use std::collections::HashMap;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::PgConnection;
use sqlx::types::Json;

use super::{Error, Postgres};
use crate::key::Key;

const EXPIRY_BATCH: u64 = 10_000;

/// How a write ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Applied {
    Created { key: Option<Key>, row: String },
    Updated { key: Option<Key>, row: String },
    Deleted,
    Counted { value: i64 },
    Refused { reason: Refusal, detail: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    NotFound,
    PreconditionFailed,
    Conflict,
    InvalidValue,
    Insufficient,
    IdempotencyKeyReused,
}

/// A request's title to one receipt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Claim {
    /// A UUID.
    pub id: String,
    pub digest: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub id: String,
    pub digest: String,
    pub resource: String,
    pub queued: bool,
    pub outcome: Applied,
    /// The request, if it was queued and then refused.
    pub refused: Option<Box<RawValue>>,
    pub created_at: Option<String>,
}

impl Applied {
    pub fn refused(reason: Refusal, detail: impl Into<String>) -> Self {
        Self::Refused { reason, detail: detail.into() }
    }

    pub fn not_found() -> Self {
        Self::refused(Refusal::NotFound, "there is no row with this id")
    }

    pub fn key_reused() -> Self {
        Self::refused(
            Refusal::IdempotencyKeyReused,
            "this Idempotency-Key was used for another request: send a new one",
        )
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused { .. })
    }
}

impl Receipt {
    pub(super) fn new(claim: &Claim, resource: &str, outcome: Applied) -> Self {
        let Claim { id, digest } = claim.clone();
        Self {
            id,
            digest,
            resource: resource.into(),
            queued: false,
            outcome,
            refused: None,
            created_at: None,
        }
    }

    /// The reply to a request that claims this receipt again.
    pub fn replay(&self, claim: &Claim) -> Applied {
        if self.digest == claim.digest { self.outcome.clone() } else { Applied::key_reused() }
    }
}

impl Postgres {
    pub async fn receipt(&self, id: &str) -> Result<Option<Receipt>, Error> {
        let found = self.writes.statement(|db| async move { find(&mut db.conn, &[id]).await }.boxed()).await;
        Ok(self.watched(found)?.into_values().next())
    }

    /// Queued writes that were refused, oldest first, starting after the one whose id is `after`.
    pub async fn refusals(&self, after: Option<&str>, limit: i64) -> Result<Vec<Receipt>, Error> {
        let sql = "SELECT row_to_json(r) FROM levee.receipts r WHERE refused IS NOT NULL AND ($1::uuid IS NULL \
                   OR (created_at, id) > (SELECT created_at, id FROM levee.receipts WHERE id = $1::uuid)) \
                   ORDER BY created_at, id LIMIT $2";
        let query = sqlx::query_scalar::<_, Json<Receipt>>(sql).bind(after).bind(limit);
        let found =
            self.writes.statement(|db| async { Ok(query.fetch_all(&mut db.conn).await?) }.boxed()).await;
        Ok(self.watched(found)?.into_iter().map(|receipt| receipt.0).collect())
    }

    /// Deletes receipts after a day. Those of queued writes also wait for a day of later receipts:
    /// while nothing drains, the writes they stand for may still be in the queue.
    pub async fn expire_receipts(&self) -> Result<(), Error> {
        let sql = "DELETE FROM levee.receipts WHERE id = ANY (ARRAY(SELECT id FROM levee.receipts \
                   WHERE refused IS NULL AND created_at < now() - interval '24 hours' AND (NOT queued OR created_at < \
                   (SELECT max(created_at) FROM levee.receipts WHERE refused IS NULL) - interval '24 hours') LIMIT $1))";
        loop {
            let batch = sqlx::query(sql).bind(EXPIRY_BATCH.cast_signed());
            let done =
                self.upkeep.statement(|db| async { Ok(batch.execute(&mut db.conn).await?) }.boxed()).await?;
            if done.rows_affected() < EXPIRY_BATCH {
                return Ok(());
            }
        }
    }
}

pub(super) async fn find(conn: &mut PgConnection, ids: &[&str]) -> Result<HashMap<String, Receipt>, Error> {
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    // Planned each time: a plan made while the table was empty would scan it for ever.
    let sql = "SELECT row_to_json(r) FROM levee.receipts r WHERE id = ANY ($1::uuid[])";
    let found: Vec<Json<Receipt>> =
        sqlx::query_scalar(sql).bind(ids).persistent(false).fetch_all(conn).await?;
    Ok(found.into_iter().map(|Json(receipt)| (receipt.id.clone(), receipt)).collect())
}

pub(super) async fn insert(conn: &mut PgConnection, receipts: &[Receipt]) -> Result<(), Error> {
    if receipts.is_empty() {
        return Ok(());
    }
    // JSON travels as text, which `json` stores as it is: a refused request may hold \u0000.
    let column = |field: fn(&Receipt) -> Option<String>| receipts.iter().map(field).collect::<Vec<_>>();
    sqlx::query(
        "INSERT INTO levee.receipts (id, digest, resource, queued, outcome, refused) \
         SELECT * FROM unnest($1::uuid[], $2::text[], $3::text[], $4::boolean[], $5::json[], $6::json[])",
    )
    .bind(column(|receipt| Some(receipt.id.clone())))
    .bind(column(|receipt| Some(receipt.digest.clone())))
    .bind(column(|receipt| Some(receipt.resource.clone())))
    .bind(column(|receipt| Some(receipt.queued.to_string())))
    .bind(column(|receipt| serde_json::to_string(&receipt.outcome).ok().as_deref().map(ascii)))
    .bind(column(|receipt| receipt.refused.as_ref().map(|request| ascii(request.get()))))
    .execute(conn)
    .await?;
    Ok(())
}

/// The same JSON in ASCII. A write may have been refused for a character that the database's
/// encoding lacks, and its receipt must still be stored.
fn ascii(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => escaped.push(byte.into()),
            None => escaped.push_str(&format!("\\u{unit:04x}")),
        }
    }
    escaped
}
