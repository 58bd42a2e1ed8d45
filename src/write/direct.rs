//! The policies `invalidate` and `through`: the reply waits for the commit.

use std::time::Instant;

use super::{WriteError, Writer};
use crate::postgres::{Applied, Change, Claim, Committed, Error, Incarnation};
use crate::resource::{Consistency, Resource, WritePolicy};

impl Writer {
    pub(super) async fn commit(
        &self,
        resource: &Resource,
        change: &Change,
        claim: Option<&Claim>,
    ) -> Result<Applied, WriteError> {
        let postgres = &self.stores.postgres;
        let write = |expected: Option<Incarnation>| async move {
            postgres.write(&resource.name, change, claim, expected.as_ref()).await
        };
        let Committed { result, changes } = self.on_primary(resource, write).await?;
        self.absorb(self.complete(&change.target, changes), None).await;

        // An ordinary read fills the tiers. What RETURNING gave has no stamp, and another trigger
        // or writer may have changed the row since.
        if resource.write == WritePolicy::Through
            && let Applied::Created { key: Some(key), .. } | Applied::Updated { key: Some(key), .. } = &result
        {
            self.cache.read(resource, std::slice::from_ref(key), Consistency::Bounded, Instant::now()).await;
        }
        Ok(result)
    }

    /// Runs a transaction. If its connection led to another incarnation than the feed's, it was
    /// rolled back, and runs again on a new connection, which is taken to lead to the primary.
    pub(super) async fn on_primary<T, F: Future<Output = Result<T, Error>>>(
        &self,
        resource: &Resource,
        transaction: impl Fn(Option<Incarnation>) -> F,
    ) -> Result<T, WriteError> {
        if self.stores.postgres.breaker.is_open() {
            return Err(WriteError::PostgresDown);
        }
        let share =
            tokio::time::timeout(self.stores.config.database.timeout, self.shares[resource.index].acquire());
        let _share = share.await.map_err(|_| WriteError::Overloaded)?;
        let expected = self.stores.feed.view().incarnation().cloned();
        match transaction(expected).await {
            Err(Error::Moved) => Ok(transaction(None).await?),
            Err(Error::Busy) => Err(WriteError::Overloaded),
            result => Ok(result?),
        }
    }
}
