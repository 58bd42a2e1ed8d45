//! Compares every row of a resource, in batches.

use std::collections::HashMap;

use anyhow::bail;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::StatusCode;
use serde_json::value::RawValue;

use super::gateway::vouched_reply;
use super::{BothDeny, CONFIRMATIONS, Sides, caveat};
use crate::config::{Access, ResourceConfig};
use crate::model::{Key, KeyKind};
use crate::postgres::Shape;

/// So many ids fit in a request's head, even the longest text keys.
const TEXT_BATCH: usize = 16;
const BATCH: usize = 200;
/// So many keys are listed at a time.
const PAGE: usize = 20_000;
/// A deleted row leaves no key to ask for. With integer keys, gaps up to this wide are asked for.
const WIDEST_GAP: i64 = 100;
const MOST_LISTED: usize = 100;

/// Each key's row; one that is absent has no entry.
type Rows = HashMap<String, String>;

pub struct RowVerifier<'a> {
    pub sides: &'a Sides<'a>,
    pub resource: &'a ResourceConfig,
    pub shape: &'a Shape,
}

impl RowVerifier<'_> {
    /// Gives the number of differences.
    pub async fn verify(&self, limit: usize) -> anyhow::Result<usize> {
        let name = &self.resource.name;
        let style = ProgressStyle::with_template(
            "{msg} {wide_bar} {human_pos} of about {human_len} rows, {eta} left",
        )?;
        let estimate = self.sides.postgres.catalog.whole_scan(self.shape).estimate().await?.min(limit);
        let progress = ProgressBar::new(estimate as u64).with_style(style).with_message(name.clone());
        let (mut after, mut rows, mut differences) = (None::<String>, 0, 0);
        let mut unreachable = 0;
        while rows < limit {
            let mut page = self
                .sides
                .postgres
                .plain()
                .keys(self.shape, after.as_deref(), PAGE.min(limit - rows))
                .await?;
            let mut suspects = self.differing(&self.with_gaps(after.as_deref(), &page), None).await?;
            for _ in 0..CONFIRMATIONS {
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
        let caveat = caveat(self.resource.freshness.polls_show_all());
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
            earlier.extend(self.stored(keys).await?.into_iter().flatten());
        }
        tokio::time::sleep(self.sides.config.feed.max_lag).await;
        self.differing(&suspects, Some(&earlier)).await
    }

    async fn differing(&self, keys: &[String], earlier: Option<&Rows>) -> anyhow::Result<Vec<String>> {
        let mut differing = Vec::new();
        let batch = if self.shape.key.has_free_text() { TEXT_BATCH } else { BATCH };
        for keys in keys.chunks(batch / self.resource.key.len()) {
            let (served, stored) = match (self.served(keys).await?, self.stored(keys).await?) {
                (Some(served), Some(stored)) => (served, stored),
                (None, None) => bail!(BothDeny),
                _ => bail!("only one of Postgres and the gateway denies this user its rows"),
            };
            let is_steady = |key: &String| earlier.is_none_or(|earlier| earlier.get(key) == stored.get(key));
            differing.extend(
                keys.iter().filter(|key| served.get(*key) != stored.get(*key) && is_steady(key)).cloned(),
            );
        }
        Ok(differing)
    }

    /// Here and in [`Self::served`], `None` says that the user is denied.
    async fn stored(&self, keys: &[String]) -> anyhow::Result<Option<Rows>> {
        let rows = match self.sides.plain(self.shape).rows(self.shape, keys).await {
            Err(error) if error.denial().is_some() && self.sides.user.is_some() => return Ok(None),
            rows => rows?,
        };
        Ok(Some(keys.iter().zip(rows).filter_map(|(key, row)| Some((key.clone(), row?))).collect()))
    }

    async fn served(&self, keys: &[String]) -> anyhow::Result<Option<Rows>> {
        let ids: Vec<_> = keys.iter().map(|key| Key::printed(key).in_url(self.resource.key.len())).collect();
        let path = format!("{}?ids={}", self.resource.name, ids.join(","));
        let request = || self.sides.gateway.get(&path, self.resource.read == Access::Public);
        let reply = vouched_reply(request, &[StatusCode::OK, StatusCode::FORBIDDEN]).await?;
        if reply.status() == StatusCode::FORBIDDEN {
            return Ok(None);
        }
        let items: Vec<Option<Box<RawValue>>> = serde_json::from_slice(&reply.bytes().await?)?;
        let found = keys.iter().zip(items).filter_map(|(key, item)| Some((key.clone(), item?.get().into())));
        Ok(Some(found.collect()))
    }
}
