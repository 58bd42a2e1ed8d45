//! `levee purge` and `levee ready`, and how commands find a resource.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::reach::{client, local_address};
use crate::config::{Config, ResourceConfig};
use crate::postgres::{Logged, Postgres, Shape};

/// Writes to the change log, so it needs no gateway and no token.
pub async fn purge(config: &Config, name: &str, id: Option<&str>) -> anyhow::Result<()> {
    let resource = resource(config, name)?;
    let postgres = Postgres::connect(config).await?;
    ensure!(
        postgres.installer.schema().await?.is_usable(false),
        "this release of Levee is not installed in this database, so it has nothing cached"
    );
    let (purged, what) = match id {
        Some(id) => {
            ensure!(!resource.key.is_empty(), "{name} has no key: leave the id out to purge all of it");
            let key = shape(&postgres, resource).await?.key.parse(id)?;
            (Logged::key(&key, resource.key.len()), format!("{name}/{key}"))
        }
        None => (Logged::All, format!("all of {name}")),
    };
    postgres.log.purge(name, &purged).await?;
    println!(
        "Purged {what}. Every gateway follows within {}.",
        humantime::format_duration(config.feed.max_lag)
    );
    Ok(())
}

pub async fn ready(admin: SocketAddr) -> anyhow::Result<()> {
    let url = format!("http://{}", local_address(admin));
    let reply = client(&url, Duration::from_secs(2))?.get(format!("{url}/readyz")).send().await;
    let reply = reply.with_context(|| format!("no gateway answers at {url}"))?;
    if !reply.status().is_success() {
        let problem: Value = serde_json::from_slice(&reply.bytes().await?).unwrap_or_default();
        bail!(
            "the gateway at {url} is not ready: {}",
            problem["detail"].as_str().unwrap_or("it gives no cause")
        );
    }
    println!("ready");
    Ok(())
}

pub fn resource<'a>(config: &'a Config, name: &str) -> anyhow::Result<&'a Arc<ResourceConfig>> {
    config.resource(name).with_context(|| {
        let names: Vec<_> = config.resources.iter().map(|resource| resource.name.as_str()).collect();
        format!("there is no resource {name:?}; the configuration has {}", names.join(", "))
    })
}

pub async fn shape(postgres: &Postgres, resource: &Arc<ResourceConfig>) -> anyhow::Result<Arc<Shape>> {
    let plan = postgres.catalog.inspect(resource, false).await?;
    plan.shape
        .clone()
        .with_context(|| format!("resources.{}: {}", resource.name, plan.problem().unwrap_or_default()))
}
