//! `levee check`: every reason why `levee serve` would fail or serve uncached. It changes nothing.

mod auth;
mod dependencies;
mod indexes;
mod policies;
mod postgres;
mod redis;

use std::path::Path;

use anyhow::bail;

use crate::config::{Config, ConfigReading};
use crate::http::transport::ListenerSettings;
use crate::postgres::Error;

#[derive(Default)]
struct CheckFindings {
    faults: usize,
}

fn ok(text: impl AsRef<str>) {
    println!("ok     {}", text.as_ref());
}

fn note(text: impl AsRef<str>) {
    println!("note   {}", text.as_ref());
}

impl CheckFindings {
    fn fault(&mut self, text: impl AsRef<str>) {
        println!("FAULT  {}", text.as_ref());
        self.faults += 1;
    }
}

/// If it `is_offline`, it connects to nothing, and says so.
pub async fn run(file: &Path, is_offline: bool) -> anyhow::Result<()> {
    let ConfigReading { config, faults } = &ConfigReading::to_serve(file)?;
    let mut findings = CheckFindings::default();
    faults.iter().for_each(|fault| findings.fault(fault));
    if !faults.is_empty() {
        note(format!("the rest of {} is tried as far as these faults allow", file.display()));
    } else {
        ok("the configuration is valid");
    }
    config.overrides.iter().for_each(note);
    match ListenerSettings::new(&config.server, config.server.max_connections)
        .and_then(|settings| settings.check_expiry())
    {
        Ok(()) if config.server.tls_cert.is_some() && config.server.tls_key.is_some() => {
            ok("server.tls_cert and its key can be used")
        }
        Ok(()) => {}
        Err(error) => findings.fault(format!("{error:#}")),
    }
    auth::check_token(config);
    if is_offline {
        note(
            "Postgres, Redis and the keys for JWTs were not tried, so it is not known whether the resources can be served",
        );
    } else {
        check_servers(config, faults.is_empty(), &mut findings).await;
    }
    match findings.faults {
        0 => Ok(()),
        1 => bail!("found 1 fault"),
        faults => bail!("found {faults} faults"),
    }
}

/// `is_whole` says that no setting was left out of `config` for a fault.
async fn check_servers(config: &Config, is_whole: bool, findings: &mut CheckFindings) {
    auth::check_keys(config, findings).await;
    let (mut database, mut is_out_of_reach) = (None, false);
    if config.has_database() {
        match postgres::check(config, is_whole, findings).await {
            Ok(postgres) => database = Some(postgres),
            Err(error) => {
                findings.fault(error.to_string());
                is_out_of_reach = matches!(error, Error::Connection(_) | Error::Silent | Error::ReadOnly);
            }
        }
    }
    if let Err(error) = redis::check(config, database.as_ref(), findings).await {
        findings.fault(format!("{error}. Check that it is running, and redis.url (or REDIS_URL)"));
        is_out_of_reach = true;
    }
    if is_out_of_reach {
        note("to check only the file, as before a reload during an outage, run `levee check --offline`");
    }
}
