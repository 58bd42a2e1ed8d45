//! Brings a database to where the configured resources can be served. `levee check` goes through
//! the same steps, and changes nothing.

use std::sync::Arc;

use super::Inspected;
use crate::config::{Config, ResourceConfig};
use crate::postgres::{Capture, Error, Fault, Install, Postgres, Schema, SchemaState, Source};

pub const ASK_A_DBA: &str =
    "Run `levee migrate` as the tables' owner, or have a DBA run the SQL that `levee migrate --print` gives";

pub(super) const RESTORE_UNDER_WAY: &str = "a restore of this database is under way, and Levee changes nothing \
                                            until it ends. If it stopped half way, run `levee migrate`";

/// What a gateway needs in the schema `levee`, and whether it may install that itself.
#[derive(Debug, Clone, Copy)]
pub struct Needs {
    pub install: Install,
    pub auto_migrate: bool,
}

/// What a start has to do about the schema `levee`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SchemaStep {
    Use,
    Install,
}

#[derive(Debug, Clone, Copy)]
pub enum Occasion {
    /// It fails only if no resource can be served.
    Start,
    /// It fails if any cannot, as the settings that are in use may still work.
    Reload,
}

impl Needs {
    pub fn of(config: &Config) -> Self {
        let cap = config.feed.max_log_size;
        let install = Install { has_writes: false, are_subscribers_ready: false, cap, replaces_cap: false };
        Self { install, auto_migrate: config.database.auto_migrate }.for_resources(&config.resources)
    }

    pub fn for_resources<'a>(mut self, resources: impl IntoIterator<Item = &'a Arc<ResourceConfig>>) -> Self {
        self.install.has_writes = resources.into_iter().any(|resource| resource.is_written());
        self
    }

    /// Fails where the schema can be neither used nor installed.
    pub fn step(self, schema: &Schema) -> Result<SchemaStep, Error> {
        let obstacle = if schema.is_read_only {
            "this database is read-only for Levee's role, so it cannot be told from a primary that was \
             replaced: give Levee the writable primary"
                .into()
        } else if schema.is_usable(self.install.has_writes) {
            return Ok(SchemaStep::Use);
        } else if schema.state(self.install.has_writes) == SchemaState::Restoring {
            RESTORE_UNDER_WAY.into()
        } else if self.auto_migrate {
            return Ok(SchemaStep::Install);
        } else {
            format!("the schema levee is missing or old, and auto_migrate is off. {ASK_A_DBA}")
        };
        Err(Error::Unsuitable(obstacle))
    }
}

/// Says what to do about an install that Postgres denied.
pub fn with_advice(error: Error) -> Error {
    if error.is_denied() {
        Error::Unsuitable(format!("the schema levee is missing or old: {error}. {ASK_A_DBA}"))
    } else {
        error
    }
}

/// Inspects each resource, and changes nothing.
pub async fn survey(
    postgres: &Postgres,
    resources: &[Arc<ResourceConfig>],
    is_installed: bool,
) -> Result<Vec<Inspected>, Error> {
    let mut all = Vec::new();
    for resource in resources {
        let plan = Arc::new(postgres.catalog.inspect(resource, is_installed).await?);
        all.push(Inspected { resource: resource.clone(), plan });
    }
    Ok(all)
}

/// Each fault that `counts`, with its resource's name.
pub fn faults(all: &[Inspected], counts: impl Fn(&Fault) -> bool) -> Vec<String> {
    let mut lines = Vec::new();
    for Inspected { resource, plan } in all {
        let counted = plan.faults.iter().filter(|fault| counts(fault));
        lines.extend(counted.map(|fault| format!("resources.{}: {fault}", resource.name)));
    }
    lines
}

/// The sources whose trigger Levee would install or repair.
pub fn repairs(inspected: &Inspected) -> impl Iterator<Item = &Source> {
    let needs_triggers = inspected.resource.freshness.needs_triggers();
    let is_due = |source: &Source| !matches!(source.capture, Capture::Present | Capture::Disabled);
    inspected.plan.sources.iter().filter(move |source| needs_triggers && is_due(source))
}

/// The repairs that a gateway makes by itself: for a resource that it serves, on tables that it owns.
pub(super) fn own_repairs(inspected: &Inspected) -> impl Iterator<Item = &Source> {
    repairs(inspected).filter(|source| inspected.plan.shape.is_some() && source.table.is_ours)
}

/// Installs what `resources` lack, if `needs` allow. One that is faulty is refused, and one without its
/// trigger is read from Postgres, until that is mended.
pub async fn prepare(
    postgres: &Postgres,
    needs: Needs,
    resources: &[Arc<ResourceConfig>],
    occasion: Occasion,
) -> Result<Vec<Inspected>, Error> {
    let installer = &postgres.installer;
    let schema = installer.schema().await?;
    let step = needs.step(&schema)?;
    if step == SchemaStep::Use {
        installer.require_rights().await?;
    }
    // Before anything is installed, so that a configuration that is turned down leaves no trace.
    let mut all = survey(postgres, resources, step == SchemaStep::Use).await?;
    if is_turned_down(&all, occasion) {
        return Err(Error::Unsuitable(faults(&all, |_| true).join("\n")));
    }
    if step == SchemaStep::Install {
        installer.migrate(needs.install).await.map_err(with_advice)?;
        installer.require_rights().await?;
        tracing::info!("installed the schema levee");
    }
    let mut has_changed = step == SchemaStep::Install;
    if needs.auto_migrate && schema.state(false) != SchemaState::Restoring {
        let due: Vec<_> = all.iter().flat_map(own_repairs).collect();
        for source in due {
            // One that fails is tried again, and reported, once its resource is served.
            has_changed |= repair(postgres, source).await.is_ok();
        }
    }
    if has_changed {
        all = survey(postgres, resources, true).await?;
    }
    match postgres.log.renew().await {
        Err(error) if !error.is_timeout() => Err(error),
        _ => Ok(all),
    }
}

fn is_turned_down(all: &[Inspected], occasion: Occasion) -> bool {
    let is_refused =
        |inspected: &Inspected| inspected.plan.faults.iter().any(|fault| *fault != Fault::Locked);
    match occasion {
        Occasion::Start => !all.is_empty() && all.iter().all(is_refused),
        Occasion::Reload => all.iter().any(|inspected| !inspected.plan.faults.is_empty()),
    }
}

pub(super) async fn repair(postgres: &Postgres, source: &Source) -> Result<(), Error> {
    postgres.installer.repair(source).await?;
    tracing::info!(table = source.table.to_string(), "change capture is installed");
    Ok(())
}
