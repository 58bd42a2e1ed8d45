//! Commits a batch of writes in one transaction: it takes their locks, looks for their receipts, applies those
//! that have none, and stores the new receipts. A direct write is a batch of one.
//!
//! The writes of a batch share `now()` and all else that lasts for a transaction. So a write that runs
//! other code has a transaction to itself, and Postgres's objection counts only against a batch's first.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, SystemTime};

use sqlx::Executor;

use super::receipts::{self, Receipts};
use super::run::{self, Runs, Time};
use super::transaction::{AdvisoryLock, Transaction};
use super::{Applied, Change, Receipt, ReceiptKey, Refusal, Replay, Rights, apply, limits};
use crate::postgres::{Changes, Error, ErrorCause};

/// The rows that one transaction returns are all in memory, so it ends once they reach this size.
const ROW_BYTES: usize = 2 << 20;
/// Slow writes do better side by side, so no more of a group's begin after this long.
const GROUP_TIME: Duration = Duration::from_millis(100);
/// Fewer queued writes are faster one at a time.
const SHORTEST_RUN: usize = 3;

#[derive(Clone, Copy)]
pub struct PendingWrite<'a> {
    pub change: &'a Change,
    /// With one, a repeat gets the first reply and changes nothing.
    pub receipt_key: Option<&'a ReceiptKey>,
    /// By Redis's clock, for a write that was read from there.
    pub queued_at: Option<SystemTime>,
}

#[derive(Clone, Copy)]
pub enum BatchKind<'a> {
    /// One write whose client waits. With rights, it is a user's.
    Direct(Option<&'a Rights>),
    /// Direct writes to one table. None has been answered, so any order among them is right. Only those that are
    /// plain and go well are applied.
    Group,
    /// The first writes of a queue, in order, for about this long. One that Postgres objects to is refused, and
    /// blocks no other. Any other fault ends the batch there, so the queue waits and loses nothing.
    Queue(Duration),
    /// A queued write that was refused. It gets a new receipt in place of its refusal.
    Retry,
    /// A queued write that is refused untried, unless it has a receipt by now.
    Skip,
}

pub struct Committed {
    /// One for each write. It is `None` for one that this batch has left alone.
    pub outcomes: Vec<Option<Applied>>,
    /// The receipts that it has stored.
    pub receipts: Vec<Receipt>,
    /// What it has changed in any source. This is not asked for a queue, as no client waits to read it.
    pub changes: Changes,
    /// Why a queue's next write cannot be applied for now.
    pub obstacle: Option<Error>,
}

pub(super) struct WriteBatch<'a> {
    transaction: Transaction<'a>,
    resource: &'a str,
    kind: BatchKind<'a>,
    /// The writes that are still to be tried, each with its place among the outcomes.
    left: VecDeque<(usize, PendingWrite<'a>)>,
    receipts: Receipts,
    runs: Runs,
    done: Committed,
    /// How many writes it has applied, and the size of their rows.
    applied: usize,
    row_bytes: usize,
    /// How many more refused writes may be kept, once that has been asked.
    room_for_refusals: Option<i64>,
    /// A queued write has been tried, and others follow it.
    has_begun: bool,
}

impl Committed {
    pub(super) fn nothing(writes: usize) -> Self {
        Self { outcomes: vec![None; writes], receipts: Vec::new(), changes: Changes::none(), obstacle: None }
    }
}

