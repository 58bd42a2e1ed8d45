//! Brings a database to where the configured resources can be served. `levee check` goes through
//! the same steps, and changes nothing.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Inspected;
use crate::config::{Config, ResourceConfig};
use crate::postgres::{Error, Fault, Install, Others, Postgres, Schema, SchemaState, Trigger};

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
            format!("the schema levee is missing or old, and auto_migrate is off. {}", ask_a_dba(schema))
        };
        Err(Error::Unsuitable(obstacle))
    }
}

pub fn ask_a_dba(schema: &Schema) -> String {
    let installer = schema.installer();
    format!(
        "Run `levee migrate` as {installer}, or have a DBA run the SQL that `levee migrate --print` gives"
    )
}

/// Says what to do about an install that Postgres denied.
pub fn with_advice(error: Error, schema: &Schema) -> Error {
    if error.is_denied() {
        Error::Unsuitable(format!("the schema levee is missing or old: {error}. {}", ask_a_dba(schema)))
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
    let inspect = |resource: Arc<ResourceConfig>| async move {
        let plan = Arc::new(postgres.catalog.inspect(&resource, is_installed).await?);
        Ok(Inspected { resource, plan })
    };
    let inspections: Vec<_> = resources.iter().cloned().map(inspect).collect();
    stream::iter(inspections).buffered(postgres.inspections_at_once()).try_collect().await
}

/// Each fault that `counts`, and each missing foreign key, with its resource's name.
pub fn faults(all: &[Inspected], counts: impl Fn(&Fault) -> bool) -> Vec<String> {
    let mut lines = Vec::new();
    for Inspected { resource, plan } in all {
        let counted = plan.faults.iter().filter(|fault| counts(fault));
        let all = counted.map(Fault::to_string).chain(plan.embedding_faults(resource));
        lines.extend(all.map(|fault| format!("resources.{}: {fault}", resource.name)));
    }
    lines
}

/// The triggers that these resources need, one for each table.
pub fn triggers<'a>(all: impl IntoIterator<Item = &'a Inspected>) -> Vec<Trigger> {
    let captured = all.into_iter().filter(|inspected| inspected.resource.freshness.needs_triggers());
    Trigger::merged(captured.flat_map(|inspected| &inspected.plan.sources).map(|source| &source.trigger))
}

/// The repairs that a gateway makes by itself: for a resource that it serves, where its role may.
pub(super) fn own_repairs<'a>(all: impl IntoIterator<Item = &'a Inspected>) -> Vec<Trigger> {
    let mut due = triggers(all.into_iter().filter(|inspected| inspected.plan.shape.is_some()));
    due.retain(Trigger::can_be_repaired);
    due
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
        installer.migrate(needs.install).await.map_err(|error| with_advice(error, &schema))?;
        installer.require_rights().await?;
        tracing::info!("{} the schema levee", if schema.is_old() { "upgraded" } else { "installed" });
    }
    let mut has_changed = step == SchemaStep::Install;
    if needs.auto_migrate && schema.state(false) != SchemaState::Restoring {
        for trigger in own_repairs(&all) {
            // One that fails is tried again, and reported, once its resource is served.
            has_changed |= repair(postgres, &trigger).await.is_ok();
        }
    }
    if needs.auto_migrate && schema.is_old() {
        // What is in use can stay until `levee migrate`. So must what comes after it: a trigger that has begun to run
        // would fail its writer if the log were gone.
        for retired in installer.unused(&[]).await?.iter().filter(|unused| unused.is_retired) {
            if installer.remove(retired).await.is_err() {
                break;
            }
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
        Occasion::Reload => !faults(all, |_| true).is_empty(),
    }
}

pub(super) async fn repair(postgres: &Postgres, trigger: &Trigger) -> Result<(), Error> {
    postgres.installer.repair(trigger, Others::Keep).await?;
    tracing::info!(table = trigger.table.to_string(), "change capture is installed");
    Ok(())
}
