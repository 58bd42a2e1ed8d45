//! Whether Redis would keep the write-behind queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::bail;
use parking_lot::Mutex;

use super::Writer;
use crate::config::{ResourceConfig, WritePolicy};
use crate::redis;
use crate::redis::{RedisQueue, Usage};

const RISK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Durability {
    /// When Redis's settings were last read, and what they put at risk.
    last: Mutex<Option<(Instant, Option<String>)>>,
    /// Redis has once taken each command that the queue needs.
    has_passed_trial: AtomicBool,
}

/// Fails if any of `resources` queues its writes, and Redis is known to be unfit for that.
pub async fn require_durable_queue(writer: &Writer, resources: &[Arc<ResourceConfig>]) -> anyhow::Result<()> {
    if resources.iter().all(|resource| resource.write != WritePolicy::Behind) {
        return Ok(());
    }
    let Some(redis) = &writer.redis else {
        bail!("write = \"behind\" needs redis.url, which changes only with a restart");
    };
    let state = writer.feed.kept_state();
    // Until the queue has a name, this asks as `levee check` does.
    match risk_to(writer, writer.queue(&state).unwrap_or_else(|_| redis.queue("check"))).await {
        Ok(Some(risk)) => bail!("write = \"behind\" needs a Redis that keeps its queue, and {risk}"),
        Ok(None) | Err(_) => Ok(()),
    }
}

/// Why Redis might lose the queue. Asked again every few seconds.
pub async fn queue_risk(writer: &Writer) -> Result<Option<String>, redis::Error> {
    if let Some((read, risk)) = &*writer.durability.last.lock()
        && read.elapsed() < RISK_INTERVAL
    {
        return Ok(risk.clone());
    }
    let state = writer.feed.kept_state();
    let risk = risk_to(writer, writer.queue(&state)?).await?;
    *writer.durability.last.lock() = Some((Instant::now(), risk.clone()));
    Ok(risk)
}

async fn risk_to(writer: &Writer, queue: RedisQueue<'_>) -> Result<Option<String>, redis::Error> {
    let risks = queue.settings().await?.risks(&writer.config.redis);
    if risks.is_empty() { queue_denial(writer).await } else { Ok(Some(risks.join("; "))) }
}

/// A script that is denied its second command has already run its first, so this is tried beforehand.
async fn queue_denial(writer: &Writer) -> Result<Option<String>, redis::Error> {
    if writer.durability.has_passed_trial.load(Relaxed) {
        return Ok(None);
    }
    let denial = writer.redis()?.denial(Usage::Queue).await?;
    writer.durability.has_passed_trial.store(denial.is_none(), Relaxed);
    Ok(denial)
}
