//! Brings a database to where the configured resources can be served. `levee check` goes through
//! the same steps, and changes nothing.

use super::upkeep::RESTORE_UNDER_WAY;
use crate::config::Config;
use crate::postgres::{Capture, Error, Fault, Install, Plan, Postgres, Schema, SchemaState, Source};
use crate::resource::Resource;

pub const ASK_A_DBA: &str =
    "Run `levee migrate` as the tables' owner, or have a DBA run the SQL that `levee migrate --print` gives";

/// What a start has to do about the schema `levee`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SchemaStep {
    Use,
    Install,
}

/// What a gateway installs by itself.
pub fn automatic(config: &Config) -> Install {
    Install {
        has_writes: config.resources.iter().any(|resource| resource.is_written()),
        are_subscribers_ready: false,
        cap: config.feed.max_log_size,
        replaces_cap: false,
    }
}

/// Fails where the schema can be neither used nor installed.
pub fn schema_step(config: &Config, schema: &Schema) -> Result<SchemaStep, Error> {
    let has_writes = automatic(config).has_writes;
    let obstacle = match schema.state(has_writes) {
        _ if schema.is_read_only => {
            "this database is read-only for Levee's role, so it cannot be told from a \
                                     primary that was replaced: give Levee the writable primary"
                .into()
        }
        _ if schema.is_usable(has_writes) => return Ok(SchemaStep::Use),
        SchemaState::Restoring => RESTORE_UNDER_WAY.into(),
        _ if config.database.auto_migrate => return Ok(SchemaStep::Install),
        _ => format!("the schema levee is missing or old, and auto_migrate is off. {ASK_A_DBA}"),
    };
    Err(Error::Unsuitable(obstacle))
}

/// Says what to do about an install that Postgres denied.
pub fn with_advice(error: Error) -> Error {
    if error.is_denied() {
        Error::Unsuitable(format!("the schema levee is missing or old: {error}. {ASK_A_DBA}"))
    } else {
        error
    }
}

/// Inspects every resource, and changes nothing.
pub async fn survey(config: &Config, postgres: &Postgres, installed: bool) -> Result<Vec<Plan>, Error> {
    let mut plans = Vec::new();
    for resource in &config.resources {
        plans.push(postgres.inspect(resource, installed).await?);
    }
    Ok(plans)
}

/// The faults of all resources that `counts`, each with its resource's name.
pub fn faults(config: &Config, plans: &[Plan], counts: impl Fn(&Fault) -> bool) -> Vec<String> {
    let mut lines = Vec::new();
    for (resource, plan) in config.resources.iter().zip(plans) {
        let counted = plan.faults.iter().filter(|fault| counts(fault));
        lines.extend(counted.map(|fault| format!("resources.{}: {fault}", resource.name)));
    }
    lines
}

/// The sources whose trigger Levee would install or repair.
pub fn repairs<'a>(resource: &Resource, plan: &'a Plan) -> impl Iterator<Item = &'a Source> + use<'a> {
    let captures = resource.capture;
    let is_due =
        move |source: &&Source| captures && !matches!(source.capture, Capture::Present | Capture::Disabled);
    plan.sources.iter().filter(is_due)
}

/// Installs what is missing, if `database.auto_migrate` allows. It fails only if nothing can be served:
/// a faulty resource is refused, and one without its trigger is read from Postgres, until that is mended.
pub(super) async fn prepare(config: &Config, postgres: &Postgres) -> Result<Vec<Plan>, Error> {
    let schema = postgres.schema().await?;
    let step = schema_step(config, &schema)?;
    if step == SchemaStep::Use {
        postgres.require_rights().await?;
    }
    // Before anything is installed, so that a configuration that is all wrong leaves no trace.
    let mut plans = survey(config, postgres, step == SchemaStep::Use).await?;
    let is_refused = |plan: &Plan| plan.faults.iter().any(|fault| *fault != Fault::Locked);
    if !plans.is_empty() && plans.iter().all(is_refused) {
        return Err(Error::Unsuitable(faults(config, &plans, |_| true).join("\n")));
    }
    if step == SchemaStep::Install {
        postgres.migrate(automatic(config)).await.map_err(with_advice)?;
        postgres.require_rights().await?;
        tracing::info!("installed the schema levee");
    }
    let mut has_changed = step == SchemaStep::Install;
    if config.database.auto_migrate && schema.state(false) != SchemaState::Restoring {
        for (resource, plan) in config.resources.iter().zip(&plans) {
            for source in own_repairs(resource, plan) {
                // One that fails is tried again, and reported, once the gateway runs.
                has_changed |= repair(postgres, source).await.is_ok();
            }
        }
    }
    if has_changed {
        plans = survey(config, postgres, true).await?;
    }
    postgres.renew().await.or_else(|error| if error.is_timeout() { Ok(()) } else { Err(error) })?;
    Ok(plans)
}

/// The repairs that a gateway makes by itself: for a resource that it serves, on tables that it owns.
pub(super) fn own_repairs<'a>(
    resource: &Resource,
    plan: &'a Plan,
) -> impl Iterator<Item = &'a Source> + use<'a> {
    repairs(resource, plan).filter(|source| plan.shape.is_some() && source.table.is_ours)
}

pub(super) async fn repair(postgres: &Postgres, source: &Source) -> Result<(), Error> {
    postgres.repair(source).await?;
    tracing::info!(table = source.table.to_string(), "change capture is installed");
    Ok(())
}
