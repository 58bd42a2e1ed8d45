//! Applies what waits in the write-behind queues.
//!
//! An entry leaves its queue only after its receipt is committed, and a receipt keeps it from being
//! applied again, so a drainer may die at any point.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use metrics::counter;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::backlog::keep_surveying;
use super::reader::{QueuePause, QueueReader};
use super::{Writer, aftermath};
use crate::config::WritePolicy;
use crate::postgres::Receipt;
use crate::redis::Redis;
use crate::telemetry::metrics::QUEUE_REFUSALS;

/// How often to look for writes that another instance queued and left.
pub const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// The same where nothing is configured to queue, and only an earlier configuration's may be left.
const RARE_LOOK_INTERVAL: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// Drains every queue of this database, also those of resources that are gone. Never returns.
pub async fn keep_draining(writer: Arc<Writer>, redis: Arc<Redis>) {
    tokio::join!(start_drains(&writer, &redis), keep_surveying(&writer, &redis));
}

/// Each queue is drained on a task of its own, so that one that is stuck delays no other.
async fn start_drains(writer: &Arc<Writer>, redis: &Arc<Redis>) {
    let mut drains: HashMap<String, AbortOnDropHandle<()>> = HashMap::new();
    loop {
        let state = writer.feed.kept_state();
        let resources = match writer.queue(&state) {
            Ok(queue) => queue.resources().await.unwrap_or_default(),
            Err(_) => Vec::new(),
        };
        drains.retain(|_, task| !task.is_finished());
        for resource in resources {
            let (writer, redis, name) = (writer.clone(), redis.clone(), resource.clone());
            let drain = async move {
                if let Err(pause) = drain(&writer, &redis, &name).await {
                    writer.queues.set_pause(&name, Some(pause.to_string()));
                    sleep(PAUSE).await;
                }
            };
            drains.entry(resource).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(drain)));
        }
        // Each queued write sends a wake-up. While a queue is being drained, heeding them would only burden Redis.
        if timeout(LOOK_INTERVAL, join_all(drains.values_mut())).await.is_ok() {
            let queues_writes = state.resources().any(|one| one.resource.write == WritePolicy::Behind);
            let interval = if queues_writes { LOOK_INTERVAL } else { RARE_LOOK_INTERVAL };
            let _ = timeout(interval, writer.queues.wake.notified()).await;
        }
    }
}

/// Drains one queue until it is empty, or gives the cause of its pause.
async fn drain(writer: &Writer, redis: &Redis, resource: &str) -> Result<(), QueuePause> {
    let installation = writer.feed.kept_state().installation.clone();
    let mut reader = QueueReader::new(redis, &installation, resource);
    loop {
        let size = reader.read().await?;
        writer.queues.set_size(resource, size);
        // After a move to another database, this is no longer its queue.
        if size.writes == 0 || writer.feed.kept_state().installation.id != installation.id {
            writer.queues.set_pause(resource, None);
            return Ok(());
        }
        let budget = writer.config.database.timeout / 4;
        let Some(receipts) = reader.apply(&writer.postgres.writes, budget).await? else {
            // The instance that is draining it may be stuck at the same write, so a pause stands.
            sleep(PAUSE).await;
            continue;
        };
        writer.queues.set_pause(resource, None);
        for Receipt { id, .. } in receipts.iter().filter(|receipt| receipt.outcome.is_refusal()) {
            counter!(QUEUE_REFUSALS, "resource" => resource.to_owned()).increment(1);
            tracing::warn!(resource, id, "a queued write was refused; see /_writes?state=refused");
        }
        let state = writer.feed.kept_state();
        let served = state.resources().map(|one| &one.resource).find(|served| served.name == resource);
        if let Some(served) = served.filter(|served| !served.counters.is_empty()) {
            let keys = reader.writes.iter().filter_map(|write| write.change.key.as_ref());
            join_all(keys.map(|key| aftermath::forget(writer, &state, served, key))).await;
        }
    }
}
