//! `levee verify`: reads through a running gateway, and compares its replies with plain SQL of its own.
//!
//! A difference alone proves nothing, as a row may just have changed. It is reported if the gateway still
//! differs after Postgres has held one value for longer than the bound, twice over.

mod gateway;
mod queries;
mod rows;

use anyhow::{Context, ensure};

use self::gateway::Gateway;
use self::queries::QueryVerifier;
use self::rows::RowVerifier;
use super::operate;
use crate::config::{Config, Method};
use crate::postgres::Postgres;

/// How often a difference must outlast the bound.
const CONFIRMATIONS: usize = 2;

#[derive(clap::Args)]
pub struct VerifyOptions {
    /// Resources, or single reads such as 'products?category=eq.7' [default: all resources]
    #[arg(value_name = "RESOURCE_OR_PATH")]
    targets: Vec<String>,
    /// The gateway [default: server.listen]
    #[arg(long)]
    url: Option<String>,
    /// Stop after this many rows of each resource
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
}

/// The two that are compared.
struct Sides<'a> {
    config: &'a Config,
    gateway: Gateway<'a>,
    postgres: Postgres,
}

pub async fn run(config: &Config, options: VerifyOptions) -> anyhow::Result<()> {
    let gateway = Gateway::new(config, options.url)?;
    let postgres = Postgres::connect(config).await?;
    ensure!(
        postgres.installer.schema().await?.is_usable(false),
        "this release of Levee is not installed in this database: start a gateway first"
    );
    let sides = Sides { config, gateway, postgres };

    // Each resource, with what follows its name in a path. Nothing stands for all of it.
    let mut targets = Vec::new();
    for target in &options.targets {
        let target = target.trim_start_matches('/');
        let has_functions = config.resources.iter().any(|resource| resource.function.is_some());
        let target = target.strip_prefix("rpc/").filter(|_| has_functions).unwrap_or(target);
        let (name, rest) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
        targets.push((operate::resource(config, name)?, rest));
    }
    if targets.is_empty() {
        let readable = config.resources.iter().filter(|resource| resource.allows(Method::Get));
        targets.extend(readable.map(|resource| (resource, "")));
    }
    ensure!(
        !targets.is_empty(),
        "there is nothing to verify, as no resource of this configuration allows GET"
    );
    let (mut rows, mut queries) = (0, 0);
    for (resource, rest) in targets {
        if resource.key.is_empty() {
            println!("{}: left out, as verify compares only tables and views that have a key", resource.name);
            continue;
        }
        let shape = operate::shape(&sides.postgres, resource).await?;
        let verifier = QueryVerifier::new(&sides, &shape).await?;
        let name = || format!("{}{rest}", resource.name);
        if rest.is_empty() {
            let limit = options.limit.unwrap_or(usize::MAX);
            rows += RowVerifier { sides: &sides, resource, shape: &shape }
                .verify(limit)
                .await
                .with_context(name)?;
            queries += verifier.verify_samples().await.with_context(name)?;
        } else {
            queries += verifier.verify_one(rest).await.with_context(name)?;
        }
    }
    let differing = match (rows, queries) {
        (0, 0) => return Ok(()),
        (_, 0) => format!("{rows} rows"),
        (0, _) => format!("{queries} queries"),
        _ => format!("{rows} rows and {queries} queries"),
    };
    anyhow::bail!(
        "{differing} differ from Postgres; `levee purge` drops them. If they differ after that, report a bug"
    )
}

/// What to add to a summary.
fn caveat(is_captured: bool) -> &'static str {
    if is_captured { "" } else { " (capture is off, so changes show only after the TTL)" }
}