impl<'a> WriteBatch<'a> {
    pub async fn commit(
        transaction: Transaction<'a>,
        resource: &'a str,
        kind: BatchKind<'a>,
        writes: &[PendingWrite<'a>],
    ) -> Result<Committed, Error> {
        let mut batch = Self::begin(transaction, resource, kind, writes).await?;
        while let Some(&(_, write)) = batch.left.front() {
            batch.step(write).await?;
        }
        let Self { mut transaction, receipts, mut done, applied, has_begun, .. } = batch;
        if has_begun {
            transaction.conn.execute("SET LOCAL lock_timeout = 0").await?;
        }
        done.receipts = receipts.store(transaction.conn).await?;
        if applied > 0 && !matches!(kind, BatchKind::Queue(_)) {
            done.changes = transaction.own_changes(&writes[0].change.target, applied).await?;
        }
        Ok(done)
    }

    /// Takes the locks that keep two transactions from applying one write, and then looks for receipts. A group
    /// and a queue do not wait, and leave alone each write whose lock is taken.
    async fn begin(
        transaction: Transaction<'a>,
        resource: &'a str,
        kind: BatchKind<'a>,
        writes: &[PendingWrite<'a>],
    ) -> Result<Self, Error> {
        let queues_lock =
            matches!(kind, BatchKind::Queue(_) | BatchKind::Skip).then(|| AdvisoryLock::of(resource));
        let lock_of =
            |write: &PendingWrite| queues_lock.or_else(|| Some(AdvisoryLock::of(&write.receipt_key?.id)));
        let mut locks: Vec<_> = writes.iter().filter_map(lock_of).collect();
        locks.dedup();
        let ids: Vec<_> =
            writes.iter().filter_map(|write| write.receipt_key).flat_map(ReceiptKey::ids).collect();
        let waits = !matches!(kind, BatchKind::Group | BatchKind::Queue(_));
        let receipts = Receipts::find(transaction.conn, &ids, &locks, waits).await?;

        let mut left: VecDeque<_> = writes.iter().copied().enumerate().collect();
        left.retain(|(_, write)| lock_of(write).is_none_or(|lock| receipts.has_lock(lock)));
        if matches!(kind, BatchKind::Group) {
            let mut seen = HashSet::new();
            left.retain(|(_, write)| receipts.is_new(write, &mut seen));
        }
        let runs = match kind {
            BatchKind::Queue(budget) => Runs::new(Time::Shared, budget),
            _ => Runs::new(Time::Own, GROUP_TIME),
        };
        let done = Committed::nothing(writes.len());
        Ok(Self {
            transaction,
            resource,
            kind,
            left,
            receipts,
            runs,
            done,
            applied: 0,
            row_bytes: 0,
            room_for_refusals: None,
            has_begun: false,
        })
    }

    /// Is done with `write`, which is the first that is left, or else ends the batch.
    async fn step(&mut self, write: PendingWrite<'a>) -> Result<(), Error> {
        let PendingWrite { change, receipt_key, .. } = write;
        match (self.kind, self.receipts.replay(receipt_key)) {
            (BatchKind::Direct(rights), replay) => self.apply_direct(write, rights, replay).await?,
            (BatchKind::Group, _) if self.is_full() || !self.runs.has_room_for(1) => self.left.clear(),
            (BatchKind::Group, _) => {
                self.apply_run().await?;
                // This passes over the one that the run stopped at.
                self.left.pop_front();
            }
            (BatchKind::Queue(_), Replay::First) if self.receipts.may_have_expired(&write) => {
                let detail = "it is older than receipts that have expired, as after a restore of Redis, so it \
                              may have been applied before: retry it only if it was not";
                self.settle_queued(receipt_key, Applied::refused(Refusal::Conflict, detail)).await?;
            }
            (BatchKind::Queue(_), Replay::First) if self.has_begun && self.is_full() => self.left.clear(),
            (BatchKind::Queue(_), Replay::First) => self.apply_queued(write).await?,
            // It was accepted while the receipts could not be asked. A new id keeps it in sight.
            (BatchKind::Queue(_), Replay::Reused) => {
                let new_key = receipt_key.map(|key| ReceiptKey::unrepeatable(key.digest.clone()));
                self.settle_queued(new_key.as_ref(), Applied::key_reused()).await?;
            }
            (BatchKind::Retry, Replay::Repeat(first)) if first.is_refusal() => {
                let outcome = apply::apply(change, &mut self.transaction, None).await?;
                receipts::delete(self.transaction.conn, receipt_key).await?;
                self.settle(receipt_key, outcome);
            }
            (BatchKind::Skip, Replay::First) => {
                let detail = "it was skipped, so that its queue could go on";
                self.settle(receipt_key, Applied::refused(Refusal::Conflict, detail));
            }
            (_, replay) => self.answer(replay.reply()),
        }
        Ok(())
    }

    /// Gives the first write that is left its outcome.
    fn answer(&mut self, outcome: Option<Applied>) {
        if let Some((place, _)) = self.left.pop_front() {
            self.done.outcomes[place] = outcome;
        }
    }

    /// The same for one that this batch has applied or refused. Only a queued write's refusal leaves a receipt.
    fn settle(&mut self, receipt_key: Option<&ReceiptKey>, outcome: Applied) {
        let was_queued = !matches!(self.kind, BatchKind::Direct(_) | BatchKind::Group);
        if let (Some(key), Some((_, write))) = (receipt_key, self.left.front()) {
            if was_queued {
                self.receipts.issue(Receipt::queued(key, self.resource, write.change, &outcome));
            } else if !outcome.is_refusal() {
                self.receipts.issue(Receipt::direct(key, self.resource, &outcome));
            }
        }
        self.applied += usize::from(!outcome.is_refusal());
        self.row_bytes += outcome.row_bytes();
        self.answer(Some(outcome));
    }

    /// The same, unless it is refused and there is no room to keep it.
    async fn settle_queued(
        &mut self,
        receipt_key: Option<&ReceiptKey>,
        outcome: Applied,
    ) -> Result<(), Error> {
        if outcome.is_refusal() {
            let room = match self.room_for_refusals {
                Some(room) => room,
                None => limits::room_for_refusals(self.transaction.conn, self.resource).await?,
            };
            if room == 0 {
                self.end_at(limits::no_room_for_refusals(self.resource));
                return Ok(());
            }
            self.room_for_refusals = Some(room - 1);
        }
        self.settle(receipt_key, outcome);
        Ok(())
    }

    fn end_at(&mut self, obstacle: Error) {
        self.done.obstacle = Some(obstacle);
        self.left.clear();
    }

    fn is_full(&self) -> bool {
        self.runs.is_overdue() || self.row_bytes >= ROW_BYTES || self.transaction.is_full()
    }

    async fn apply_direct(
        &mut self,
        write: PendingWrite<'a>,
        rights: Option<&Rights>,
        replay: Replay,
    ) -> Result<(), Error> {
        if let Some(first) = replay.reply() {
            let reply = apply::repeat(write.change, &mut self.transaction, rights, first).await?;
            if !reply.is_refusal() {
                // The first request's keys are not known here, and may not have been polled.
                self.done.changes = Changes::Unknown;
            }
            self.answer(Some(reply));
        } else if let Some(key) = write.receipt_key.filter(|_| rights.is_some())
            && let Some(refusal) = limits::refusal_of_user(self.transaction.conn, key).await?
        {
            self.answer(Some(refusal));
        } else {
            let outcome = apply::apply(write.change, &mut self.transaction, rights).await?;
            self.settle(write.receipt_key, outcome);
        }
        Ok(())
    }

    /// Applies one queued write by itself, and then the plain ones that follow it, if there are enough of them.
    async fn apply_queued(
        &mut self,
        PendingWrite { change, receipt_key, .. }: PendingWrite<'a>,
    ) -> Result<(), Error> {
        let transaction = &mut self.transaction;
        let mut applied = undone_on_error(change, transaction).await?;
        if !self.has_begun
            && applied.as_ref().is_err_and(|error| error.cause() == ErrorCause::Unclear)
            && let Some((_, next)) = self.left.iter().skip(1).find(|(_, next)| next.change.is_like(change))
        {
            applied = judge_beside(change, next.change, transaction).await?;
        }
        let may_have_failed = applied.as_ref().map_or(true, Applied::may_be_an_objection);
        if self.has_begun && (may_have_failed || transaction.has_side_effects()) {
            // It runs first in the next batch.
            self.left.clear();
            return transaction.undo().await;
        }
        match applied {
            Ok(outcome) => self.settle_queued(receipt_key, outcome).await?,
            Err(error) => self.end_at(error),
        }
        if !self.has_begun && !self.left.is_empty() {
            // Waiting for a row while holding others could deadlock the application.
            self.transaction.conn.execute("SET LOCAL lock_timeout = '5ms'").await?;
            self.has_begun = true;
        }
        let next = self.left.iter().take(SHORTEST_RUN);
        let plain =
            next.filter(|(_, next)| run::seems_plain(next.change, self.transaction.tables, Time::Shared));
        if plain.count() < SHORTEST_RUN || self.is_full() || !self.runs.has_room_for(SHORTEST_RUN) {
            return Ok(());
        }
        match self.apply_run().await {
            Err(Error::Sql(_)) => self.transaction.undo().await,
            ended => ended,
        }
    }

    /// Applies the writes that come next, as far as they are new and plain, and go well.
    async fn apply_run(&mut self) -> Result<(), Error> {
        let mut seen = HashSet::new();
        let new = self.left.iter().map(|(_, write)| *write);
        let new: Vec<_> = new.take_while(|write| self.receipts.is_new(write, &mut seen)).collect();
        let changes: Vec<_> = new.iter().map(|write| write.change).collect();
        let outcomes = self.runs.apply(&mut self.transaction, &changes, ROW_BYTES - self.row_bytes).await?;
        for (write, outcome) in new.iter().zip(outcomes) {
            self.settle(write.receipt_key, outcome);
        }
        Ok(())
    }
}

/// The inner error is the change's, and the transaction can go on after it.
async fn undone_on_error(
    change: &Change,
    transaction: &mut Transaction<'_>,
) -> Result<Result<Applied, Error>, Error> {
    match apply::apply(change, transaction, None).await {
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
        Err(error) if next_succeeds && error.cause() == ErrorCause::Unclear => {
            Ok(Applied::refused(Refusal::InvalidValue, error.to_string()))
        }
        applied => applied,
    })
}
