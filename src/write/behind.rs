//! Write-behind, as a client sees it: a write is accepted into a Redis stream, and can be asked after.

use std::sync::Arc;

use aws_lc_rs::hmac;

use super::reader::{QueuePause, QueueReader, signing_key};
use super::{WriteError, Writer, Written, durability};
use crate::admission::Charge;
use crate::postgres::{Applied, BatchKind, Change, Changes, Queued, Receipt, ReceiptKey, Replay};
use crate::redis::Enqueued;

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

/// Up to `most` of the queued writes that Postgres refused, oldest first, from the one that follows `after`.
pub async fn refusals(writer: &Writer, after: Option<&str>, most: i64) -> Result<Vec<Receipt>, WriteError> {
    // A database that takes no writes through Levee has no table of receipts.
    if writer.feed.state().installation.id.is_empty() {
        return Ok(Vec::new());
    }
    Ok(writer.postgres.writes.refusals(after, most).await?)
}

pub(super) async fn enqueue(
    writer: &Writer,
    resource: &str,
    change: Change,
    receipt_key: Option<ReceiptKey>,
) -> Result<Written, WriteError> {
    if let Some(risk) = durability::queue_risk(writer).await? {
        return Err(WriteError::QueueUnsafe(risk));
    }
    if let Some(receipt_key) = &receipt_key
        && let Some(reply) = reply_to_repeat(writer, receipt_key).await
    {
        return Ok(reply);
    }
    let receipt_key = receipt_key.unwrap_or_else(|| ReceiptKey::unrepeatable(String::new()));
    let queued = Queued { receipt_key, change, queued_at: None };
    let state = writer.feed.kept_state();
    let write = serde_json::to_vec(&queued).unwrap_or_default();
    let signature = hmac::sign(&signing_key(&state.installation), &write);
    let (ReceiptKey { id, digest, .. }, most) = (queued.receipt_key, writer.queues.limit);
    match writer.queue(&state)?.push(resource, most, (&id, &digest), signature.as_ref(), write).await? {
        Enqueued::Accepted => {
            writer.queues.wake.notify_one();
            Ok(Written::Queued { id })
        }
        Enqueued::Reused => Ok(Written::Applied(Applied::key_reused())),
        Enqueued::Full => Err(WriteError::QueueFull),
    }
}

/// With Postgres down a repeat is queued again, and its receipt stops it when it is drained.
async fn reply_to_repeat(writer: &Writer, receipt_key: &ReceiptKey) -> Option<Written> {
    if writer.postgres.reads.breaker.is_open() {
        return None;
    }
    match writer.postgres.writes.replay(receipt_key).await.ok()? {
        Replay::Repeat(Applied::Refused { reason, detail, errors }) => {
            let advice = format!(
                "to try again, send a new Idempotency-Key, or POST /_writes/{}/retry",
                receipt_key.id
            );
            let detail = format!("{detail}. That was the first try: {advice}");
            Some(Written::Applied(Applied::Refused { reason, detail, errors }))
        }
        Replay::Repeat(_) => Some(Written::Queued { id: receipt_key.id.clone() }),
        other => other.reply().map(Written::Applied),
    }
}

/// The queue is asked first: a write that has left it has its receipt by then.
pub async fn state(writer: &Writer, id: &str) -> Result<WriteState, WriteError> {
    let state = writer.feed.kept_state();
    if state.installation.id.is_empty() {
        return Ok(WriteState::Unknown);
    }
    let waits = match writer.queue(&state) {
        Ok(queue) => queue.holds(id).await,
        Err(_) => Ok(false),
    };
    match (writer.postgres.writes.receipt(id).await, waits) {
        (Ok(Some(receipt)), _) => {
            if !receipt.outcome.is_refusal() {
                // Whoever hears "applied" from this instance must also read it here. Any instance may have
                // applied it, and its receipt does not say what its triggers changed.
                let written = state.resources().map(|inspected| &inspected.resource);
                let written = written.filter(|resource| resource.name == receipt.resource);
                let written: Vec<_> = written.map(|resource| resource.id).collect();
                writer.feed.absorb(&Changes::Unknown, &written).await;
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
pub async fn retry(writer: &Arc<Writer>, id: &str) -> Result<Intervention, WriteError> {
    let Some(receipt) = writer.postgres.writes.receipt(id).await? else {
        return Ok(Intervention::Impossible("only a write that was refused can be tried again"));
    };
    if !receipt.outcome.is_refusal() {
        return Ok(Intervention::Done);
    }
    let Some(write) = receipt.refused_write() else {
        return Ok(Intervention::Impossible("an earlier release refused this write: send its request again"));
    };
    let (own_writer, charge) = (writer.clone(), Charge::write(write.change.target.table_id()));
    let retried = writer.detached(charge.clone(), async move {
        own_writer.commit_one(charge, &receipt.resource, BatchKind::Retry, write.pending()).await
    });
    retried.await.map(|_| Intervention::Done)
}

/// Refuses the write that a queue waits at, so that those behind it are applied.
pub async fn skip(writer: &Writer, id: &str) -> Result<Intervention, WriteError> {
    let state = writer.feed.kept_state();
    for resource in writer.queue(&state)?.resources().await? {
        let mut reader = QueueReader::new(writer.redis()?, &state.installation, &resource);
        if let Err(QueuePause::Redis(error)) = reader.read().await {
            return Err(error.into());
        }
        if let Some(first) = reader.writes.first().filter(|first| first.receipt_key.id == id) {
            // A skip does not touch the table, so it must not wait behind the writes that are stuck there.
            let ticket = writer.postgres.writes.admit(Charge::default()).await?;
            writer.postgres.writes.commit(ticket, &resource, BatchKind::Skip, &[first.pending()]).await?;
            writer.queues.wake.notify_one();
            return Ok(Intervention::Done);
        }
    }
    Ok(Intervention::Impossible("only the first write of a queue can be skipped"))
}
