//! One resource's queue in Redis, read a batch at a time.
//!
//! An entry names its table and holds SQL, so it is signed with a secret kept in Postgres: the right
//! to write to Redis is no right to write to the database.

use std::time::Duration;

use aws_lc_rs::hmac;
use secrecy::ExposeSecret;

use crate::postgres::{Drained, Installation, Queued, Writes};
use crate::redis::{Queue, QueueEntry, Redis};
use crate::{postgres, redis};

/// Each takes a savepoint, and Postgres slows down for everyone past 64 in a transaction.
const BATCH: u32 = 50;

/// Why a queue cannot be drained for now. Nothing is lost by it.
#[derive(Debug, thiserror::Error)]
pub enum Pause {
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

pub struct Stream<'a> {
    queue: Queue<'a>,
    key: hmac::Key,
    resource: &'a str,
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

impl<'a> Stream<'a> {
    pub fn new(redis: &'a Redis, installation: &'a Installation, resource: &'a str) -> Self {
        let (queue, key) = (redis.queue(&installation.id), signing_key(installation));
        Self { queue, key, resource, entries: Vec::new(), done: Vec::new(), writes: Vec::new() }
    }

    /// Removes what is done, reads the next batch, and returns the queue's length.
    pub async fn read(&mut self) -> Result<u64, Pause> {
        let (length, entries) = self.queue.peek(self.resource, &self.done, BATCH).await?;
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
            let write = serde_json::from_slice(&entry.write).ok()?;
            Some(Queued { queued_at: Some(entry.queued_at()), ..write })
        });
        self.writes = writes.collect();
        if self.writes.is_empty() && !self.entries.is_empty() {
            return Err(Pause::Unreadable);
        }
        Ok(length)
    }

    /// Applies the batch for about `budget`. `None` if another instance is draining this queue.
    pub async fn apply(&mut self, postgres: &Writes, budget: Duration) -> Result<Option<Drained>, Pause> {
        let drained = postgres.drain(self.resource, &self.writes, budget).await;
        let Some(mut drained) = drained.map_err(|error| self.pause(error))? else { return Ok(None) };
        // What came before an obstacle is removed first, so that a paused queue starts with its cause.
        if drained.entries == 0
            && let Some(error) = drained.obstacle.take()
        {
            return Err(self.pause(error));
        }
        self.done.extend(self.entries.drain(..drained.entries));
        Ok(Some(drained))
    }

    /// Names the first write whatever the error is, since even a timeout may be that write's own doing.
    fn pause(&self, error: postgres::Error) -> Pause {
        match self.writes.first() {
            Some(first) => Pause::Blocked { error, id: first.claim.id.clone() },
            None => error.into(),
        }
    }
}
