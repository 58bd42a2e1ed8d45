//! `levee check`: every reason why `levee serve` would fail or serve uncached. It changes nothing.

use std::collections::HashSet;

use anyhow::bail;

use crate::config::Config;
use crate::feed::install::{self, ASK_A_DBA};
use crate::postgres::{Capture, Error, Plan, Postgres, SCHEMA_VERSION};
use crate::redis::Redis;
use crate::resource::{Method, WritePolicy};

#[derive(Default)]
struct Findings {
    faults: usize,
}

impl Findings {
    fn ok(&self, text: impl AsRef<str>) {
        println!("ok     {}", text.as_ref());
    }

    fn note(&self, text: impl AsRef<str>) {
        println!("note   {}", text.as_ref());
    }

    fn fault(&mut self, text: impl AsRef<str>) {
        println!("FAULT  {}", text.as_ref());
        self.faults += 1;
    }
}

pub async fn run(config: &Config) -> anyhow::Result<()> {
    let mut findings = Findings::default();
    if config.resources.is_empty() {
        findings.fault("there is nothing to serve: add a [resources.NAME] section, as `levee init` does");
    } else {
        findings.ok("the configuration is valid");
    }
    if config.auth.token.is_none() && config.resources.iter().any(|resource| resource.is_written()) {
        findings.note(
            "every write will be refused: set auth.token, or LEVEE_AUTH__TOKEN with its two underscores",
        );
    }
    if let Err(error) = check_postgres(config, &mut findings).await {
        findings.fault(error.to_string());
    }
    if let Err(error) = check_redis(config, &mut findings).await {
        findings.fault(format!("{error}. Check that it is running, and redis.url (or REDIS_URL)"));
    }
    match findings.faults {
        0 => Ok(()),
        1 => bail!("found 1 fault"),
        faults => bail!("found {faults} faults"),
    }
}

async fn check_postgres(config: &Config, findings: &mut Findings) -> Result<(), Error> {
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

async fn check_redis(config: &Config, findings: &mut Findings) -> anyhow::Result<()> {
    let Some(url) = &config.redis.url else { return Ok(()) };
    let redis = Redis::connect(url, config.redis.timeout).await?;
    if let Some(cause) = redis.breaker.cause() {
        bail!("Redis does not answer: {cause}");
    }
    findings.ok("Redis answers");
    let settings = redis.queue("check").settings().await?;
    if config.resources.iter().any(|resource| resource.write == WritePolicy::Behind) {
        settings.risks().into_iter().for_each(|risk| findings.fault(risk));
    }
    if settings.never_evicts() {
        findings.note(
            "Redis never evicts, so it grows or fills up: set maxmemory, and maxmemory-policy volatile-lfu",
        );
    }
    Ok(())
}
