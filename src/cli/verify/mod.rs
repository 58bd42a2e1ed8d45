//! `levee verify`: reads through a running gateway, and compares its replies with plain SQL of its own.
//!
//! A difference alone proves nothing, as a row may just have changed. It is reported if the gateway still
//! differs after Postgres has held one value for longer than the bound, twice over.

mod gateway;
mod queries;
mod rows;
mod user;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, ensure};

use self::gateway::Gateway;
use self::queries::QueryVerifier;
use self::rows::RowVerifier;
use self::user::TokenUser;
use super::operate;
use crate::config::{Config, Method};
use crate::postgres::{Plain, Postgres, Shape};

/// How often a difference must outlast the bound.
const CONFIRMATIONS: usize = 2;

#[derive(clap::Args)]
pub struct VerifyOptions {
    /// Resources, or single reads such as 'products?category=eq.7' [default: all resources]
    #[arg(value_name = "RESOURCE_OR_PATH")]
    targets: Vec<String>,
    /// The gateway. A URL with no path gets server.base_path [default: server.listen]
    #[arg(long)]
    url: Option<String>,
    /// Stop after this many rows of each resource
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Read the resources with read = "policy" as this user, and compare with plain SQL under their role
    #[arg(long, value_name = "JWT", env = "LEVEE_VERIFY_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("Postgres and the gateway both deny this user its whole rows")]
struct BothDeny;

/// The two that are compared.
struct Sides<'a> {
    config: &'a Config,
    gateway: Gateway<'a>,
    postgres: Postgres,
    user: Option<TokenUser<'a>>,
}

impl Sides<'_> {
    /// The shapes of the resources `names` and of all that those can embed, however deep, but for those that are faulty.
    async fn embedded_shapes<'a>(
        &'a self,
        mut names: Vec<&'a String>,
    ) -> anyhow::Result<BTreeMap<String, Arc<Shape>>> {
        let (mut seen, mut shapes) = (BTreeSet::new(), BTreeMap::new());
        while let Some(name) = names.pop() {
            if let Some(resource) = self.config.resource(name).filter(|_| seen.insert(name)) {
                let plan = self.postgres.catalog.inspect(resource, false).await?;
                shapes.extend(plan.shape.map(|shape| (name.clone(), shape)));
                names.extend(&resource.embed);
            }
        }
        Ok(shapes)
    }

    /// Plain SQL as whoever reads the resource with this `shape`.
    fn plain<'a>(&'a self, shape: &'a Shape) -> Plain<'a> {
        self.postgres
            .plain()
            .with_user(self.user.as_ref().map(|user| (user.identity(&shape.table.resource), shape)))
    }
}

pub async fn run(config: &Config, options: VerifyOptions) -> anyhow::Result<()> {
    let gateway = Gateway::new(config, options.url, options.token.as_deref())?;
    let user = match &options.token {
        Some(token) => Some(TokenUser::new(config, token).await?),
        None => None,
    };
    let postgres = Postgres::connect(config).await?;
    ensure!(
        postgres.installer.schema().await?.is_usable(false),
        "this release of Levee is not installed in this database: start a gateway first"
    );
    let sides = Sides { config, gateway, postgres, user };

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
        let readable =
            config.resources.iter().filter(|resource| resource.allows(Method::Get) && !resource.embed_only);
        targets.extend(readable.map(|resource| (resource, "")));
    }
    ensure!(
        !targets.is_empty(),
        "there is nothing to verify, as no resource of this configuration allows GET"
    );
    let embedded =
        sides.embedded_shapes(targets.iter().flat_map(|(resource, _)| &resource.embed).collect()).await?;
    let (mut rows, mut queries) = (0, 0);
    for (resource, rest) in targets {
        if resource.key.is_empty() {
            ensure!(
                options.targets.is_empty(),
                "{} has no key, and verify compares only what has one",
                resource.name
            );
            println!("{}: left out, as verify compares only tables and views that have a key", resource.name);
            continue;
        }
        ensure!(
            resource.policies.is_none() || sides.gateway.has_token(),
            "{} has read = \"policy\", so name a reader: give a user's JWT with --token, or set auth.read_token",
            resource.name
        );
        let shape = operate::shape(&sides.postgres, resource).await?;
        if let Some(user) = &sides.user
            && !shape.table.roles.get(user.role()).is_some_and(|rules| rules.may_read)
        {
            println!("{}: left out, as read = \"policy\" does not open it to {}", resource.name, user.role());
            continue;
        }
        let verifier = QueryVerifier::new(&sides, &shape, &embedded);
        let name = || format!("{}{rest}", resource.name);
        if rest.is_empty() {
            let limit = options.limit.unwrap_or(usize::MAX);
            match (RowVerifier { sides: &sides, resource, shape: &shape }).verify(limit).await {
                Err(error) if error.is::<BothDeny>() => println!("{}: {error}", resource.name),
                differences => rows += differences.with_context(name)?,
            }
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
