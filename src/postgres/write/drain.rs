//! Applies a batch from the write-behind queue, in order, in one transaction.
//!
//! A write that Postgres objects to is refused, and blocks no other. A fault that is not the write's
//! own ends the batch there, so the queue waits and loses nothing.
//!
//! The writes of a batch share `now()` and all else that lasts for a transaction. So a write that runs
//! other code has a transaction to itself, and Postgres's objection counts only against a batch's first.

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use sqlx::Executor;

use super::receipts::Receipts;
use super::run::{ROW_BYTES, Runs, Time};
use super::transaction::{Transaction, Turn};
use super::{Applied, Change, Claim, Receipt, Refusal, Replay, expiry, limits};
use crate::postgres::{Cause, Error, Installation, Writes};

/// Fewer writes are faster one at a time.
const SHORTEST_RUN: usize = 3;

/// How far the clocks of Redis and Postgres may differ. Receipts expire after a day, and only while no
/// queue holds an old write, so a write that has only waited is newer than they are by far more than this.
const CLOCK_SKEW: Duration = Duration::from_secs(60 * 60);

/// An entry of the write-behind queue, and so a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Queued {
    pub claim: Claim,
    /// Release 0.1.0 stored it as `change`.
    #[serde(rename = "write", alias = "change")]
    pub change: Change,
    /// By Redis's clock, for an entry that was read from there.
    #[serde(skip)]
    pub queued_at: Option<SystemTime>,
}

pub struct Drained {
    /// How many entries are done with.
    pub entries: usize,
    pub receipts: Vec<Receipt>,
    /// Why the next entry cannot be applied for now.
    pub obstacle: Option<Error>,
}

impl Writes {
    /// What names and signs this database's queues: the one in use, and then any that a restore has added.
    pub async fn installations(&self) -> Result<Vec<Installation>, Error> {
        let query = sqlx::query_scalar::<_, [String; 2]>(
            "SELECT ARRAY[concat_ws('.', i.id, d.oid, c.system_identifier), i.secret::text] \
             FROM levee.installation i, pg_database d, pg_control_system() c \
             WHERE d.datname = current_database() ORDER BY i.id",
        );
        let found = self.upkeep.statement(|db| async { Ok(query.fetch_all(&mut db.conn).await?) }.boxed());
        Ok(found.await?.into_iter().map(Installation::from).collect())
    }

    /// Applies those of `entries` that have no receipt yet, for about `budget`.
    /// `None` if another instance is draining this resource's queue.
    pub async fn drain(
        &self,
        resource: &str,
        entries: &[Queued],
        budget: Duration,
    ) -> Result<Option<Drained>, Error> {
        let work = self.pool.transaction(|db| {
            async move {
                let mut transaction = Transaction::new(&mut db.conn, &self.tables);
                if transaction.try_for(&[Turn::of(resource)]).await? != [true] {
                    return Ok(None);
                }
                let batch = Batch::begin(transaction, resource, entries, Instant::now() + budget).await?;
                batch.drain().await.map(Some)
            }
            .boxed()
        });
        work.await
    }

    /// Refuses a queued write without trying it, unless it has a receipt by now.
    pub async fn skip(&self, resource: &str, Queued { claim, change, .. }: &Queued) -> Result<(), Error> {
        let work = self.pool.transaction(|db| {
            async move {
                let mut transaction = Transaction::new(&mut db.conn, &self.tables);
                transaction.wait_for(Turn::of(resource)).await?;
                let mut receipts = Receipts::find(transaction.conn, Some(claim)).await?;
                if matches!(receipts.replay(Some(claim)), Replay::First) {
                    let refusal =
                        Applied::refused(Refusal::Conflict, "it was skipped, so that its queue could go on");
                    receipts.issue(Receipt::queued(claim, resource, change, refusal));
                }
                receipts.store(transaction.conn).await.map(drop)
            }
            .boxed()
        });
        work.await
    }
}

