//! Whether Redis would keep the write-behind queue.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Writer;
use crate::redis;

const RISK_INTERVAL: Duration = Duration::from_secs(5);

/// When Redis's settings were last read, and what they put at risk.
#[derive(Default)]
pub(super) struct Durability(Mutex<Option<(Instant, Option<String>)>>);

impl Writer {
    /// Why Redis would lose the queue, if it says so. Asked again every few seconds.
    pub async fn queue_risk(&self) -> Result<Option<String>, redis::Error> {
        if let Some((read, risk)) = &*self.durability.0.lock()
            && read.elapsed() < RISK_INTERVAL
        {
            return Ok(risk.clone());
        }
        let view = self.stores.feed.kept_view();
        let risks = self.queue(&view)?.settings().await?.risks();
        let risk = (!risks.is_empty()).then(|| risks.join("; "));
        *self.durability.0.lock() = Some((Instant::now(), risk.clone()));
        Ok(risk)
    }
}
