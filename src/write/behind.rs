//! Write-behind: accepted into a Redis stream, and applied from there in order, once each.
//!
//! An entry leaves the stream only after its receipt is committed, and a receipt keeps it from
//! being applied again, so a drainer may die at any point. An entry names its table and holds SQL,
//! so it is signed with a secret kept in Postgres: the right to write to Redis is no right to write
//! to the database.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use futures_util::future::join_all;
use metrics::{counter, gauge};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{WriteError, Writer, Written};
use crate::feed::View;
use crate::postgres::{Applied, Change, Claim, Queued, Receipt};
use crate::redis::{self, Enqueued, Queue, QueueEntry};
use crate::resource::{Resource, WritePolicy};
use crate::telemetry::metrics::{QUEUE_REFUSALS, WRITE_QUEUE};

/// Each takes a savepoint, and Postgres slows down for everyone past 64 in a transaction.
const BATCH: u32 = 50;
/// One resource drains this long before the others get a turn.
const TURN: Duration = Duration::from_secs(1);
/// How often to look for writes that another instance queued and left.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// The same where nothing is configured to queue, and only an earlier configuration's may be left.
const RARE_LOOK_INTERVAL: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Drainer {
    wake: Notify,
    /// The length of each queue, and why it is paused.
    queues: Mutex<HashMap<String, (u64, Option<String>)>>,
}

pub enum WriteState {
    Queued,
    Done(Receipt),
    Unknown,
}

impl Writer {
    pub(super) fn queue<'a>(&'a self, view: &'a View) -> Result<Queue<'a>, redis::Error> {
        Ok(self.stores.redis.as_ref().ok_or(redis::Error::Down)?.queue(&view.installation.id))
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
        // With Postgres down a repeat is queued again, and its receipt stops it when it is drained.
        if let Some(claim) = claim.as_ref().filter(|_| !self.stores.postgres.breaker.is_open())
            && let Ok(Some(receipt)) = self.stores.postgres.receipt(&claim.id).await
        {
            return Ok(match receipt.replay(claim) {
                Applied::Refused { reason, detail } if receipt.digest == claim.digest => {
                    let detail =
                        format!("{detail}. That was the first try: to try again, send a new Idempotency-Key");
                    Written::Applied(Applied::refused(reason, detail))
                }
                reused @ Applied::Refused { .. } => Written::Applied(reused),
                _ => Written::Queued { id: receipt.id },
            });
        }
        let claim = claim.unwrap_or_else(|| Claim { id: Uuid::new_v4().to_string(), digest: String::new() });
        let queued = Queued { claim, change };
        let view = self.stores.feed.kept_view();
        let write = serde_json::to_vec(&queued).unwrap_or_default();
        let signature = hmac::sign(&signing_key(&view), &write);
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

    /// The queue is asked first: a write that has left it has its receipt by then.
    pub async fn state(&self, id: &str) -> Result<WriteState, WriteError> {
        let view = self.stores.feed.kept_view();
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

    /// The length of a resource's queue when it was last seen, and why it is paused.
    pub fn backlog(&self, resource: &str) -> (u64, Option<String>) {
        self.drainer.queues.lock().get(resource).cloned().unwrap_or_default()
    }

    /// Drains every queue of this database, also those of resources that are gone. Never returns.
    pub async fn keep_draining(&self) {
        for resource in
            self.stores.config.resources.iter().filter(|resource| resource.write == WritePolicy::Behind)
        {
            self.note(&resource.name, Some(0), None);
            counter!(QUEUE_REFUSALS, "resource" => resource.name.clone()).increment(0);
        }
        loop {
            let view = self.stores.feed.kept_view();
            let mut is_behind = false;
            if let Ok(queue) = self.queue(&view) {
                let resources = queue.resources().await.unwrap_or_default();
                let turns = resources.iter().map(|resource| async {
                    let drained = self.drain(&view, queue, resource).await;
                    self.note(resource, None, drained.as_ref().err().cloned());
                    if drained.is_err() {
                        sleep(PAUSE).await;
                    }
                    drained.unwrap_or(false)
                });
                is_behind = join_all(turns).await.contains(&true);
            }
            if !is_behind {
                let interval = if self.queues_writes() { LOOK_INTERVAL } else { RARE_LOOK_INTERVAL };
                let _ = timeout(interval, self.drainer.wake.notified()).await;
            }
        }
    }

    /// Drains one queue for a turn, and says whether more is left. An error pauses it, and loses nothing.
    async fn drain(&self, view: &View, queue: Queue<'_>, resource: &str) -> Result<bool, String> {
        let (started, mut done) = (Instant::now(), Vec::new());
        loop {
            let (length, mut entries) =
                queue.peek(resource, &done, BATCH).await.map_err(|error| error.to_string())?;
            self.drainer.queues.lock().entry(resource.into()).or_default().0 = length;
            if entries.is_empty() || started.elapsed() > TURN {
                return Ok(length > 0);
            }
            let writes = open(view, &mut entries)?;
            let drained =
                self.stores.postgres.drain(resource, &writes, self.stores.config.database.timeout / 4).await;
            let Some(drained) = drained.map_err(|error| error.to_string())? else {
                // Another instance is at it.
                sleep(PAUSE).await;
                return Ok(true);
            };
            for receipt in drained.receipts.iter().filter(|receipt| receipt.outcome.is_refusal()) {
                counter!(QUEUE_REFUSALS, "resource" => resource.to_owned()).increment(1);
                tracing::warn!(
                    resource,
                    id = receipt.id,
                    "a queued write was refused; see /_writes?state=refused"
                );
            }
            if let Some(resource) =
                self.stores.config.resource(resource).filter(|resource| !resource.counters.is_empty())
            {
                let keys = writes.iter().filter_map(|write| write.change.key.as_ref());
                join_all(keys.map(|key| self.forget(view, resource, key))).await;
            }
            entries.drain(drained.entries..writes.len());
            done = entries;
        }
    }

    fn note(&self, resource: &str, length: Option<u64>, pause: Option<String>) {
        let mut queues = self.drainer.queues.lock();
        let known = queues.entry(resource.into()).or_default();
        match (&known.1, &pause) {
            (before, Some(cause)) if *before != pause => {
                tracing::warn!(resource, cause, "the write-behind queue is paused")
            }
            (Some(_), None) => tracing::info!(resource, "the write-behind queue drains again"),
            _ => {}
        }
        *known = (length.unwrap_or(known.0), pause);
        gauge!(WRITE_QUEUE, "resource" => resource.to_owned()).set(known.0 as f64);
    }
}

fn signing_key(view: &View) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, view.installation.secret.expose_secret().as_bytes())
}

/// The writes in `entries`. Those that Levee did not sign were never accepted: they are moved to
/// the end, to be removed unread.
fn open(view: &View, entries: &mut Vec<QueueEntry>) -> Result<Vec<Queued>, String> {
    let key = signing_key(view);
    let is_forged = |entry: &mut QueueEntry| hmac::verify(&key, &entry.write, &entry.signature).is_err();
    let forged: Vec<_> = entries.extract_if(.., is_forged).collect();
    if !forged.is_empty() {
        tracing::error!(entries = forged.len(), "dropped what Levee did not put in the write-behind queue");
    }
    let writes = entries.iter().map(|entry| serde_json::from_slice(&entry.write)).collect::<Result<_, _>>();
    entries.extend(forged);
    writes.map_err(|_| "it holds a write from a later release of Levee".into())
}
