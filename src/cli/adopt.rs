//! `levee adopt`: applies the writes that were queued for this database before it moved.

use anyhow::{Context, ensure};

use crate::config::Config;
use crate::postgres::Postgres;
use crate::redis::Redis;
use crate::write::{Backlog, QueueOwner, backlogs};

pub async fn run(config: &Config, queue: Option<&str>) -> anyhow::Result<()> {
    let url = config.redis.url.as_ref().context("there is no queue to adopt without redis.url")?;
    let (postgres, redis) =
        (Postgres::connect(config).await?, Redis::connect(url, config.redis.timeout).await?);
    ensure!(
        postgres.installer.schema().await?.is_usable(true),
        "the schema levee is missing or old: run `levee migrate` first"
    );
    let mut found = stranded(&postgres, &redis).await?;
    found.retain(|backlog| queue.is_none_or(|queue| backlog.installation.id == queue));
    let mut names: Vec<_> = found.iter().map(|backlog| backlog.installation.id.as_str()).collect();
    names.dedup();
    ensure!(names.len() <= 1, "several queues have writes, so name the one to adopt: {}", names.join(", "));
    if found.is_empty() {
        println!("No writes wait under {}.", queue.unwrap_or("another name of this database"));
    }
    for backlog in &found {
        let resource = &backlog.resource;
        let adopted = backlog.adopt(&postgres.writes, &redis).await;
        let adopted =
            adopted.with_context(|| format!("{resource}: mend this, and run `levee adopt` again"))?;
        println!("{resource}: applied {} writes.", adopted.applied);
        if adopted.refused > 0 {
            println!("{resource}: Postgres refused {}; see /_writes?state=refused.", adopted.refused);
        }
    }
    Ok(())
}

/// The queues whose writes no gateway of this database applies by itself.
pub async fn stranded(postgres: &Postgres, redis: &Redis) -> anyhow::Result<Vec<Backlog>> {
    let found =
        backlogs(redis, &postgres.writes.installations().await?, &redis.installations().await?).await?;
    Ok(found.into_iter().filter(|backlog| backlog.owner == QueueOwner::AnotherDatabase).collect())
}
