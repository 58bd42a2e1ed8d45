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

impl Writer {
    /// Fails if any of `resources` queues its writes, and Redis is known to be unfit for that.
    pub async fn require_durable_queue(&self, resources: &[Arc<ResourceConfig>]) -> anyhow::Result<()> {
        if resources.iter().all(|resource| resource.write != WritePolicy::Behind) {
            return Ok(());
        }
        let Some(redis) = &self.redis else {
            bail!("write = \"behind\" needs redis.url, which changes only with a restart");
        };
        let state = self.feed.kept_state();
        // Until the queue has a name, this asks as `levee check` does.
        match self.risk_to(self.queue(&state).unwrap_or_else(|_| redis.queue("check"))).await {
            Ok(Some(risk)) => bail!("write = \"behind\" needs a Redis that keeps its queue, and {risk}"),
            Ok(None) | Err(_) => Ok(()),
        }
    }

    /// Why Redis might lose the queue. Asked again every few seconds.
    pub async fn queue_risk(&self) -> Result<Option<String>, redis::Error> {
        if let Some((read, risk)) = &*self.durability.last.lock()
            && read.elapsed() < RISK_INTERVAL
        {
            return Ok(risk.clone());
        }
        let state = self.feed.kept_state();
        let risk = self.risk_to(self.queue(&state)?).await?;
        *self.durability.last.lock() = Some((Instant::now(), risk.clone()));
        Ok(risk)
    }

    async fn risk_to(&self, queue: RedisQueue<'_>) -> Result<Option<String>, redis::Error> {
        let risks = queue.settings().await?.risks(&self.config.redis);
        if risks.is_empty() { self.queue_denial().await } else { Ok(Some(risks.join("; "))) }
    }

    /// A script that is denied its second command has already run its first, so this is tried beforehand.
    async fn queue_denial(&self) -> Result<Option<String>, redis::Error> {
        if self.durability.has_passed_trial.load(Relaxed) {
            return Ok(None);
        }
        let denial = self.redis.as_ref().ok_or(redis::Error::Down)?.denial(Usage::Queue).await?;
        self.durability.has_passed_trial.store(denial.is_none(), Relaxed);
        Ok(denial)
    }
}
