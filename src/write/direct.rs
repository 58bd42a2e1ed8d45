//! The policies `invalidate` and `through`: the reply waits for the commit.

use std::sync::Arc;

use super::turns::Party;
use super::{ResourceWriter, WriteError};
use crate::cache::Subject;
use crate::config::WritePolicy;
use crate::postgres::{Applied, Change, Claim, Committed, Rights};

impl ResourceWriter {
    pub(super) async fn commit(
        self: &Arc<Self>,
        change: Arc<Change>,
        claim: Option<&Claim>,
        rights: Option<&Rights>,
    ) -> Result<Applied, WriteError> {
        let under_way = self.under_way.clone();
        // Two groups take turns, one at the database and one at its clients. Each should outdo the connections.
        let is_crowded = Arc::strong_count(&under_way) - 1 > 2 * self.turns.connections();
        let in_group =
            if is_crowded && rights.is_none() { self.commit_in_group(&change, claim).await? } else { None };
        let result = match in_group {
            Some(result) => result,
            None => self.commit_alone(&change, claim, rights).await?,
        };

        // An ordinary read fills the tiers. What RETURNING gave has no stamp, and another trigger
        // or writer may have changed the row since.
        if self.resource.write == WritePolicy::Through
            && let Some(key) = result.key()
        {
            self.cache
                .read(&Subject::Row(key.clone()), self.cache.bounded(&self.writer.feed.kept_state()))
                .await;
        }
        Ok(result)
    }

    async fn commit_alone(
        &self,
        change: &Change,
        claim: Option<&Claim>,
        rights: Option<&Rights>,
    ) -> Result<Applied, WriteError> {
        let write = self.writer.postgres.writes.write(&self.resource.name, change, claim, rights);
        let Committed { result, changes } = self.in_turn(Party::of(rights), write).await?;
        self.writer.absorb_write(&change.target, changes, None).await;
        Ok(result)
    }
}
