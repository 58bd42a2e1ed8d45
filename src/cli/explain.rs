//! `levee explain PATH`: asks a running gateway about one read, and prints the answer in sentences.

use std::fmt::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;

use super::reach;
use crate::config::Config;

#[derive(clap::Args)]
pub struct ExplainOptions {
    /// A read, such as /products/42 or '/products?category=eq.7'
    path: String,
    /// Explain it as the user of this JWT sees it [default: with the service's token]
    #[arg(long, value_name = "JWT", env = "LEVEE_EXPLAIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The gateway's admin listener [default: server.admin_listen]
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<SocketAddr>,
}

#[derive(Deserialize)]
struct Explanation {
    state: String,
    problem: Option<String>,
    entry: Option<ExplainedEntry>,
    level: String,
    depends_on: Vec<String>,
    last_drop: Option<LastDrop>,
    sql: Option<String>,
    /// `None` for a row, and for a user's list.
    plan: Option<Vec<String>>,
    /// It was asked for with a service token, and users get it within their scopes.
    has_scoped_entries: bool,
}

#[derive(Deserialize)]
struct ExplainedEntry {
    is_found: bool,
    bytes: u64,
    age_seconds: f64,
    ttl_seconds: f64,
    /// `None` unless the clock will change it.
    ends_in_seconds: Option<f64>,
}

#[derive(Deserialize)]
struct LastDrop {
    cause: String,
    #[serde(default)]
    table: String,
    #[serde(default)]
    columns: Vec<String>,
    seconds_ago: f64,
}

pub async fn run(config: &Config, options: ExplainOptions) -> anyhow::Result<()> {
    let admin = reach::local_address(options.admin_listen.unwrap_or(config.server.admin_listen));
    // A whole URL may have been pasted.
    let after_host = options.path.split_once("://").and_then(|(_, rest)| rest.split_once('/'));
    let path =
        after_host.filter(|_| options.path.starts_with("http")).map_or(&*options.path, |(_, path)| path);
    let url = format!("http://{admin}/explain/{}", path.trim_start_matches('/'));
    let client = reach::client(&url, 5 * config.database.timeout)?;
    let request = || match options.token.as_deref().or(reach::token(&config.auth)) {
        Some(token) => client.get(&url).bearer_auth(token),
        None => client.get(&url),
    };
    let mut report = ask(request(), admin).await?;
    // A list with a count is another entry, and its path does not show that.
    if report.state == "cold"
        && let Ok(counted) = ask(request().header("Prefer", "count=exact"), admin).await
        && counted.state != "cold"
    {
        println!("This is about the list with its count, as `Prefer: count=exact` asks for it.");
        report = counted;
    }
    print!("{}", report.sentences()?);
    Ok(())
}

async fn ask(request: RequestBuilder, admin: SocketAddr) -> anyhow::Result<Explanation> {
    let reply = request.send().await.map_err(reqwest::Error::without_url);
    let reply = reply.with_context(|| format!("no gateway answers at {admin}"))?;
    let status = reply.status();
    if !status.is_success() {
        let problem: serde_json::Value = reply.json().await.unwrap_or_default();
        let detail = problem["detail"].as_str().unwrap_or("it gave no reason");
        let advice = if status == StatusCode::UNAUTHORIZED {
            ". It needs auth.read_token, or with --token a JWT that the gateway accepts"
        } else {
            ""
        };
        bail!("the gateway refuses this read: {detail}{advice}");
    }
    Ok(reply.json().await?)
}

impl Explanation {
    fn sentences(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        let state = match self.state.as_str() {
            "cached" => "It is cached in this gateway's memory, and is current.",
            "churning" => {
                "It keeps changing, so it is served from its last load, and loaded again within the bound."
            }
            "own" => {
                "This user has an entry of their own, or shares it with users whose role and read claims are the same."
            }
            "shared" => {
                "This user has a pass for all of its rows, and shares one entry with all who have that."
            }
            "absent" => "There is no such row. The Bloom gate knows that, so a read asks no store.",
            "changed" => "It was cached, and a change has dropped it. The next read loads it again.",
            "evicted" => {
                "It is not in this gateway's memory, which had no room to keep it: see cache.local_size."
            }
            "unchecked" if self.level == "unwatched" && self.problem.is_none() => {
                "Its last load is older than the bound. The next read loads it again."
            }
            "unchecked" => {
                "Nothing cached can be checked at present. A read goes to Postgres, or is marked stale if that fails."
            }
            _ => "It is not in this gateway's memory. It has not been read here, or is over max_entry_size.",
        };
        writeln!(text, "{state}")?;
        if self.has_scoped_entries && self.state == "cold" {
            writeln!(
                text,
                "Users have entries of their own. To ask about a user's, give their JWT with --token."
            )?;
        }
        if let Some(problem) = &self.problem {
            writeln!(text, "The cause: {problem}.")?;
        }
        if let Some(ExplainedEntry { is_found, bytes, age_seconds, ttl_seconds, ends_in_seconds }) =
            self.entry
        {
            let holds =
                if is_found { format!("has {bytes} bytes") } else { "says that there is no such row".into() };
            writeln!(
                text,
                "The entry {holds}. It was loaded {} ago, and its TTL ends in {}.",
                spell(age_seconds),
                spell(ttl_seconds)
            )?;
            if let Some(seconds) = ends_in_seconds {
                writeln!(text, "The clock next reaches one of its rows in {}.", spell(seconds))?;
            }
        }
        writeln!(text, "\nThis read is {}. It is dropped by", self.level)?;
        self.depends_on
            .iter()
            .try_for_each(|phrase| writeln!(text, "  {}", phrase.replace(char::is_control, " ")))?;
        match &self.last_drop {
            Some(dropped) => writeln!(
                text,
                "\nThe last such change was {} ago: {}.",
                spell(dropped.seconds_ago),
                dropped.phrase()
            )?,
            // Neither that change nor the plan is told to a user.
            None if self.sql.is_some() && self.plan.is_none() => {}
            None => writeln!(text, "\nThe gateway remembers no such change.")?,
        }
        if let Some(sql) = &self.sql {
            writeln!(text, "\nIts SQL:\n  {sql}")?;
        }
        if let Some(plan) = &self.plan {
            writeln!(text, "\nIts plan:")?;
            plan.iter().try_for_each(|line| writeln!(text, "  {line}"))?;
        }
        Ok(text)
    }
}

impl LastDrop {
    fn phrase(&self) -> String {
        let table = &self.table;
        match self.cause.as_str() {
            "update" => format!("an update of {} in {table}", self.columns.join(" or ")),
            "insert or delete" => format!("an insert or a delete in {table}"),
            "bulk change" => format!("a change to many rows of {table} at once"),
            "purge" => "a purge".into(),
            _ => "a TRUNCATE, a change to the schema, a restart of Postgres or a gap in the log".into(),
        }
    }
}

fn spell(seconds: f64) -> String {
    humantime::format_duration(Duration::from_secs(seconds.round() as u64)).to_string()
}
