//! Checks the database: the connection, the schema `levee`, each resource and its triggers.

use super::{CheckFindings, dependencies, indexes, note, ok, policies};
use crate::config::{Config, Method, is_star};
use crate::feed::Inspected;
use crate::feed::install::{self, Needs, SchemaStep};
use crate::postgres::{Capture, Column, Error, Postgres, Question, Schema, Trigger, Unfit, looks_secret};

/// `is_whole` says that no setting was left out of `config` for a fault.
pub async fn check(config: &Config, is_whole: bool, findings: &mut CheckFindings) -> Result<Postgres, Error> {
    let postgres = Postgres::connect(config).await?;
    ok("Postgres answers");
    if postgres.is_pooled {
        note(
            "database.url is not proved to be a direct connection, so Levee assumes a pooler in transaction mode. \
             That works, with more round trips. For fewer, give feed.url a direct connection, or set \
             database.pooler = \"none\" if there is no pooler or it is in session mode",
        );
    }
    let schema = postgres.installer.schema().await?;
    match check_schema(config, &postgres, &schema).await {
        Ok(SchemaStep::Use) => ok("the schema levee is installed"),
        Ok(SchemaStep::Install) if schema.is_old() => note("`levee serve` will upgrade the schema levee"),
        Ok(SchemaStep::Install) => note("`levee serve` will install the schema levee"),
        Err(error) => findings.fault(error.to_string()),
    }
    policies::check_login(config, &postgres.catalog, findings).await?;
    check_replicas(&postgres, findings).await?;
    let mut inspected = Vec::new();
    for resource in &config.resources {
        match postgres.catalog.examine(resource).await {
            Ok(plan) => inspected.push(Inspected { resource: resource.clone(), plan: plan.into() }),
            Err(error @ Error::Sql(_)) => findings.fault(format!("resources.{}: {error}", resource.name)),
            Err(error) => return Err(error),
        }
    }
    install::faults(&inspected, |_| true).iter().for_each(|fault| findings.fault(fault));
    let triggers = install::triggers(&inspected);
    for trigger in &triggers {
        let mut sources = inspected.iter().flat_map(|one| &one.plan.sources);
        let is_served =
            sources.any(|source| source.is_own_table && source.trigger.source() == trigger.source());
        check_trigger(config, &schema, trigger, is_served, findings);
    }
    // What a faulty resource would need is not known.
    let sound = inspected.iter().filter(|one| one.plan.shape.is_some()).count();
    if is_whole && sound == config.resources.len() && !schema.is_old() {
        let unused = postgres.installer.unused(&triggers).await?.into_iter().map(|unused| unused.what);
        let wide = triggers.iter().filter(|trigger| trigger.has_unused_columns());
        for what in
            unused.chain(wide.map(|trigger| format!("some columns that are captured on {}", trigger.table)))
        {
            note(format!(
                "this configuration does not use {what}. If no other does, run `levee migrate --prune`"
            ));
        }
    }
    for Inspected { resource, plan } in &inspected {
        let Some(shape) = &plan.shape else { continue };
        let kind = if resource.function.is_some() { "function" } else { "table" };
        ok(format!("resources.{} matches its {kind}", resource.name));
        let is_left_out =
            |name: &&String| resource.columns.is_empty() && !shape.table.resource.columns.contains(name);
        for name in shape.columns.iter().map(|column| &column.name).filter(is_left_out) {
            note(format!(
                "resources.{}: {name} looks secret, so it is served only if columns lists it",
                resource.name
            ));
        }
        let is_served_secret =
            |column: &&Column| is_star(&resource.columns) && looks_secret(&shape.target.table, column);
        for column in shape.columns.iter().filter(is_served_secret).filter(|_| resource.policies.is_none()) {
            note(format!(
                "resources.{}: {} looks secret, and columns = \"*\" serves it",
                resource.name, column.name
            ));
        }
        dependencies::check(shape);
        policies::check_other(&postgres.catalog, resource).await?;
        let posts = [
            (resource.allows(Method::Post), "a POST", "writable", resource.writable.clone()),
            (
                resource.allows_users(Method::Post),
                "a user's POST",
                "user_writable",
                resource.settable_by_users(Method::Post),
            ),
        ];
        for (_, post, setting, settable) in posts.into_iter().filter(|(is_allowed, ..)| *is_allowed) {
            for column in
                shape.columns.iter().filter(|column| column.is_required() && !settable.contains(&column.name))
            {
                note(format!(
                    "resources.{}: {post} will fail unless a trigger fills {:?}: add it to {setting}, or give it a default",
                    resource.name, column.name
                ));
            }
        }
    }
    indexes::check(&postgres.catalog, &inspected).await;
    Ok(postgres)
}

/// Tries what a start would do: the install, which is undone, or else a poll.
async fn check_schema(config: &Config, postgres: &Postgres, schema: &Schema) -> Result<SchemaStep, Error> {
    let needs = Needs::of(config);
    let step = needs.step(schema)?;
    match step {
        SchemaStep::Install => {
            postgres
                .installer
                .rehearse_migration(needs.install)
                .await
                .map_err(|error| install::with_advice(error, schema))?;
        }
        SchemaStep::Use => {
            postgres.installer.require_rights().await?;
            postgres.log.poll(Question::default()).await?;
        }
    }
    Ok(step)
}

/// A table that is only read through SQL, and not `is_served` itself, can do without its trigger.
fn check_trigger(
    config: &Config,
    schema: &Schema,
    trigger: &Trigger,
    is_served: bool,
    findings: &mut CheckFindings,
) {
    let (table, advice) = (&trigger.table, install::ask_a_dba(schema));
    match trigger.capture() {
        Capture::Present => {}
        Capture::Disabled => {
            findings.fault(format!("Levee's trigger on {table} is disabled. Run: {}", trigger.enable_sql()));
        }
        _ if config.database.auto_migrate && trigger.is_ours => {
            note(format!("`levee serve` will install its trigger on {table}"));
        }
        Capture::Coarse => {
            note(format!(
                "Levee's trigger on {table} works, but drops more entries than necessary. {advice}"
            ));
        }
        Capture::Missing if !is_served => note(format!(
            "Levee's trigger on {table} is missing or lacks a column, so what reads that table is cached only for \
             feed.max_lag. {advice}"
        )),
        Capture::Missing => {
            findings.fault(format!("Levee's trigger on {table} is missing or lacks a column. {advice}"));
        }
    }
}

/// A replica that is down or behind may recover, and a gateway serves without it meanwhile.
async fn check_replicas(postgres: &Postgres, findings: &mut CheckFindings) -> Result<(), Error> {
    for replica in &postgres.replicas {
        let name = &replica.name;
        match replica.replayed(&postgres.lineage().await?).await {
            Ok(_) => match replica.try_users_login().await {
                Ok(()) => ok(format!("the replica {name} follows the primary")),
                Err(error) => findings
                    .fault(format!("database.replicas: the login of policies.url fails on {name}: {error}")),
            },
            Err(unfit @ (Unfit::Unreachable(_) | Unfit::NotReceiving | Unfit::Unmarked)) => {
                note(format!("the replica {name} is not used at present: {unfit}"))
            }
            Err(unfit) => findings.fault(format!("database.replicas: {name} cannot be used: {unfit}")),
        }
    }
    Ok(())
}
