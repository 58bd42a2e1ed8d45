//! Receipts make a write apply once, and this is the one place that decides what a repeat gets.
//!
//! A receipt is inserted in the write's own transaction, so it exists exactly if the write was committed.

use std::collections::HashMap;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::PgConnection;
use sqlx::types::Json;

use super::{Applied, Claim};
use crate::postgres::{Error, Writes};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub id: String,
    pub digest: String,
    pub resource: String,
    pub queued: bool,
    pub outcome: Applied,
    /// The request, if it was queued and then refused.
    pub(super) refused: Option<Box<RawValue>>,
    pub created_at: Option<String>,
}

/// What a request is, given the receipts.
pub enum Replay {
    First,
    /// The same request has ended so before.
    Repeat(Applied),
    /// Another request has had its id.
    Reused,
}

/// The receipts that bear on one transaction: those that were stored, and those that it issues.
#[derive(Default)]
pub(super) struct Receipts {
    known: HashMap<String, Receipt>,
    issued: Vec<Receipt>,
}

impl Replay {
    /// The reply that stands in for applying the request.
    pub fn reply(self) -> Option<Applied> {
        match self {
            Self::First => None,
            Self::Repeat(outcome) => Some(outcome),
            Self::Reused => Some(Applied::key_reused()),
        }
    }
}

impl Receipt {
    pub(super) fn direct(claim: &Claim, resource: &str, outcome: &Applied) -> Self {
        let Claim { id, digest, .. } = claim.clone();
        Self {
            id,
            digest,
            resource: resource.into(),
            queued: false,
            outcome: outcome.abridged(),
            refused: None,
            created_at: None,
        }
    }
}

impl Receipts {
    pub async fn find(
        conn: &mut PgConnection,
        claims: impl IntoIterator<Item = &Claim>,
    ) -> Result<Self, Error> {
        let ids: Vec<_> = claims.into_iter().flat_map(Claim::ids).collect();
        let known = select(conn, &ids).await?.into_iter().map(|receipt| (receipt.id.clone(), receipt));
        Ok(Self { known: known.collect(), issued: Vec::new() })
    }

    pub fn replay(&self, claim: Option<&Claim>) -> Replay {
        let Some(claim) = claim else { return Replay::First };
        match claim.ids().find_map(|id| self.known.get(id)) {
            None => Replay::First,
            Some(receipt) if receipt.digest == claim.digest => Replay::Repeat(receipt.outcome.clone()),
            Some(_) => Replay::Reused,
        }
    }

    /// From now on a repeat gets this receipt, also within the transaction.
    pub fn issue(&mut self, receipt: Receipt) {
        self.known.insert(receipt.id.clone(), receipt.clone());
        self.issued.push(receipt);
    }

    /// Inserts the receipts that were issued, and returns them.
    pub async fn store(self, conn: &mut PgConnection) -> Result<Vec<Receipt>, Error> {
        insert(conn, &self.issued).await?;
        Ok(self.issued)
    }
}

impl Writes {
    pub async fn receipt(&self, id: &str) -> Result<Option<Receipt>, Error> {
        self.pool.transaction(|db| async move { Ok(select(&mut db.conn, &[id]).await?.pop()) }.boxed()).await
    }

    /// What a request is, by the receipts that have been committed.
    pub async fn replay(&self, claim: &Claim) -> Result<Replay, Error> {
        let work = self.pool.transaction(|db| Receipts::find(&mut db.conn, Some(claim)).boxed());
        Ok(work.await?.replay(Some(claim)))
    }
}

pub(super) async fn select(conn: &mut PgConnection, ids: &[&str]) -> Result<Vec<Receipt>, Error> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    // Planned each time: a plan made while the table was empty would scan it for ever.
    let sql = "SELECT levee.json_of(r)::json FROM levee.receipts r WHERE id = ANY ($1::uuid[])";
    let found: Vec<Json<Receipt>> =
        sqlx::query_scalar(sql).bind(ids).persistent(false).fetch_all(conn).await?;
    Ok(found.into_iter().map(|Json(receipt)| receipt).collect())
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
    .bind(column(|receipt| serde_json::to_string(&receipt.outcome).ok().map(ascii)))
    .bind(column(|receipt| receipt.refused.as_ref().map(|request| ascii(request.get().into()))))
    .execute(conn)
    .await?;
    Ok(())
}

/// The same JSON in ASCII. A write may have been refused for a character that the database's
/// encoding lacks, and its receipt must still be stored.
fn ascii(json: String) -> String {
    if json.is_ascii() {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => escaped.push(byte.into()),
            None => escaped.push_str(&format!("\\u{unit:04x}")),
        }
    }
    escaped
}
