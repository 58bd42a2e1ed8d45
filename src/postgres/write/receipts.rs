//! Receipts make a write apply once, and this is the one place that decides what a repeat gets.
//!
//! A receipt is inserted in the write's own transaction, so it exists exactly if the write was committed.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use sqlx::PgConnection;
use sqlx::types::Json;

use super::transaction::AdvisoryLock;
use super::{Applied, Change, PendingWrite, Queued, ReceiptKey};
use crate::postgres::Error;

/// A page of refusals ends with the one that takes it to this size.
const PAGE_BYTES: i64 = 2 << 20;
/// How far the clocks of Redis and Postgres may differ. Receipts expire after a day, and only while no
/// queue holds an old write, so a write that has only waited is newer than they are by far more than this.
const CLOCK_SKEW: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub id: String,
    pub digest: String,
    pub resource: String,
    pub queued: bool,
    pub outcome: Applied,
    /// The request, if it was queued and then refused.
    refused: Option<Box<RawValue>>,
    pub created_at: Option<String>,
}

/// A refused write, which is a stored format. The first release kept a `body` and no `change`.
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
struct KeptBody {
    values: Box<RawValue>,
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
    locks: Vec<i64>,
    /// When the newest receipt of a queued write that has since expired was issued.
    newest_expired: Option<SystemTime>,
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
    pub(super) fn direct(key: &ReceiptKey, resource: &str, outcome: &Applied) -> Self {
        let (id, digest, resource) = (key.id.clone(), key.digest.clone(), resource.into());
        Self {
            id,
            digest,
            resource,
            queued: false,
            outcome: outcome.abridged(),
            refused: None,
            created_at: None,
        }
    }

    /// A write that was refused is kept in its receipt, to be listed and tried again.
    pub(super) fn queued(key: &ReceiptKey, resource: &str, change: &Change, outcome: &Applied) -> Self {
        let keep = || {
            let (method, id) = (to_raw_value(&change.method)?, to_raw_value(&change.key)?);
            to_raw_value(&Kept { method, id, body: None, change: Some(change) })
        };
        let refused = if outcome.is_refusal() { keep().ok() } else { None };
        Self { queued: true, refused, ..Self::direct(key, resource, outcome) }
    }

    /// The method, id and body of a queued write that was refused.
    pub fn request(&self) -> Option<Box<RawValue>> {
        let mut kept: Kept<KeptBody> = serde_json::from_str(self.refused.as_ref()?.get()).ok()?;
        if let Some(KeptBody { values }) = kept.change.take() {
            kept.body = Some(values);
        }
        to_raw_value(&kept).ok()
    }

    /// The queued write that was refused. The first release did not keep its conditions, and so gives none.
    pub fn refused_write(&self) -> Option<Queued> {
        let Kept { change, .. } = serde_json::from_str(self.refused.as_ref()?.get()).ok()?;
        let receipt_key = ReceiptKey::new(self.id.clone(), self.digest.clone());
        Some(Queued { receipt_key, change: change?, queued_at: None })
    }
}

impl Receipts {
    /// Takes the `locks` and then looks for `ids`, in one round trip. Unless it `waits`, it takes only free locks.
    pub async fn find(
        conn: &mut PgConnection,
        ids: &[&str],
        locks: &[AdvisoryLock],
        waits: bool,
    ) -> Result<Self, Error> {
        if ids.is_empty() {
            return Ok(Self::default());
        }
        let query = sqlx::query_as("SELECT * FROM levee.find_receipts($1::uuid[], $2, $3)").bind(ids);
        let query = query.bind(Vec::from_iter(locks.iter().map(|lock| lock.0))).bind(waits);
        let (locks, Json(found), seconds): (_, Json<Vec<Receipt>>, Option<i64>) =
            query.fetch_one(conn).await?;
        let known = found.into_iter().map(|receipt| (receipt.id.clone(), receipt)).collect();
        let newest_expired =
            seconds.and_then(|at| UNIX_EPOCH.checked_add(Duration::from_secs(at.try_into().ok()?)));
        Ok(Self { known, issued: Vec::new(), locks, newest_expired })
    }

    pub fn has_lock(&self, lock: AdvisoryLock) -> bool {
        self.locks.contains(&lock.0)
    }

    pub fn take(mut self, id: &str) -> Option<Receipt> {
        self.known.remove(id)
    }

    pub fn replay(&self, key: Option<&ReceiptKey>) -> Replay {
        let Some(key) = key else { return Replay::First };
        match key.ids().find_map(|id| self.known.get(id)) {
            None => Replay::First,
            Some(receipt) if receipt.digest == key.digest => Replay::Repeat(receipt.outcome.clone()),
            Some(_) => Replay::Reused,
        }
    }

    /// Whether a write was queued so long ago that it may have had a receipt that has expired.
    pub fn may_have_expired(&self, write: &PendingWrite) -> bool {
        write.queued_at.zip(self.newest_expired).is_some_and(|(queued, issued)| queued < issued + CLOCK_SKEW)
    }

    /// Whether a write has never had a receipt, and is the first with its id among those that were `seen`.
    pub fn is_new<'a>(&self, write: &PendingWrite<'a>, seen: &mut HashSet<&'a str>) -> bool {
        let is_first =
            matches!(self.replay(write.receipt_key), Replay::First) && !self.may_have_expired(write);
        is_first && write.receipt_key.is_none_or(|key| seen.insert(&key.id))
    }

    /// From now on a repeat gets this receipt, also within the transaction.
    pub fn issue(&mut self, receipt: Receipt) {
        self.known.insert(receipt.id.clone(), receipt.clone());
        self.issued.push(receipt);
    }

    /// Inserts the receipts that were issued, and returns them.
    pub async fn store(self, conn: &mut PgConnection) -> Result<Vec<Receipt>, Error> {
        if self.issued.is_empty() {
            return Ok(self.issued);
        }
        // JSON travels as text, which `json` stores as it is: a refused request may hold \u0000.
        let column =
            |field: fn(&Receipt) -> Option<String>| self.issued.iter().map(field).collect::<Vec<_>>();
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
        Ok(self.issued)
    }
}

pub(super) async fn delete(conn: &mut PgConnection, key: Option<&ReceiptKey>) -> Result<(), Error> {
    let query = sqlx::query("DELETE FROM levee.receipts WHERE id = $1::uuid").bind(key.map(|key| &key.id));
    query.execute(conn).await?;
    Ok(())
}

/// Large ones make a shorter page.
pub(super) async fn refusals(
    conn: &mut PgConnection,
    after: Option<&str>,
    most: i64,
) -> Result<Vec<Receipt>, Error> {
    let sql = "WITH oldest AS ( \
                   SELECT id, created_at, octet_length(refused::text) + octet_length(outcome::text) AS bytes \
                   FROM levee.receipts WHERE refused IS NOT NULL AND ($1::uuid IS NULL \
                       OR (created_at, id) > (SELECT created_at, id FROM levee.receipts WHERE id = $1::uuid)) \
                   ORDER BY created_at, id LIMIT $2 \
               ), page AS (SELECT id, sum(bytes) OVER (ORDER BY created_at, id) - bytes AS start FROM oldest) \
               SELECT levee.json_of(r)::json FROM page JOIN levee.receipts r USING (id) \
               WHERE start < $3 ORDER BY start";
    let query = sqlx::query_scalar::<_, Json<Receipt>>(sql).bind(after).bind(most).bind(PAGE_BYTES);
    Ok(query.fetch_all(conn).await?.into_iter().map(|Json(receipt)| receipt).collect())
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
