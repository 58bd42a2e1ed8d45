//! Checks Redis: the connection, the commands that Levee needs, and its settings.

use anyhow::bail;

use super::Findings;
use crate::config::{Config, WritePolicy};
use crate::redis::{Redis, Usage};

pub async fn check(config: &Config, findings: &mut Findings) -> anyhow::Result<()> {
    let Some(url) = &config.redis.url else { return Ok(()) };
    let redis = Redis::connect(url, config.redis.timeout).await?;
    if let Some(cause) = redis.breaker.cause() {
        bail!("Redis does not answer as Levee needs: {cause}");
    }
    findings.ok("Redis answers");
    if let Some(denial) = redis.denial(Usage::Cache).await? {
        findings.fault(denial);
    }
    let settings = redis.queue("check").settings().await?;
    if config.resources.iter().any(|resource| resource.write == WritePolicy::Behind) {
        if let Some(denial) = redis.denial(Usage::Queue).await? {
            findings.fault(denial);
        }
        settings.risks(&config.redis).into_iter().for_each(|risk| findings.fault(risk));
    }
    if settings.never_evicts() {
        findings.note(
            "Redis never evicts, so it grows or fills up: set maxmemory, and maxmemory-policy volatile-lfu",
        );
    }
    Ok(())
}
