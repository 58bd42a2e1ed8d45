//! One resource's queue in Redis, read a batch at a time.
//!
//! An entry names its table and holds SQL, so it is signed with a secret kept in Postgres: the right
//! to write to Redis is no right to write to the database.

use std::time::Duration;

use aws_lc_rs::hmac;
use secrecy::ExposeSecret;

use crate::admission::Charge;
use crate::postgres::{BatchKind, Installation, Queued, Receipt, Writes};
use crate::redis::{QueueEntry, QueueSize, Redis, RedisQueue};
use crate::{postgres, redis};

/// How many entries are read at a time. Redis does nothing else meanwhile.
const SMALLEST_BATCH: u32 = 50;
const LARGEST_BATCH: u32 = 1000;

/// Why a queue cannot be drained for now. Nothing is lost by it.
#[derive(Debug, thiserror::Error)]
pub enum QueuePause {
    #[error(transparent)]
    Redis(#[from] redis::Error),
    #[error(transparent)]
    Postgres(#[from] postgres::Error),
    #[error(
        "{error}. The queue waits until that is mended, or until POST /_writes/{id}/skip sets this write aside"
    )]
    Blocked { error: postgres::Error, id: String },
    #[error("it holds a write from a later release of Levee")]
    Unreadable,
}

pub struct QueueReader<'a> {
    queue: RedisQueue<'a>,
    key: hmac::Key,
    resource: &'a str,
    /// How many entries the next read asks for.
    batch: u32,
    /// The entries of [`Self::writes`].
    entries: Vec<QueueEntry>,
    /// What the next read removes from Redis.
    done: Vec<QueueEntry>,
    /// The first writes in the queue.
    pub writes: Vec<Queued>,
}

pub fn signing_key(installation: &Installation) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, installation.secret.expose_secret().as_bytes())
}

impl<'a> QueueReader<'a> {
    pub fn new(redis: &'a Redis, installation: &'a Installation, resource: &'a str) -> Self {
        let (queue, key) = (redis.queue(&installation.id), signing_key(installation));
        let (entries, done, writes) = Default::default();
        Self { queue, key, resource, batch: SMALLEST_BATCH, entries, done, writes }
    }

    /// Removes what is done, reads the next batch, and returns the queue's size.
    pub async fn read(&mut self) -> Result<QueueSize, QueuePause> {
        let (size, entries) = self.queue.peek(self.resource, &self.done, self.batch).await?;
        let is_signed = |entry: &QueueEntry| hmac::verify(&self.key, &entry.write, &entry.signature).is_ok();
        // What Levee did not sign was never accepted, and is removed unread.
        (self.entries, self.done) = entries.into_iter().partition(is_signed);
        if !self.done.is_empty() {
            tracing::error!(
                entries = self.done.len(),
                "dropped what Levee did not put in the write-behind queue"
            );
        }
        let writes = self.entries.iter().map_while(|entry| {
            let mut write: Queued = serde_json::from_slice(&entry.write).ok()?;
            write.queued_at = Some(entry.queued_at());
            // Only a repeat is shown the row, and without an `Idempotency-Key` there can be none.
            write.change.is_unseen = write.receipt_key.digest.is_empty();
            Some(write)
        });
        self.writes = writes.collect();
        if self.writes.is_empty() && !self.entries.is_empty() {
            return Err(QueuePause::Unreadable);
        }
        Ok(size)
    }

    /// Applies the batch for about `budget`, and gives the new receipts. `None` if another instance is draining
    /// this queue.
    pub async fn apply(
        &mut self,
        postgres: &Writes,
        budget: Duration,
    ) -> Result<Option<Vec<Receipt>>, QueuePause> {
        let Some(first) = self.writes.first() else { return Ok(Some(Vec::new())) };
        // The first write is named whatever the error is, since even a timeout may be its own doing.
        let blocked = |error| QueuePause::Blocked { error, id: first.receipt_key.id.clone() };
        let ticket = postgres.admit(Charge::write(first.change.target.table_id())).await.map_err(blocked)?;
        let writes: Vec<_> = self.writes.iter().map(Queued::pending).collect();
        let committed = postgres
            .commit(ticket, self.resource, BatchKind::Queue(budget), &writes)
            .await
            .map_err(blocked)?;
        let ended = committed.outcomes.iter().take_while(|outcome| outcome.is_some()).count();
        // What a transaction leaves is read again, so where they end early, little is read.
        let wanted = if ended == self.entries.len() { LARGEST_BATCH } else { 2 * ended as u32 };
        self.batch = wanted.clamp(SMALLEST_BATCH, LARGEST_BATCH);
        // What came before an obstacle is removed first, so that a paused queue starts with its cause.
        if ended == 0 {
            return committed.obstacle.map_or(Ok(None), |error| Err(blocked(error)));
        }
        self.done.extend(self.entries.drain(..ended));
        Ok(Some(committed.receipts))
    }
}
