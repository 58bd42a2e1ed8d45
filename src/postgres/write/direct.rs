//! One change in a transaction of its own.

use futures_util::FutureExt;

use super::receipts::Receipts;
use super::transaction::{Transaction, Turn};
use super::{Applied, Change, Claim, Committed, Receipt, Rights, limits};
use crate::postgres::{Error, Writes};

impl Writes {
    /// Commits one change. With a `claim`, a repeat gets the first reply and changes nothing.
    /// With `rights`, it is a user's.
    pub async fn write(
        &self,
        resource: &str,
        change: &Change,
        claim: Option<&Claim>,
        rights: Option<&Rights>,
    ) -> Result<Committed<Applied>, Error> {
        let work = self.pool.transaction(|db| {
            async move {
                let mut transaction = Transaction::new(&mut db.conn, &self.tables);
                if let Some(claim) = claim {
                    // A repeat waits here for the first request to end.
                    transaction.wait_for(Turn::of(&claim.id)).await?;
                }
                let mut receipts = Receipts::find(transaction.conn, claim).await?;
                if let Some(first) = receipts.replay(claim).reply() {
                    let reply = change.repeat(&mut transaction, rights, first).await?;
                    return Ok(Committed::unchanged(reply.clone()).repeating(&[reply]));
                }
                if let Some(claim) = claim.filter(|_| rights.is_some())
                    && let Some(refusal) = limits::refusal_of_user(transaction.conn, claim).await?
                {
                    return Ok(Committed::unchanged(refusal));
                }
                let applied = change.apply(&mut transaction, rights).await?;
                if applied.is_refusal() {
                    return Ok(Committed::unchanged(applied));
                }
                if let Some(claim) = claim {
                    receipts.issue(Receipt::direct(claim, resource, &applied));
                }
                receipts.store(transaction.conn).await?;
                transaction.finish(&change.target, 1, applied).await
            }
            .boxed()
        });
        work.await
    }
}
