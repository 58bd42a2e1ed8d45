//! `levee verify`: reads rows through a running gateway, and compares them with Postgres.
//!
//! A difference alone proves nothing, as the row may just have changed. It is reported if the
//! gateway still differs after Postgres has held one value for longer than the bound, twice over.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::StatusCode;
use serde_json::value::RawValue;

use super::operate;
use crate::config::{Access, Config, Method, ResourceConfig};
use crate::model::{Key, KeyKind};
use crate::postgres::{Incarnation, Postgres, Shape};

/// So many ids fit in a request's head, even the longest text keys.
const TEXT_BATCH: usize = 16;
const BATCH: usize = 200;
/// A deleted row leaves no key to ask for. With integer keys, gaps up to this wide are asked for.
const WIDEST_GAP: i64 = 100;
const MOST_LISTED: usize = 100;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Each key's row; one that is absent has no entry.
type Rows = HashMap<String, Box<[u8]>>;

#[derive(clap::Args)]
pub struct Options {
    /// The resources to verify [default: all]
    resources: Vec<String>,
    /// The gateway [default: server.listen]
    #[arg(long)]
    url: Option<String>,
    /// Stop after this many rows of each resource
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
}

struct Verifier<'a> {
    config: &'a Config,
    postgres: &'a Postgres,
    client: &'a reqwest::Client,
    url: String,
    resource: &'a ResourceConfig,
    shape: &'a Shape,
    incarnation: Option<&'a Incarnation>,
}

pub async fn run(config: &Config, options: Options) -> anyhow::Result<()> {
    let (base, client) = match options.url {
        Some(url) => (url.clone(), operate::client(&url, REQUEST_TIMEOUT)?),
        None => operate::local_api(&config.server, REQUEST_TIMEOUT)?,
    };
    let postgres = Postgres::connect(config).await?;
    ensure!(
        postgres.installer.schema().await?.is_usable(false),
        "this release of Levee is not installed in this database: start a gateway first"
    );
    let resources: Vec<_> = match options.resources.as_slice() {
        [] => config.resources.iter().filter(|resource| resource.allows(Method::Get)).collect(),
        names => names.iter().map(|name| operate::resource(config, name)).collect::<Result<_, _>>()?,
    };
    let incarnation = postgres.log.incarnation().await?;
    let incarnation = incarnation.as_ref();
    let mut differences = 0;
    for resource in resources {
        let shape = operate::shape(&postgres, resource).await?;
        let url = format!("{}/{}", base.trim_end_matches('/'), resource.name);
        let verifier = Verifier {
            config,
            postgres: &postgres,
            client: &client,
            url,
            resource,
            shape: &shape,
            incarnation,
        };
        differences += verifier
            .verify(options.limit.unwrap_or(usize::MAX))
            .await
            .with_context(|| resource.name.clone())?;
    }
    ensure!(differences == 0, "{differences} rows differ from Postgres; `levee purge` drops them");
    Ok(())
}

