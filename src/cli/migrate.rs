//! `levee migrate` and `levee uninstall`.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Args;

use crate::config::Config;
use crate::feed::Inspected;
use crate::feed::install::{self, Needs};
use crate::postgres::{Error, Fault, Install, Postgres, Schema, Source};
use crate::redis::Redis;
use crate::write::backlogs;

/// How long a table that is in use is waited for. Each try delays its users by 300 ms at most.
const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Args)]
pub struct Options {
    /// Print the SQL and the grants for a DBA, and change nothing
    #[arg(long)]
    print: bool,
    /// The role that will serve, if it is not the one in database.url
    #[arg(long)]
    role: Option<String>,
    /// Print the SQL that each subscriber of a publication FOR ALL TABLES needs for writes, and change nothing
    #[arg(long, conflicts_with_all = ["print", "role", "subscribers_ready"])]
    print_for_subscribers: bool,
    /// Install the tables for writes beside a publication FOR ALL TABLES, as its subscribers have them
    #[arg(long)]
    subscribers_ready: bool,
}

pub async fn run(config: &Config, options: Options) -> anyhow::Result<()> {
    if options.print_for_subscribers {
        print!("{}", Schema::subscriber_sql());
        return Ok(());
    }
    let are_subscribers_ready = options.subscribers_ready;
    let wanted = Install { are_subscribers_ready, replaces_cap: true, ..Needs::of(config).install };
    let role = options.role.as_deref();
    if options.print { print(config, wanted, role).await } else { install(config, wanted, role).await }
}

async fn install(config: &Config, wanted: Install, role: Option<&str>) -> anyhow::Result<()> {
    let postgres = Postgres::connect(config).await?;
    let inspected = survey(config, &postgres).await?;
    let hint = |error: Error| match error.is_denied() {
        true => {
            anyhow::anyhow!("{error}. Run this as the tables' owner, or give a DBA the output of --print")
        }
        false => error.into(),
    };
    persist(async || postgres.installer.migrate(wanted).await).await.map_err(hint)?;
    println!("The schema levee is up to date.");
    for source in repairs(&inspected) {
        persist(async || postgres.installer.repair(source).await)
            .await
            .map_err(hint)
            .with_context(|| source.table.to_string())?;
        println!("Installed change capture on {}.", source.table);
    }
    if let Some(role) = role {
        let has_write_tables = postgres.installer.schema().await?.has_write_tables;
        postgres.installer.run_script(&postgres.installer.grants_sql(Some(role), has_write_tables)).await?;
        println!("Granted the use of the schema levee to {role}.");
    }
    Ok(())
}

async fn print(config: &Config, wanted: Install, role: Option<&str>) -> anyhow::Result<()> {
    let postgres = Postgres::connect(config).await?;
    let inspected = survey(config, &postgres).await?;
    let schema = postgres.installer.schema().await?;
    let scripts = schema.install_sql(wanted)?;
    println!("-- Run this as the tables' owner or a superuser. If a lock times out, run it again.");
    println!("BEGIN;\n{scripts}COMMIT;");
    for sql in repairs(&inspected).filter_map(Source::repair_sql) {
        println!("\nBEGIN;\n{sql}COMMIT;");
    }
    print!("\n{}", postgres.installer.grants_sql(role, wanted.has_writes || schema.has_write_tables));
    for fault in inspected.iter().flat_map(|one| &one.plan.faults) {
        if let Fault::Lacks(grant) = fault {
            println!("{grant}");
        }
    }
    Ok(())
}

pub async fn uninstall(config: &Config, force: bool) -> anyhow::Result<()> {
    let postgres = Postgres::connect(config).await?;
    if !force && postgres.installer.schema().await?.has_write_tables {
        let advice = "let a gateway drain the write-behind queue first, or pass --force to give it up";
        let queued = queued_writes(config, &postgres).await.context(advice)?;
        ensure!(queued == 0, "{queued} accepted writes are not applied yet: {advice}");
    }
    let steps = postgres.installer.removal_sql().await?;
    for sql in &steps {
        persist(async || postgres.installer.run_script(sql).await)
            .await
            .context("run this as the tables' owner, while they are not locked")?;
    }
    println!(
        "{}",
        if steps.is_empty() {
            "Levee is not installed here."
        } else {
            "Levee's triggers and its schema are removed."
        }
    );
    Ok(())
}

async fn queued_writes(config: &Config, postgres: &Postgres) -> anyhow::Result<u64> {
    let Some(url) = &config.redis.url else { return Ok(0) };
    let redis = Redis::connect(url, config.redis.timeout).await?;
    // A Redis that cannot be searched still shows the queues of this database's present name.
    let in_redis = redis.installations().await.unwrap_or_default();
    let queues = backlogs(&redis, &postgres.writes.installations().await?, &in_redis).await?;
    Ok(queues.iter().map(|queue| queue.length).sum())
}

/// Missing rights are no obstacle here: the role that serves may be another, or be given them.
async fn survey(config: &Config, postgres: &Postgres) -> anyhow::Result<Vec<Inspected>> {
    let inspected = install::survey(postgres, &config.resources, false).await?;
    let faults = install::faults(&inspected, |fault| !matches!(fault, Fault::Lacks(_)));
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(inspected)
}

/// Each source once, however many resources share it.
fn repairs(inspected: &[Inspected]) -> impl Iterator<Item = &Source> {
    let mut seen = HashSet::new();
    inspected.iter().flat_map(install::repairs).filter(move |source| seen.insert(source.id))
}

async fn persist(step: impl AsyncFn() -> Result<(), Error>) -> Result<(), Error> {
    let started = Instant::now();
    loop {
        match step().await {
            Err(error) if error.is_timeout() && started.elapsed() < PATIENCE => {
                eprintln!("Trying again: {error}")
            }
            result => return result,
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
