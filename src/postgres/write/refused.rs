//! Queued writes that were refused. Each is kept in its receipt, to be listed and tried again.

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use sqlx::types::Json;

use super::transaction::{Transaction, Turn};
use super::{Applied, Change, Claim, Committed, Receipt, receipts};
use crate::postgres::{Error, Writes};

/// A page of refusals ends with the one that takes it to this size.
const PAGE_BYTES: i64 = 2 << 20;

/// A stored format. The first release kept a `body` and no `change`, which holds the body too.
#[derive(Serialize, Deserialize)]
struct Kept<C> {
    method: Box<RawValue>,
    id: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<C>,
}

/// The part of a kept [`Change`] that is the request's body.
#[derive(Serialize, Deserialize)]
struct Body {
    values: Box<RawValue>,
}

pub enum Retried {
    Unknown,
    /// The first release refused it, and did not keep its conditions.
    NotKept,
    /// It was applied before.
    Needless,
    Tried(Committed<Change>),
}

impl Receipt {
    pub(super) fn queued(claim: &Claim, resource: &str, change: &Change, outcome: Applied) -> Self {
        let keep = || {
            let (method, id) = (to_raw_value(&change.method)?, to_raw_value(&change.key)?);
            to_raw_value(&Kept { method, id, body: None, change: Some(change) })
        };
        let refused = if outcome.is_refusal() { keep().ok() } else { None };
        Self { queued: true, refused, ..Self::direct(claim, resource, &outcome) }
    }

    /// The method, id and body of a queued write that was refused.
    pub fn request(&self) -> Option<Box<RawValue>> {
        let mut kept: Kept<Body> = serde_json::from_str(self.refused.as_ref()?.get()).ok()?;
        if let Some(Body { values }) = kept.change.take() {
            kept.body = Some(values);
        }
        to_raw_value(&kept).ok()
    }
}

impl Writes {
    /// Oldest first, starting after the one whose id is `after`. Large ones make a shorter page.
    pub async fn refusals(&self, after: Option<&str>, limit: i64) -> Result<Vec<Receipt>, Error> {
        let sql = "WITH oldest AS ( \
                       SELECT id, created_at, octet_length(refused::text) + octet_length(outcome::text) AS bytes \
                       FROM levee.receipts WHERE refused IS NOT NULL AND ($1::uuid IS NULL \
                           OR (created_at, id) > (SELECT created_at, id FROM levee.receipts WHERE id = $1::uuid)) \
                       ORDER BY created_at, id LIMIT $2 \
                   ), page AS (SELECT id, sum(bytes) OVER (ORDER BY created_at, id) - bytes AS start FROM oldest) \
                   SELECT levee.json_of(r)::json FROM page JOIN levee.receipts r USING (id) \
                   WHERE start < $3 ORDER BY start";
        let query = sqlx::query_scalar::<_, Json<Receipt>>(sql).bind(after).bind(limit).bind(PAGE_BYTES);
        let found = self.pool.transaction(|db| async { Ok(query.fetch_all(&mut db.conn).await?) }.boxed());
        Ok(found.await?.into_iter().map(|Json(receipt)| receipt).collect())
    }

    /// Applies a refused write now, and gives it a new receipt in place of its refusal.
    pub async fn retry(&self, id: &str) -> Result<Retried, Error> {
        self.pool.transaction(|db| retry(Transaction::new(&mut db.conn, &self.tables), id).boxed()).await
    }
}

async fn retry(mut transaction: Transaction<'_>, id: &str) -> Result<Retried, Error> {
    transaction.wait_for(Turn::of(id)).await?;
    let Some(earlier) = receipts::select(transaction.conn, &[id]).await?.pop() else {
        return Ok(Retried::Unknown);
    };
    let Some(kept) = &earlier.refused else { return Ok(Retried::Needless) };
    let Ok(Kept::<Change> { change: Some(change), .. }) = serde_json::from_str(kept.get()) else {
        return Ok(Retried::NotKept);
    };
    let outcome = change.apply(&mut transaction, None).await?;
    let claim = Claim::new(earlier.id, earlier.digest);
    sqlx::query("DELETE FROM levee.receipts WHERE id = $1::uuid")
        .bind(id)
        .execute(&mut *transaction.conn)
        .await?;
    receipts::insert(transaction.conn, &[Receipt::queued(&claim, &earlier.resource, &change, outcome)])
        .await?;
    Ok(Retried::Tried(transaction.finish(&change.target.clone(), 1, change).await?))
}