impl Verifier<'_> {
    async fn verify(&self, limit: usize) -> anyhow::Result<usize> {
        let name = &self.resource.name;
        let style = ProgressStyle::with_template(
            "{msg} {wide_bar} {human_pos} of about {human_len} rows, {eta} left",
        )?;
        let scan = self.postgres.catalog.whole_scan(self.shape);
        let estimate = scan.estimate().await?.min(limit);
        let progress = ProgressBar::new(estimate as u64).with_style(style).with_message(name.clone());
        let (mut after, mut rows, mut differences) = (None::<String>, 0, 0);
        let mut unreachable = 0;
        while rows < limit {
            let (mut page, _) = scan.page(after.as_deref(), self.incarnation).await?;
            page.truncate(limit - rows);
            let mut suspects = self.differing(&self.with_gaps(after.as_deref(), &page), None).await?;
            for _ in 0..2 {
                suspects = self.lasting(suspects).await?;
            }
            for key in suspects.iter().take(MOST_LISTED.saturating_sub(differences)) {
                progress.suspend(|| println!("{name}/{} differs from Postgres", key.escape_debug()));
            }
            differences += suspects.len();
            rows += page.len();
            unreachable += page.iter().filter(|key| self.shape.key.parse(key).is_err()).count();
            progress.inc(page.len() as u64);
            let Some(last) = page.pop() else { break };
            after = Some(last);
        }
        progress.finish_and_clear();
        let caveat = if self.resource.freshness.polls_show_all() {
            ""
        } else {
            " (capture is off, so changes show only after the TTL)"
        };
        println!("{name}: {} rows compared, {differences} differ{caveat}", rows - unreachable);
        if unreachable > 0 {
            println!("{name}: {unreachable} more have a key that no request can name");
        }
        Ok(differences)
    }

    /// The keys of a page that can be asked for, and the absent integers between them. An empty page is the end.
    fn with_gaps(&self, after: Option<&str>, page: &[String]) -> Vec<String> {
        let format = &self.shape.key;
        let mut keys = page.to_vec();
        if let [KeyKind::Integer { .. }] = format.kinds() {
            let numbers: Vec<i64> = [after.unwrap_or("0")]
                .into_iter()
                .chain(page.iter().map(String::as_str))
                .flat_map(str::parse)
                .collect();
            let end = numbers.last().filter(|_| page.is_empty()).map(|last| last.saturating_add(WIDEST_GAP));
            let neighbours = numbers.iter().zip(numbers.iter().skip(1).chain(&end));
            let narrow = neighbours.filter(|(from, to)| to.saturating_sub(**from) <= WIDEST_GAP);
            keys.extend(
                narrow.flat_map(|(from, to)| from.saturating_add(1)..*to).map(|absent| absent.to_string()),
            );
        }
        keys.retain(|key| format.parse(key).is_ok());
        keys
    }

    /// Those of `suspects` that differ although Postgres's row was the same a bound earlier.
    async fn lasting(&self, suspects: Vec<String>) -> anyhow::Result<Vec<String>> {
        if suspects.is_empty() {
            return Ok(suspects);
        }
        let mut earlier = Rows::new();
        for keys in suspects.chunks(BATCH) {
            earlier.extend(self.stored(keys).await?);
        }
        tokio::time::sleep(self.config.feed.max_lag).await;
        self.differing(&suspects, Some(&earlier)).await
    }

    async fn differing(&self, keys: &[String], earlier: Option<&Rows>) -> anyhow::Result<Vec<String>> {
        let mut differing = Vec::new();
        let batch = if self.shape.key.has_free_text() { TEXT_BATCH } else { BATCH };
        for keys in keys.chunks(batch / self.resource.key.len()) {
            let (served, stored) = (self.served(keys).await?, self.stored(keys).await?);
            let is_steady = |key: &String| earlier.is_none_or(|earlier| earlier.get(key) == stored.get(key));
            differing.extend(
                keys.iter().filter(|key| served.get(*key) != stored.get(*key) && is_steady(key)).cloned(),
            );
        }
        Ok(differing)
    }

    async fn stored(&self, keys: &[String]) -> anyhow::Result<Rows> {
        let (mut rows, mut wanted) = (Rows::new(), keys.to_vec());
        while !wanted.is_empty() {
            let rest = wanted.split_off(wanted.len().min(self.shape.locking.most_keys()));
            let keys: Vec<_> = wanted.iter().map(String::as_str).collect();
            let loaded = self.postgres.reads.load(self.shape, &keys, self.incarnation).await?;
            let postponed = loaded.rows.iter().filter(|found| found.row.is_none());
            wanted = postponed.map(|found| found.key.to_string()).chain(rest).collect();
            rows.extend(
                loaded.rows.into_iter().filter_map(|found| Some((found.key.into(), found.row?.body))),
            );
        }
        Ok(rows)
    }

    async fn served(&self, keys: &[String]) -> anyhow::Result<Rows> {
        let ids: Vec<_> = keys.iter().map(|key| Key::printed(key).in_url(self.resource.key.len())).collect();
        let auth = &self.config.auth;
        let token = auth
            .read_token
            .expose()
            .chain(auth.token.expose())
            .next()
            .filter(|_| self.resource.read != Access::Public);
        for _ in 0..30 {
            let mut request = self.client.get(format!("{}?ids={}", self.url, ids.join(",")));
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            let reply = request
                .send()
                .await
                .map_err(reqwest::Error::without_url)
                .context("cannot reach the gateway")?;
            match reply.status() {
                StatusCode::OK if !reply.headers().contains_key("levee-stale") => {
                    let items: Vec<Option<Box<RawValue>>> = serde_json::from_slice(&reply.bytes().await?)?;
                    let found = keys
                        .iter()
                        .zip(items)
                        .filter_map(|(key, item)| Some((key.clone(), item?.get().as_bytes().into())));
                    return Ok(found.collect());
                }
                StatusCode::OK | StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                status => bail!("the gateway answered {status}: {}", reply.text().await?),
            }
        }
        bail!("the gateway is degraded or keeps refusing, so its replies prove nothing: see its /status")
    }
}