/// One transaction's progress through the first entries of a queue.
struct Batch<'a> {
    transaction: Transaction<'a>,
    resource: &'a str,
    /// The entries that are not yet done with.
    left: &'a [Queued],
    until: Instant,
    receipts: Receipts,
    /// An entry that was queued before this may have had a receipt that has expired.
    in_doubt_until: Option<SystemTime>,
    runs: Runs,
    /// The size of the rows that its writes have returned.
    row_bytes: usize,
    /// How many more refused writes may be kept, once that has been asked.
    room_for_refusals: Option<i64>,
    /// A write has been applied or refused.
    has_begun: bool,
}

/// What follows an entry.
enum Next {
    GoOn,
    /// It has had no effect, and runs first in the next batch.
    End,
    Wait(Error),
}

impl<'a> Batch<'a> {
    async fn begin(
        transaction: Transaction<'a>,
        resource: &'a str,
        entries: &'a [Queued],
        until: Instant,
    ) -> Result<Self, Error> {
        let claims: Vec<_> = entries.iter().map(|entry| &entry.claim).collect();
        let receipts = Receipts::find(transaction.conn, claims).await?;
        // This is read after the receipts, so that it covers any that expired before they were looked for.
        let in_doubt_until =
            expiry::newest_expired(transaction.conn).await?.map(|issued| issued + CLOCK_SKEW);
        let runs = Runs::new(Time::Shared, until);
        Ok(Self {
            transaction,
            resource,
            left: entries,
            until,
            receipts,
            in_doubt_until,
            runs,
            row_bytes: 0,
            room_for_refusals: None,
            has_begun: false,
        })
    }

    async fn drain(mut self) -> Result<Drained, Error> {
        let (entries, mut obstacle) = (self.left.len(), None);
        while let Some(entry @ Queued { claim, change, .. }) = self.left.first() {
            let next = match self.receipts.replay(Some(claim)) {
                Replay::Repeat(_) => {
                    self.left = &self.left[1..];
                    Next::GoOn
                }
                // It was accepted while the receipts could not be asked. A new id keeps it in sight.
                Replay::Reused => {
                    let claim = Claim::unrepeatable(claim.digest.clone());
                    self.settle(&claim, change, Applied::key_reused()).await?
                }
                Replay::First if self.is_in_doubt(entry) => {
                    let detail = "it is older than receipts that have expired, as after a restore of Redis, so it \
                                  may have been applied before: retry it only if it was not";
                    self.settle(claim, change, Applied::refused(Refusal::Conflict, detail)).await?
                }
                Replay::First if self.is_full() => Next::End,
                Replay::First => match self.apply_one(entry).await? {
                    Next::GoOn => self.apply_run().await.map(|()| Next::GoOn)?,
                    next => next,
                },
            };
            match next {
                Next::GoOn => {}
                Next::End => break,
                Next::Wait(error) => {
                    obstacle = Some(error);
                    break;
                }
            }
        }
        self.transaction.conn.execute("SET LOCAL lock_timeout = 0").await?;
        let receipts = self.receipts.store(self.transaction.conn).await?;
        Ok(Drained { entries: entries - self.left.len(), receipts, obstacle })
    }

    /// Is done with the first entry that is left, unless it is refused and there is no room to keep it.
    async fn settle(&mut self, claim: &Claim, change: &Change, outcome: Applied) -> Result<Next, Error> {
        if outcome.is_refusal() {
            let room = match self.room_for_refusals {
                Some(room) => room,
                None => limits::room_for_refusals(self.transaction.conn, self.resource).await?,
            };
            if room == 0 {
                return Ok(Next::Wait(limits::no_room_for_refusals()));
            }
            self.room_for_refusals = Some(room - 1);
        }
        self.issue(claim, change, outcome);
        Ok(Next::GoOn)
    }

    /// Issues the receipt of the first entry that is left.
    fn issue(&mut self, claim: &Claim, change: &Change, outcome: Applied) {
        self.row_bytes += outcome.row_bytes();
        self.receipts.issue(Receipt::queued(claim, self.resource, change, outcome));
        self.left = &self.left[1..];
    }

