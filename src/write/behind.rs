//! Write-behind, as a client sees it: a write is accepted into a Redis stream, and can be asked after.

use std::sync::Arc;

use aws_lc_rs::hmac;

use super::stream::{Pause, Stream, signing_key};
use super::{WriteError, Writer, Written};
use crate::config::ResourceConfig;
use crate::feed::FeedState;
use crate::postgres::{Applied, Change, Changes, Claim, Committed, Queued, Receipt, Replay, Retried};
use crate::redis;
use crate::redis::{Enqueued, QueueSize, Redis, RedisQueue};

/// A queue has this much room for each of `redis.max_queued_writes`, so that large writes fill it sooner.
const BYTES_PER_WRITE: u64 = 4 << 10;
const LEAST_QUEUE_BYTES: u64 = 16 << 20;

pub enum WriteState {
    Queued,
    Done(Receipt),
    Unknown,
}

/// What came of an operator's order to retry or skip a write.
pub enum Intervention {
    Done,
    Impossible(&'static str),
}

impl Writer {
    pub(super) fn queue<'a>(&'a self, state: &'a FeedState) -> Result<RedisQueue<'a>, redis::Error> {
        match state.installation.id.as_str() {
            "" => Err(redis::Error::Failed("the queue has no name until `levee migrate` has run".into())),
            id => Ok(self.redis()?.queue(id)),
        }
    }

    /// How much each queue may hold.
    pub(super) fn queue_limit(&self) -> QueueSize {
        let writes = self.config.redis.max_queued_writes.into();
        QueueSize { writes, bytes: (writes * BYTES_PER_WRITE).max(LEAST_QUEUE_BYTES) }
    }

    fn redis(&self) -> Result<&Redis, redis::Error> {
        self.redis.as_deref().ok_or(redis::Error::Down)
    }

    /// Up to `most` of the queued writes that Postgres refused, oldest first, from the one that follows `after`.
    pub async fn refusals(&self, after: Option<&str>, most: i64) -> Result<Vec<Receipt>, WriteError> {
        // A database that takes no writes through Levee has no table of receipts.
        if self.feed.state().installation.id.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.postgres.writes.refusals(after, most).await?)
    }

    pub(super) async fn enqueue(
        &self,
        resource: &ResourceConfig,
        change: Change,
        claim: Option<Claim>,
    ) -> Result<Written, WriteError> {
        if let Some(risk) = self.queue_risk().await? {
            return Err(WriteError::QueueUnsafe(risk));
        }
        if let Some(claim) = &claim
            && let Some(reply) = self.reply_to_repeat(claim).await
        {
            return Ok(reply);
        }
        let claim = claim.unwrap_or_else(|| Claim::unrepeatable(String::new()));
        let queued = Queued { claim, change, queued_at: None };
        let state = self.feed.kept_state();
        let write = serde_json::to_vec(&queued).unwrap_or_default();
        let signature = hmac::sign(&signing_key(&state.installation), &write);
        let (Claim { id, digest, .. }, most) = (queued.claim, self.queue_limit());
        match self
            .queue(&state)?
            .push(&resource.name, most, (&id, &digest), signature.as_ref(), write)
            .await?
        {
            Enqueued::Accepted => {
                self.drainer.wake.notify_one();
                Ok(Written::Queued { id })
            }
            Enqueued::Reused => Ok(Written::Applied(Applied::key_reused())),
            Enqueued::Full => Err(WriteError::QueueFull),
        }
    }

    /// With Postgres down a repeat is queued again, and its receipt stops it when it is drained.
    async fn reply_to_repeat(&self, claim: &Claim) -> Option<Written> {
        if self.postgres.reads.breaker.is_open() {
            return None;
        }
        match self.postgres.writes.replay(claim).await.ok()? {
            Replay::Repeat(Applied::Refused { reason, detail, errors }) => {
                let advice =
                    format!("to try again, send a new Idempotency-Key, or POST /_writes/{}/retry", claim.id);
                let detail = format!("{detail}. That was the first try: {advice}");
                Some(Written::Applied(Applied::Refused { reason, detail, errors }))
            }
            Replay::Repeat(_) => Some(Written::Queued { id: claim.id.clone() }),
            other => other.reply().map(Written::Applied),
        }
    }

    /// The queue is asked first: a write that has left it has its receipt by then.
    pub async fn state(&self, id: &str) -> Result<WriteState, WriteError> {
        let state = self.feed.kept_state();
        if state.installation.id.is_empty() {
            return Ok(WriteState::Unknown);
        }
        let waits = match self.queue(&state) {
            Ok(queue) => queue.holds(id).await,
            Err(_) => Ok(false),
        };
        match (self.postgres.writes.receipt(id).await, waits) {
            (Ok(Some(receipt)), _) => {
                if !receipt.outcome.is_refusal() {
                    // Whoever hears "applied" from this instance must also read it here. Any instance may have
                    // applied it, and its receipt does not say what its triggers changed.
                    let written = state.resources().map(|inspected| &inspected.resource);
                    let written = written.filter(|resource| resource.name == receipt.resource);
                    let written: Vec<_> = written.map(|resource| resource.id).collect();
                    self.feed.absorb(&Changes::Unknown, &written).await;
                }
                Ok(WriteState::Done(receipt))
            }
            (_, Ok(true)) => Ok(WriteState::Queued),
            (receipt, waits) => {
                receipt?;
                waits?;
                Ok(WriteState::Unknown)
            }
        }
    }

    /// Applies a refused write at once. It was accepted before all that is queued now.
    pub async fn retry(self: &Arc<Self>, id: String) -> Result<Intervention, WriteError> {
        let writer = self.clone();
        self.detached(async move {
            match writer.postgres.writes.retry(&id).await? {
                Retried::Tried(Committed { result: change, changes }) => {
                    writer.absorb_write(&change.target, changes, None).await;
                    Ok(Intervention::Done)
                }
                Retried::Needless => Ok(Intervention::Done),
                Retried::Unknown => {
                    Ok(Intervention::Impossible("only a write that was refused can be tried again"))
                }
                Retried::NotKept => Ok(Intervention::Impossible(
                    "an earlier release refused this write: send its request again",
                )),
            }
        })
        .await
    }

    /// Refuses the write that a queue waits at, so that those behind it are applied.
    pub async fn skip(&self, id: &str) -> Result<Intervention, WriteError> {
        let state = self.feed.kept_state();
        for resource in self.queue(&state)?.resources().await? {
            let mut stream = Stream::new(self.redis()?, &state.installation, &resource);
            if let Err(Pause::Redis(error)) = stream.read().await {
                return Err(error.into());
            }
            if let Some(first) = stream.writes.first().filter(|first| first.claim.id == id) {
                self.postgres.writes.skip(&resource, first).await?;
                self.drainer.wake.notify_one();
                return Ok(Intervention::Done);
            }
        }
        Ok(Intervention::Impossible("only the first write of a queue can be skipped"))
    }
}
