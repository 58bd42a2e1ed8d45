//! `levee migrate`.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Args;

use crate::config::Config;
use crate::feed::Inspected;
use crate::feed::install::{self, Needs};
use crate::postgres::{Error, Fault, Install, Installer, Others, Postgres, Schema, Trigger, Unused};

/// How long a table that is in use is waited for. Each try delays its users by 300 ms at most.
const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Args)]
pub struct MigrateOptions {
    /// Print the SQL and the grants for a DBA, and change nothing
    #[arg(long)]
    print: bool,
    /// Remove the triggers and captured columns that this configuration does not use
    #[arg(long)]
    prune: bool,
    /// The role that will serve, if it is not the one in database.url
    #[arg(long)]
    role: Option<String>,
    /// Print the SQL that each subscriber of a publication FOR ALL TABLES needs for writes, and change nothing
    #[arg(long, conflicts_with_all = ["print", "prune", "role", "subscribers_ready"])]
    print_for_subscribers: bool,
    /// Install the tables for writes beside a publication FOR ALL TABLES, as its subscribers have them
    #[arg(long)]
    subscribers_ready: bool,
}

pub async fn run(config: &Config, options: MigrateOptions) -> anyhow::Result<()> {
    if options.print_for_subscribers {
        print!("{}", Schema::subscriber_sql());
        return Ok(());
    }
    let are_subscribers_ready = options.subscribers_ready;
    let wanted = Install { are_subscribers_ready, replaces_cap: true, ..Needs::of(config).install };
    let postgres = Postgres::connect(config).await?;
    let inspected = survey(config, &postgres).await?;
    let (schema, triggers) = (postgres.installer.schema().await?, install::triggers(&inspected));
    let mut unused = postgres.installer.unused(&triggers).await?;
    unused.retain(|unused| options.prune || unused.is_retired);
    let others = if options.prune { Others::Drop } else { Others::Keep };
    let migration = Migration { postgres, schema, wanted, triggers, others, unused, role: options.role };
    if options.print { migration.print(&inspected) } else { migration.run().await }
}

/// All that `levee migrate` has to do.
struct Migration {
    postgres: Postgres,
    schema: Schema,
    wanted: Install,
    triggers: Vec<Trigger>,
    others: Others,
    unused: Vec<Unused>,
    role: Option<String>,
}

impl Migration {
    async fn run(&self) -> anyhow::Result<()> {
        let (installer, role) = (&self.postgres.installer, self.role.as_deref());
        let hint = |error: Error| match error.is_denied() {
            true => anyhow::anyhow!(
                "{error}. Run this as {}, or give a DBA the output of --print",
                self.schema.installer()
            ),
            false => error.into(),
        };
        persist(async || installer.migrate(self.wanted).await).await.map_err(hint)?;
        println!("The schema levee is {}.", if self.schema.is_old() { "upgraded" } else { "up to date" });
        for trigger in self.triggers.iter().filter(|trigger| trigger.repair_sql(self.others).is_some()) {
            persist(async || installer.repair(trigger, self.others).await)
                .await
                .map_err(hint)
                .with_context(|| trigger.table.to_string())?;
            println!("Installed change capture on {}.", trigger.table);
        }
        if let Some(role) = role {
            let has_write_tables = installer.schema().await?.has_write_tables;
            installer.run_script(&installer.grants_sql(Some(role), has_write_tables)).await?;
            println!("Granted the use of the schema levee to {role}.");
        }
        for unused in &self.unused {
            let removed = persist(async || installer.remove(unused).await).await;
            removed.map_err(hint).with_context(|| format!("cannot remove {}", unused.what))?;
            println!("Removed {}.", unused.what);
        }
        Ok(())
    }

    fn print(&self, inspected: &[Inspected]) -> anyhow::Result<()> {
        let Self { postgres, schema, wanted, .. } = self;
        let scripts = schema.install_sql(*wanted)?;
        println!(
            "-- Run this as {}. If a lock times out, run it again.",
            schema.installer().replace(char::is_control, " ")
        );
        println!("BEGIN;\n{scripts}COMMIT;");
        for sql in self.triggers.iter().filter_map(|trigger| trigger.repair_sql(self.others)) {
            println!("\nBEGIN;\n{sql}COMMIT;");
        }
        print!(
            "\n{}",
            postgres.installer.grants_sql(self.role.as_deref(), wanted.has_writes || schema.has_write_tables)
        );
        let mut grants = Vec::new();
        for fault in inspected.iter().flat_map(|one| &one.plan.faults) {
            if let Fault::Lacks(grant) = fault
                && !grants.contains(&grant.as_str())
            {
                grants.push(grant);
            }
        }
        if !grants.is_empty() {
            println!("\nBEGIN;\n{}COMMIT;", Installer::recorded_grants_sql(&grants));
        }
        self.unused.iter().for_each(|unused| print_briefly_locking(&unused.removal));
        Ok(())
    }
}

pub fn print_briefly_locking(sql: &str) {
    println!("\nBEGIN;\nSET LOCAL lock_timeout = '300ms';\n{sql}\nCOMMIT;");
}

/// Missing rights are no obstacle here: the role that serves may be another, or be given them.
async fn survey(config: &Config, postgres: &Postgres) -> anyhow::Result<Vec<Inspected>> {
    let inspected = install::survey(postgres, &config.resources, false).await?;
    let faults =
        install::faults(&inspected, |fault| !matches!(fault, Fault::Lacks(_) | Fault::RowSecurity { .. }));
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(inspected)
}

/// Runs `step` again while it times out, for up to [`PATIENCE`].
pub async fn persist(step: impl AsyncFn() -> Result<(), Error>) -> Result<(), Error> {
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