    fn is_in_doubt(&self, entry: &Queued) -> bool {
        entry.queued_at.zip(self.in_doubt_until).is_some_and(|(at, until)| at < until)
    }

    fn is_full(&self) -> bool {
        let Self { transaction, .. } = self;
        let is_spent = Instant::now() > self.until || self.row_bytes >= ROW_BYTES;
        self.has_begun && (is_spent || transaction.has_side_effects() || transaction.is_full())
    }

    async fn apply_one(&mut self, Queued { claim, change, .. }: &Queued) -> Result<Next, Error> {
        let transaction = &mut self.transaction;
        let mut applied = undone_on_error(change, transaction).await?;
        if !self.has_begun
            && applied.as_ref().is_err_and(|error| error.cause() == Cause::Unclear)
            && let Some(next) = self.left[1..].iter().find(|next| next.change.is_like(change))
        {
            applied = judge_beside(change, &next.change, transaction).await?;
        }
        let may_have_failed = applied.as_ref().map_or(true, Applied::may_be_an_objection);
        if self.has_begun && (may_have_failed || transaction.has_side_effects()) {
            transaction.undo().await?;
            return Ok(Next::End);
        }
        let next = match applied {
            Ok(outcome) => self.settle(claim, change, outcome).await?,
            Err(error) => return Ok(Next::Wait(error)),
        };
        if !self.has_begun {
            // Waiting for a row while holding others could deadlock the application.
            self.transaction.conn.execute("SET LOCAL lock_timeout = '5ms'").await?;
            self.has_begun = true;
        }
        Ok(next)
    }

    /// Applies the plain writes that come next, if there are enough of them.
    async fn apply_run(&mut self) -> Result<(), Error> {
        let seems_plain = |entry: &Queued| entry.change.seems_plain(self.transaction.tables, Time::Shared);
        let is_worthwhile = self.left.get(..SHORTEST_RUN).is_some_and(|next| next.iter().all(seems_plain));
        if self.is_full() || !self.runs.has_room_for(SHORTEST_RUN) || !is_worthwhile {
            return Ok(());
        }
        let (entries, mut ids) = (self.left, HashSet::new());
        let untried = entries.iter().take_while(|entry| {
            let is_first = matches!(self.receipts.replay(Some(&entry.claim)), Replay::First);
            is_first && ids.insert(&entry.claim.id) && !self.is_in_doubt(entry)
        });
        let changes: Vec<_> = untried.map(|entry| &entry.change).collect();
        let most_bytes = ROW_BYTES - self.row_bytes;
        let outcomes = match self.runs.apply(&mut self.transaction, &changes, most_bytes).await {
            Err(Error::Sql(_)) => return self.transaction.undo().await,
            outcomes => outcomes?,
        };
        for (Queued { claim, change, .. }, outcome) in entries.iter().zip(outcomes) {
            self.issue(claim, change, outcome);
        }
        Ok(())
    }
}

/// The inner error is the change's, and the transaction can go on after it.
async fn undone_on_error(
    change: &Change,
    transaction: &mut Transaction<'_>,
) -> Result<Result<Applied, Error>, Error> {
    match change.apply(transaction, None).await {
        Err(error @ Error::Sql(_)) => transaction.undo().await.map(|()| Err(error)),
        applied => applied.map(Ok),
    }
}

/// For an error that may be the write's fault or the database's. If the `next` write of its kind
/// would succeed, and this one still fails after that, then the fault is its own.
async fn judge_beside(
    change: &Change,
    next: &Change,
    transaction: &mut Transaction<'_>,
) -> Result<Result<Applied, Error>, Error> {
    let next_succeeds = undone_on_error(next, transaction).await?.is_ok_and(|outcome| !outcome.is_refusal());
    transaction.undo().await?;
    Ok(match undone_on_error(change, transaction).await? {
        Err(error) if next_succeeds && error.cause() == Cause::Unclear => {
            Ok(Applied::refused(Refusal::InvalidValue, error.to_string()))
        }
        applied => applied,
    })
}
