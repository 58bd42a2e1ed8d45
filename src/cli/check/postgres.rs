//! Checks the database: the connection, the schema `levee`, each resource and its triggers.

use std::collections::HashSet;

use super::Findings;
use crate::config::Config;
use crate::feed::install::{self, ASK_A_DBA};
use crate::postgres::{Capture, Error, Plan, Postgres, SCHEMA_VERSION};
use crate::resource::Method;

pub async fn check(config: &Config, findings: &mut Findings) -> Result<(), Error> {
    let postgres = Postgres::connect(config).await?;
    findings.ok("Postgres answers");
    if postgres.is_pooled() {
        findings.note(
            "database.url leads to a pooler in transaction mode, such as PgBouncer. That works, with more round \
             trips; for fewer, use pool_mode = session or a direct connection, at least as feed.url",
        );
    }
    let may_install = config.database.auto_migrate && postgres.may_install().await?;
    match postgres.schema_version().await {
        Ok(SCHEMA_VERSION) if postgres.has_rights().await? => findings.ok("the schema levee is installed"),
        Ok(..SCHEMA_VERSION) if may_install => findings.note("`levee serve` will install the schema levee"),
        Ok(..SCHEMA_VERSION) => findings.fault(format!("the schema levee is missing or old. {ASK_A_DBA}")),
        Err(error) if !error.is_denied() => findings.fault(error.to_string()),
        _ => {
            let grants = postgres.grants_line();
            findings.fault(format!("Levee's role lacks rights in the schema levee. Run: {grants}"));
        }
    }
    let plans = install::survey(config, &postgres, false).await?;
    install::faults(config, &plans, |_| true).iter().for_each(|fault| findings.fault(fault));
    check_capture(config, &plans, may_install, findings);
    for (resource, shape) in config
        .resources
        .iter()
        .zip(&plans)
        .filter_map(|(resource, plan)| Some((resource, plan.shape.as_ref()?)))
    {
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

fn check_capture(config: &Config, plans: &[Plan], may_install: bool, findings: &mut Findings) {
    let captured = config.resources.iter().zip(plans).filter(|(resource, _)| resource.capture);
    let mut seen = HashSet::new();
    for source in captured
        .flat_map(|(_, plan)| &plan.sources)
        .filter(|source| source.capture != Capture::Present && seen.insert(source.table.to_string()))
    {
        let table = &source.table;
        match source.capture {
            Capture::Disabled => findings
                .fault(format!("Levee's trigger on {table} is disabled. Run: {}", source.enable_sql())),
            _ if may_install && table.is_ours => {
                findings.note(format!("`levee serve` will install its trigger on {table}"))
            }
            _ => findings.fault(format!("Levee's trigger on {table} is missing or outdated. {ASK_A_DBA}")),
        }
    }
}
