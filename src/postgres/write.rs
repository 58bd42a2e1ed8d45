//! The transactions of writes: one change at once, or a batch from the write-behind queue.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use sqlx::{Executor, PgConnection};

use super::change::{self, lock, lock_id};
use super::{Applied, Change, Changes, Claim, Error, Incarnation, Postgres, Receipt, feed, receipts};

/// A transaction that logged more than this is taken to have changed everything.
const MOST_LOGGED: i32 = 10_000;

/// The result of a transaction, and the keys that it changed in any source.
#[derive(Debug)]
pub struct Committed<T> {
    pub result: T,
    pub changes: Changes,
}

/// An entry of the write-behind queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct Queued {
    pub claim: Claim,
    pub change: Change,
}

/// How many entries of a batch are done with, and the receipts that were issued for them.
pub struct Drained {
    pub entries: usize,
    pub receipts: Vec<Receipt>,
}

impl<T> Committed<T> {
    pub(super) fn unchanged(result: T) -> Self {
        Self { result, changes: Some(Vec::new()) }
    }

    /// Reads back the transaction's log rows. Fails, and so rolls back, on a connection that leads
    /// to another incarnation than `expected`.
    pub(super) async fn logged(
        conn: &mut PgConnection,
        result: T,
        expected: Option<&Incarnation>,
    ) -> Result<Self, Error> {
        let sql = "SELECT token::text, sources, keys FROM levee.logged($1)";
        let row = sqlx::query(sql).bind(MOST_LOGGED).fetch_one(conn).await?;
        if expected.is_some() && feed::incarnation(&row)?.as_ref() != expected {
            return Err(Error::Moved);
        }
        Ok(Self { result, changes: feed::changes(&row)? })
    }
}

impl Postgres {
    /// Commits one change. With a `claim`, a repeat gets the first reply and changes nothing.
    pub async fn write(
        &self,
        resource: &str,
        change: &Change,
        claim: Option<&Claim>,
        expected: Option<&Incarnation>,
    ) -> Result<Committed<Applied>, Error> {
        let work = self.writes.transaction(|db| {
            async move {
                let conn = &mut db.conn;
                if let Some(claim) = claim {
                    // A repeat waits here for the first request to end.
                    lock(conn, &claim.id).await?;
                    if let Some(receipt) = receipts::find(conn, &[&claim.id]).await?.get(&claim.id) {
                        // The first request's keys are not known here, and may not have been polled.
                        let result = receipt.replay(claim);
                        return Ok(Committed { changes: result.is_refusal().then(Vec::new), result });
                    }
                }
                change::savepoint(conn).await?;
                let applied = change.apply(conn).await?;
                if applied.is_refusal() {
                    return Ok(Committed::unchanged(applied));
                }
                let receipt = claim.map(|claim| Receipt::new(claim, resource, applied.clone()));
                receipts::insert(conn, receipt.as_slice()).await?;
                Committed::logged(conn, applied, expected).await
            }
            .boxed()
        });
        self.watched(work.await)
    }

    /// Applies those of `entries` that have no receipt yet, in order, for about `budget`.
    /// `None` if another instance is draining this resource's queue.
    pub async fn drain(
        &self,
        resource: &str,
        entries: &[Queued],
        budget: Duration,
    ) -> Result<Option<Drained>, Error> {
        let work = self.writes.transaction(|db| {
            async move {
                let turn = sqlx::query_scalar::<_, bool>("SELECT pg_try_advisory_xact_lock($1)");
                match turn.bind(lock_id(resource)).fetch_one(&mut db.conn).await? {
                    true => drain(&mut db.conn, resource, entries, Instant::now() + budget).await.map(Some),
                    false => Ok(None),
                }
            }
            .boxed()
        });
        self.watched(work.await)
    }
}

async fn drain(
    conn: &mut PgConnection,
    resource: &str,
    entries: &[Queued],
    until: Instant,
) -> Result<Drained, Error> {
    let ids: Vec<_> = entries.iter().map(|entry| entry.claim.id.as_str()).collect();
    let mut known = receipts::find(conn, &ids).await?;
    let mut drained = Drained { entries: 0, receipts: Vec::new() };
    for Queued { claim, change } in entries {
        let has_begun = !drained.receipts.is_empty();
        let receipt = match known.get(&claim.id) {
            Some(receipt) if receipt.digest == claim.digest => None,
            // It was accepted while the receipts could not be asked. Keep it in sight.
            Some(_) => {
                let claim = Claim { id: uuid::Uuid::new_v4().to_string(), digest: claim.digest.clone() };
                Some(Receipt::new(&claim, resource, Applied::key_reused()))
            }
            None if has_begun && Instant::now() > until => break,
            None => {
                change::savepoint(conn).await?;
                match change.apply(conn).await {
                    // What is done is committed, and this one is the first of the next batch.
                    Err(Error::Sql(_)) if has_begun => {
                        change::undo(conn).await?;
                        break;
                    }
                    applied => Some(Receipt::new(claim, resource, applied?)),
                }
            }
        };
        drained.entries += 1;
        if let Some(receipt) = receipt {
            if !has_begun {
                // Waiting for a row while holding others could deadlock the application.
                conn.execute("SET LOCAL lock_timeout = '5ms'").await?;
            }
            let refused = receipt.outcome.is_refusal().then(|| request_of(change)).flatten();
            let receipt = Receipt { queued: true, refused, ..receipt };
            known.insert(receipt.id.clone(), receipt.clone());
            drained.receipts.push(receipt);
        }
    }
    conn.execute("SET LOCAL lock_timeout = 0").await?;
    receipts::insert(conn, &drained.receipts).await?;
    Ok(drained)
}

/// What a client needs in order to send a refused write again.
fn request_of(change: &Change) -> Option<Box<serde_json::value::RawValue>> {
    #[derive(Serialize)]
    struct Request<M, K, B> {
        method: M,
        id: K,
        body: B,
    }
    to_raw_value(&Request { method: change.method, id: &change.key, body: &change.values }).ok()
}
