//! Write-behind, as a client sees it: a write is accepted into a Redis stream, and can be asked after.

use std::sync::Arc;
use std::time::Instant;

use aws_lc_rs::hmac;
use uuid::Uuid;

use super::stream::{Pause, Stream, signing_key};
use super::{WriteError, Writer, Written};
use crate::feed::View;
use crate::postgres::{Applied, Change, Claim, Committed, Queued, Receipt, Replay, Retried};
use crate::redis::{self, Enqueued, Queue, Redis};
use crate::resource::{Resource, WritePolicy};

pub enum WriteState {
    Queued,
    Done(Receipt),
    Unknown,
}

/// Whether an operator's order about one write could be carried out.
pub enum Obeyed {
    Yes,
    No(&'static str),
}

impl Writer {
    pub(super) fn queue<'a>(&'a self, view: &'a View) -> Result<Queue<'a>, redis::Error> {
        match view.installation.id.as_str() {
            "" => Err(redis::Error::Failed("the queue has no name until `levee migrate` has run".into())),
            id => Ok(self.redis()?.queue(id)),
        }
    }

    fn redis(&self) -> Result<&Redis, redis::Error> {
        self.stores.redis.as_deref().ok_or(redis::Error::Down)
    }

    pub fn queues_writes(&self) -> bool {
        self.stores.config.resources.iter().any(|resource| resource.write == WritePolicy::Behind)
    }

    pub(super) async fn enqueue(
        &self,
        resource: &Resource,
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
        let claim = claim.unwrap_or_else(|| Claim { id: Uuid::new_v4().to_string(), digest: String::new() });
        let queued = Queued { claim, change };
        let view = self.stores.feed.kept_view();
        let write = serde_json::to_vec(&queued).unwrap_or_default();
        let signature = hmac::sign(&signing_key(&view.installation), &write);
        let (Claim { id, digest }, most) = (queued.claim, self.stores.config.redis.max_queued_writes);
        match self.queue(&view)?.push(&resource.name, most, (&id, &digest), signature.as_ref(), write).await?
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
        if self.stores.postgres.breaker.is_open() {
            return None;
        }
        match self.stores.postgres.replay(claim).await.ok()? {
            Replay::Repeat(Applied::Refused { reason, detail }) => {
                let advice =
                    format!("to try again, send a new Idempotency-Key, or POST /_writes/{}/retry", claim.id);
                Some(Written::Applied(Applied::refused(
                    reason,
                    format!("{detail}. That was the first try: {advice}"),
                )))
            }
            Replay::Repeat(_) => Some(Written::Queued { id: claim.id.clone() }),
            other => other.reply().map(Written::Applied),
        }
    }

    /// The queue is asked first: a write that has left it has its receipt by then.
    pub async fn state(&self, id: &str) -> Result<WriteState, WriteError> {
        let view = self.stores.feed.kept_view();
        if view.installation.id.is_empty() {
            return Ok(WriteState::Unknown);
        }
        let waits = match self.queue(&view) {
            Ok(queue) => queue.holds(id).await,
            Err(_) => Ok(false),
        };
        match (self.stores.postgres.receipt(id).await, waits) {
            (Ok(Some(receipt)), _) => {
                // So that whoever hears "applied" from this instance also reads it here.
                self.stores.feed.catch_up(Instant::now()).await;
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
    pub async fn retry(self: &Arc<Self>, id: String) -> Result<Obeyed, WriteError> {
        let writer = self.clone();
        self.detached(async move {
            match writer.stores.postgres.retry(&id).await? {
                Retried::Tried(Committed { result: change, changes }) => {
                    writer.absorb(writer.complete(&change.target, changes), None).await;
                    Ok(Obeyed::Yes)
                }
                Retried::Needless => Ok(Obeyed::Yes),
                Retried::Unknown => Ok(Obeyed::No("only a write that was refused can be tried again")),
                Retried::NotKept => {
                    Ok(Obeyed::No("an earlier release refused this write: send its request again"))
                }
            }
        })
        .await
    }

    /// Refuses the write that a queue waits at, so that those behind it are applied.
    pub async fn skip(&self, id: &str) -> Result<Obeyed, WriteError> {
        let view = self.stores.feed.kept_view();
        for resource in self.queue(&view)?.resources().await? {
            let mut stream = Stream::new(self.redis()?, &view.installation, &resource);
            if let Err(Pause::Redis(error)) = stream.read().await {
                return Err(error.into());
            }
            if let Some(first) = stream.writes.first().filter(|first| first.claim.id == id) {
                self.stores.postgres.skip(&resource, first).await?;
                self.drainer.wake.notify_one();
                return Ok(Obeyed::Yes);
            }
        }
        Ok(Obeyed::No("only the first write of a queue can be skipped"))
    }
}
