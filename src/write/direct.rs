//! The policies `invalidate` and `through`: the reply waits for the commit.

use std::time::Instant;

use super::{WriteError, Writer};
use crate::postgres::{Applied, Change, Claim, Committed, Error};
use crate::resource::{Consistency, Resource, WritePolicy};

impl Writer {
    pub(super) async fn commit(
        &self,
        resource: &Resource,
        change: &Change,
        claim: Option<&Claim>,
    ) -> Result<Applied, WriteError> {
        let write = self.stores.postgres.write(&resource.name, change, claim);
        let Committed { result, changes } = self.in_turn(resource, write).await?;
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

    /// Runs a transaction once the resource's share of the connections has room for it.
    pub(super) async fn in_turn<T>(
        &self,
        resource: &Resource,
        transaction: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, WriteError> {
        if self.stores.postgres.breaker.is_open() {
            return Err(WriteError::PostgresDown);
        }
        let share =
            tokio::time::timeout(self.stores.config.database.timeout, self.shares[resource.index].acquire());
        let _share = share.await.map_err(|_| WriteError::Overloaded)?;
        Ok(transaction.await?)
    }
}
