//! Direct writes that are under way at the same time, in one transaction.
//!
//! None of them has been answered, so any order among them is right.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::receipts::Receipts;
use super::run::{ROW_BYTES, Runs, Time};
use super::transaction::{Transaction, Turn};
use super::{Applied, Change, Claim, Committed, Receipt, Replay};
use crate::postgres::{Cause, Error, Writes};

/// Slow writes do better side by side, so no more of a group's begin after this long.
const GROUP_TIME: Duration = Duration::from_millis(100);

/// A write with the service token.
pub struct Member<'a> {
    pub change: &'a Change,
    pub claim: Option<&'a Claim>,
}

impl Writes {
    /// Whether [`Self::write_together`] is likely to apply the change.
    pub fn may_join_a_group(&self, change: &Change) -> bool {
        change.seems_plain(&self.tables, Time::Own)
    }

    /// Commits those of the `members` that are plain and go well. Each of the others gets `None`: it has had
    /// no effect, and is left to [`Self::write`].
    pub async fn write_together(
        &self,
        resource: &str,
        members: &[Member<'_>],
    ) -> Result<Committed<Vec<Option<Applied>>>, Error> {
        let work = self
            .pool
            .transaction(|db| apply(Transaction::new(&mut db.conn, &self.tables), resource, members).boxed());
        match work.await {
            Err(error) if error.cause() != Cause::Server => {
                Ok(Committed::unchanged(vec![None; members.len()]))
            }
            committed => committed,
        }
    }
}

async fn apply(
    mut transaction: Transaction<'_>,
    resource: &str,
    members: &[Member<'_>],
) -> Result<Committed<Vec<Option<Applied>>>, Error> {
    let claims: Vec<_> = members.iter().filter_map(|member| member.claim).collect();
    let turns: Vec<_> = claims.iter().map(|claim| Turn::of(&claim.id)).collect();
    let mut has_turn = transaction.try_for(&turns).await?.into_iter();
    let mut receipts = Receipts::find(transaction.conn, claims).await?;
    // A repeat is left out, whether its first request has ended, is under way elsewhere, or is in this group.
    let (mut places, mut changes, mut ids) = (Vec::new(), Vec::new(), HashSet::new());
    for (place, Member { change, claim }) in members.iter().enumerate() {
        let is_first = claim.is_none_or(|claim| has_turn.next() == Some(true) && ids.insert(&claim.id));
        if is_first && matches!(receipts.replay(*claim), Replay::First) {
            places.push(place);
            changes.push(*change);
        }
    }

    let mut runs = Runs::new(Time::Own, Instant::now() + GROUP_TIME);
    let (mut outcomes, mut next, mut bytes) = (vec![None; members.len()], 0, 0);
    while next < changes.len() && bytes < ROW_BYTES && runs.has_room_for(1) && !transaction.is_full() {
        for outcome in runs.apply(&mut transaction, &changes[next..], ROW_BYTES - bytes).await? {
            bytes += outcome.row_bytes();
            if let Some(claim) = members[places[next]].claim {
                receipts.issue(Receipt::direct(claim, resource, &outcome));
            }
            outcomes[places[next]] = Some(outcome);
            next += 1;
        }
        // This passes over the one that the run stopped at.
        next += 1;
    }
    let applied = outcomes.iter().flatten().count();
    let Some(first) = changes.first().filter(|_| applied > 0) else {
        return Ok(Committed::unchanged(outcomes));
    };
    receipts.store(transaction.conn).await?;
    transaction.finish(&first.target, applied, outcomes).await
}
