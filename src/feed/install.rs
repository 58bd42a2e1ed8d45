//! Brings a database to where the configured resources can be served.

use crate::config::Config;
use crate::postgres::{Capture, Error, Fault, Plan, Postgres, SCHEMA_VERSION, Source};
use crate::resource::Resource;

pub const ASK_A_DBA: &str =
    "Run `levee migrate` as the tables' owner, or have a DBA run the SQL that `levee migrate --print` gives";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{}", .0.join("\n"))]
    Faults(Vec<String>),
    #[error("{0}. {ASK_A_DBA}")]
    NotInstalled(String),
    #[error(transparent)]
    Postgres(Error),
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        if error.is_denied() { Self::NotInstalled(error.to_string()) } else { Self::Postgres(error) }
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
    let all = config
        .resources
        .iter()
        .zip(plans)
        .flat_map(|(resource, plan)| plan.faults.iter().map(move |fault| (resource, fault)));
    all.filter(|(_, fault)| counts(fault))
        .map(|(resource, fault)| format!("resources.{}: {fault}", resource.name))
        .collect()
}

/// The sources whose trigger Levee would install or repair.
pub fn repairs<'a>(resource: &Resource, plan: &'a Plan) -> impl Iterator<Item = &'a Source> + use<'a> {
    let captures = resource.capture;
    let is_due =
        move |source: &&Source| captures && !matches!(source.capture, Capture::Present | Capture::Disabled);
    plan.sources.iter().filter(is_due)
}

/// Installs what is missing, if `database.auto_migrate` allows. A trigger that has to wait for a
/// long transaction is left for later, and its resource is read from Postgres until then.
pub(super) async fn prepare(config: &Config, postgres: &Postgres) -> Result<Vec<Plan>, StartError> {
    let may_install = config.database.auto_migrate;
    let is_current = postgres.schema_version().await? == SCHEMA_VERSION;
    // Before anything is installed, so that a mistake in the configuration leaves no trace.
    let mut plans = survey(config, postgres, is_current).await?;
    let faults = faults(config, &plans, |fault| *fault != Fault::Locked);
    if !faults.is_empty() {
        return Err(StartError::Faults(faults));
    }
    if !is_current {
        if !may_install {
            return Err(StartError::NotInstalled(
                "the schema levee is missing or old, and auto_migrate is off".into(),
            ));
        }
        postgres.migrate(config.feed.max_log_size, false).await?;
        tracing::info!("installed the schema levee");
    }
    let mut changed = !is_current;
    for source in config.resources.iter().zip(&plans).flat_map(|(resource, plan)| repairs(resource, plan)) {
        let obstacle = match may_install {
            true => repair(postgres, source)
                .await
                .err()
                .filter(|error| !error.is_timeout())
                .map(|error| error.to_string()),
            false => Some("auto_migrate is off".into()),
        };
        if let Some(obstacle) = obstacle.filter(|_| !source.is_captured()) {
            return Err(StartError::NotInstalled(format!(
                "{} needs Levee's trigger: {obstacle}",
                source.table
            )));
        }
        changed = true;
    }
    if changed {
        plans = survey(config, postgres, true).await?;
    }
    postgres.renew().await.or_else(|error| if error.is_timeout() { Ok(()) } else { Err(error) })?;
    Ok(plans)
}

pub(super) async fn repair(postgres: &Postgres, source: &Source) -> Result<(), Error> {
    postgres.repair(source).await?;
    tracing::info!(table = source.table.to_string(), "change capture is installed");
    Ok(())
}
