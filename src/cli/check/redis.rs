//! Checks Redis: the connection, the commands that Levee needs, its settings and the writes that wait in it.

use anyhow::bail;

use super::{CheckFindings, note, ok};
use crate::cli::adopt;
use crate::config::{Config, WritePolicy};
use crate::postgres::Postgres;
use crate::redis::{Redis, Usage};

pub async fn check(
    config: &Config,
    postgres: Option<&Postgres>,
    findings: &mut CheckFindings,
) -> anyhow::Result<()> {
    let Some(url) = &config.redis.url else { return Ok(()) };
    let redis = Redis::connect(url, config.redis.timeout).await?;
    if let Some(cause) = redis.breaker.cause() {
        bail!("Redis does not answer as Levee needs: {cause}");
    }
    ok("Redis answers");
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
        note("Redis never evicts, so it grows or fills up: set maxmemory, and maxmemory-policy volatile-lfu");
    }
    if let Some(postgres) = postgres {
        check_queues(postgres, &redis).await;
    }
    Ok(())
}

/// Looks for accepted writes that a move of the database has left in Redis.
async fn check_queues(postgres: &Postgres, redis: &Redis) {
    if !postgres.installer.schema().await.is_ok_and(|schema| schema.has_write_tables) {
        return;
    }
    match adopt::stranded(postgres, redis).await {
        Ok(backlogs) => backlogs.iter().for_each(|backlog| note(backlog.to_string())),
        Err(error) => note(format!("could not look for writes that were queued before a move: {error}")),
    }
}
