//! Checks the database: the connection, the schema `levee`, each resource and its triggers.

use std::collections::HashSet;

use super::Findings;
use crate::config::{Config, Method};
use crate::feed::Inspected;
use crate::feed::install::{self, ASK_A_DBA, Needs, SchemaStep};
use crate::postgres::{Capture, Error, Postgres, Since};

pub async fn check(config: &Config, findings: &mut Findings) -> Result<(), Error> {
    let postgres = Postgres::connect(config).await?;
    findings.ok("Postgres answers");
    if postgres.is_pooled {
        findings.note(
            "database.url is not proved to be a direct connection, so Levee assumes a pooler in transaction mode. \
             That works, with more round trips. For fewer, give feed.url a direct connection, or set \
             database.pooler = \"none\" if there is no pooler or it is in session mode",
        );
    }
    match check_schema(config, &postgres).await {
        Ok(SchemaStep::Use) => findings.ok("the schema levee is installed"),
        Ok(SchemaStep::Install) => findings.note("`levee serve` will install the schema levee"),
        Err(error) => findings.fault(error.to_string()),
    }
    let inspected = install::survey(&postgres, &config.resources, false).await?;
    install::faults(&inspected, |_| true).iter().for_each(|fault| findings.fault(fault));
    check_capture(config, &inspected, findings);
    for Inspected { resource, plan } in &inspected {
        let Some(shape) = &plan.shape else { continue };
        findings.ok(format!("resources.{} matches its table", resource.name));
        let unset = shape
            .columns
            .iter()
            .filter(|column| column.is_required() && !resource.writable.contains(&column.name));
        for column in unset.filter(|_| resource.allows(Method::Post)) {
            findings.note(format!(
                "resources.{}: a POST will fail unless a trigger fills {:?}: add it to writable, or give it a default",
                resource.name, column.name
            ));
        }
    }
    Ok(())
}

/// Tries what a start would do: the install, which is undone, or else a poll.
async fn check_schema(config: &Config, postgres: &Postgres) -> Result<SchemaStep, Error> {
    let needs = Needs::of(config);
    let step = needs.step(&postgres.installer.schema().await?)?;
    match step {
        SchemaStep::Install => {
            postgres.installer.rehearse_migration(needs.install).await.map_err(install::with_advice)?;
        }
        SchemaStep::Use => {
            postgres.installer.require_rights().await?;
            postgres.log.poll(Since::default(), &[]).await?;
        }
    }
    Ok(step)
}

fn check_capture(config: &Config, inspected: &[Inspected], findings: &mut Findings) {
    let captured = inspected.iter().filter(|one| one.resource.freshness.needs_triggers());
    let mut seen = HashSet::new();
    for source in captured.flat_map(|one| &one.plan.sources) {
        if source.capture == Capture::Present || !seen.insert(source.table.to_string()) {
            continue;
        }
        let table = &source.table;
        match source.capture {
            Capture::Disabled => findings
                .fault(format!("Levee's trigger on {table} is disabled. Run: {}", source.enable_sql())),
            _ if config.database.auto_migrate && table.is_ours => {
                findings.note(format!("`levee serve` will install its trigger on {table}"))
            }
            _ => findings.fault(format!("Levee's trigger on {table} is missing or outdated. {ASK_A_DBA}")),
        }
    }
}
