//! Queued writes that were refused. Each is kept in its receipt, to be listed and tried again.

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use sqlx::types::Json;

use super::transaction::{Transaction, Turn};
use super::{Applied, Change, Claim, Committed, Receipt, receipts};
use crate::postgres::{Error, Writes};

/// A stored format. The first release kept no `change`.
#[derive(Serialize, Deserialize)]
struct Kept<C> {
    method: Box<RawValue>,
    id: Box<RawValue>,
    body: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<C>,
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
            to_raw_value(&Kept { method, id, body: to_raw_value(&change.values)?, change: Some(change) })
        };
        let refused = if outcome.is_refusal() { keep().ok() } else { None };
        Self { queued: true, refused, ..Self::direct(claim, resource, outcome) }
    }

    /// The method, id and body of a queued write that was refused.
    pub fn request(&self) -> Option<Box<RawValue>> {
        let kept: Kept<&RawValue> = serde_json::from_str(self.refused.as_ref()?.get()).ok()?;
        to_raw_value(&Kept { change: None, ..kept }).ok()
    }
}

impl Writes {
    /// Oldest first, starting after the one whose id is `after`.
    pub async fn refusals(&self, after: Option<&str>, limit: i64) -> Result<Vec<Receipt>, Error> {
        let sql = "SELECT levee.json_of(r)::json FROM levee.receipts r WHERE refused IS NOT NULL AND ($1::uuid IS NULL \
                   OR (created_at, id) > (SELECT created_at, id FROM levee.receipts WHERE id = $1::uuid)) \
                   ORDER BY created_at, id LIMIT $2";
        let query = sqlx::query_scalar::<_, Json<Receipt>>(sql).bind(after).bind(limit);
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
    let outcome = change.apply(&mut transaction).await?;
    let claim = Claim { id: earlier.id, digest: earlier.digest };
    sqlx::query("DELETE FROM levee.receipts WHERE id = $1::uuid")
        .bind(id)
        .execute(&mut *transaction.conn)
        .await?;
    receipts::insert(transaction.conn, &[Receipt::queued(&claim, &earlier.resource, &change, outcome)])
        .await?;
    Ok(Retried::Tried(transaction.finish(change).await?))
}
