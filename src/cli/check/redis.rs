//! Checks Redis: the connection and its settings.

use anyhow::bail;

use super::Findings;
use crate::config::Config;
use crate::redis::Redis;
use crate::resource::WritePolicy;

pub async fn check(config: &Config, findings: &mut Findings) -> anyhow::Result<()> {
    let Some(url) = &config.redis.url else { return Ok(()) };
    let redis = Redis::connect(url, config.redis.timeout).await?;
    if let Some(cause) = redis.breaker.cause() {
        bail!("Redis does not answer: {cause}");
    }
    findings.ok("Redis answers");
    let settings = redis.queue("check").settings().await?;
    if config.resources.iter().any(|resource| resource.write == WritePolicy::Behind) {
        settings.risks().into_iter().for_each(|risk| findings.fault(risk));
    }
    if settings.never_evicts() {
        findings.note(
            "Redis never evicts, so it grows or fills up: set maxmemory, and maxmemory-policy volatile-lfu",
        );
    }
    Ok(())
}
