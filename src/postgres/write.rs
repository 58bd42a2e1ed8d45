//! The transactions of writes: one change at once, or a batch from the write-behind queue.

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use sqlx::PgConnection;
use xxhash_rust::xxh3::xxh3_64;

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
                    sqlx::query("SELECT pg_advisory_xact_lock($1)")
                        .bind(lock_id(&claim.id))
                        .execute(&mut *conn)
                        .await?;
                    if let Some(receipt) = receipts::find(conn, &[&claim.id]).await?.get(&claim.id) {
                        // The first request's keys are not known here, and may not have been polled.
                        let result = receipt.replay(claim);
                        let changes = result.is_refusal().then(Vec::new);
                        return Ok(Committed { result, changes });
                    }
                }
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

    /// Applies those of `entries` that have no receipt yet, in order, and returns their receipts.
    /// `None` if another instance is draining this resource's queue.
    pub async fn drain(&self, resource: &str, entries: &[Queued]) -> Result<Option<Vec<Receipt>>, Error> {
        let work = self.writes.transaction(|db| {
            async move {
                let conn = &mut db.conn;
                let turn = sqlx::query_scalar::<_, bool>("SELECT pg_try_advisory_xact_lock($1)");
                if !turn.bind(lock_id(resource)).fetch_one(&mut *conn).await? {
                    return Ok(None);
                }
                let ids: Vec<_> = entries.iter().map(|entry| entry.claim.id.as_str()).collect();
                let mut known = receipts::find(conn, &ids).await?;
                let mut issued = Vec::new();
                for Queued { claim, change } in entries {
                    let receipt = match known.get(&claim.id) {
                        Some(receipt) if receipt.digest == claim.digest => continue,
                        // It was accepted while the receipts could not be asked. Keep it in sight.
                        Some(_) => {
                            let claim =
                                Claim { id: uuid::Uuid::new_v4().to_string(), digest: claim.digest.clone() };
                            Receipt::new(&claim, resource, Applied::key_reused())
                        }
                        None => Receipt::new(claim, resource, change.apply(conn).await?),
                    };
                    let refused = receipt.outcome.is_refusal().then(|| request_of(change)).flatten();
                    let receipt = Receipt { queued: true, refused, ..receipt };
                    known.insert(receipt.id.clone(), receipt.clone());
                    issued.push(receipt);
                }
                receipts::insert(conn, &issued).await?;
                Ok(Some(issued))
            }
            .boxed()
        });
        self.watched(work.await)
    }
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

fn lock_id(name: &str) -> i64 {
    xxh3_64(format!("levee {name}").as_bytes()).cast_signed()
}
