//! Compares lists and embedded documents. There is no end of them, so it takes a sample of each kind.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::TryFutureExt;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::StatusCode;
use reqwest::header::{CONTENT_RANGE, LINK};
use serde_json::Value;

use super::gateway::vouched_reply;
use super::{CONFIRMATIONS, Sides, caveat};
use crate::http::{has_ids, parse_ids};
use crate::limits::LONGEST_TEXT_KEY;
use crate::model::Key;
use crate::postgres::{PlainAnswer, Shape};
use crate::query::{self, Flaw, Form, Query, QueryRequest, spelled, ways_to_embed};

/// So many rows have their embedded rows compared.
const PARENTS: usize = 16;
const TOO_SLOW: &str = "it takes longer than database.timeout";
const NOT_IN_A_PARAMETER: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%').add(b'&').add(b'+').add(b'=');

pub struct QueryVerifier<'a> {
    sides: &'a Sides<'a>,
    shape: &'a Shape,
    /// The resource and all that it can embed, by name, but for those that are faulty.
    shapes: BTreeMap<String, Arc<Shape>>,
}

struct ComparedRead {
    /// Without its leading slash.
    path: String,
    query: Query,
}

/// Why a query has no answer to compare, though both sides are up.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NoAnswer(String);

impl<'a> QueryVerifier<'a> {
    /// `embedded` has the shapes of all that it can embed.
    pub fn new(sides: &'a Sides<'a>, shape: &'a Arc<Shape>, embedded: &BTreeMap<String, Arc<Shape>>) -> Self {
        let mut shapes = embedded.clone();
        shapes.insert(shape.table.resource.name.clone(), shape.clone());
        Self { sides, shape, shapes }
    }

    /// `rest` is what follows the resource's name in a path. Gives the number of differences.
    pub async fn verify_one(&self, rest: &str) -> anyhow::Result<usize> {
        let reads = self.reads(&rest.replace('#', "%23"))?;
        let differences = self.lasting_differences(reads.iter().collect()).await?;
        if differences == 0 {
            println!("{}{rest} is as in Postgres", self.shape.table.resource.name);
        }
        Ok(differences)
    }

    /// Gives the number of differences.
    pub async fn verify_samples(&self) -> anyhow::Result<usize> {
        let mut reads = Vec::new();
        for rest in self.samples().await? {
            for read in self.reads(&rest).with_context(|| rest.clone())? {
                match self.stored(&read).and_then(|_| self.served(&read)).await {
                    Ok(_) => reads.push(read),
                    Err(error) if error.is::<NoAnswer>() => println!("{read} is left out: {error}"),
                    Err(error) => return Err(error),
                }
            }
        }
        let differences = self.lasting_differences(reads.iter().collect()).await?;
        if !reads.is_empty() {
            let caveat = caveat(reads.iter().all(|read| read.query.document.freshness.polls_show_all()));
            let name = &self.shape.table.resource.name;
            println!("{name}: {} queries compared, {differences} differ{caveat}", reads.len());
        }
        Ok(differences)
    }

    /// The first page by the key and by each sort, pages for each filter that can be a pin, and each embedding.
    async fn samples(&self) -> anyhow::Result<Vec<String>> {
        let (table, mut samples) = (&self.shape.table, Vec::new());
        let resource = &table.resource;
        if resource.has_lists() {
            samples.push("?".into());
            samples
                .extend(resource.sort.iter().map(|column| format!("?order={}", escaped(&spelled(column)))));
            samples.extend(self.pinned_pages().await?);
        }
        let ways: Vec<_> =
            self.shapes.values().flat_map(|other| ways_to_embed(table, &other.table)).collect();
        if ways.is_empty() {
            return Ok(samples);
        }
        let parents = if resource.has_lists() {
            format!("limit={}", PARENTS.min(resource.max_rows as usize))
        } else {
            format!("ids={}", self.first_ids().await?.join(","))
        };
        samples.extend(ways.iter().map(|way| format!("?select=*,{}(*)&{parents}", escaped(&way.name))));
        Ok(samples)
    }

    /// An `eq` with a value from the start of the table, and an `in` with that and another from its end. So if the
    /// table has partitions, the `in` is likely to span them.
    async fn pinned_pages(&self) -> anyhow::Result<Vec<String>> {
        let (table, mut pages) = (&self.shape.table, Vec::new());
        let fields = table.resource.filter.iter().filter_map(|name| table.field(name));
        for field in fields.filter(|field| field.has_one_spelling) {
            let mut values = match self.sides.postgres.plain().outer_values(self.shape, &field.name).await {
                Err(error) if error.is_timeout() => {
                    println!("{}: the filter {} is left out: {TOO_SLOW}", table.resource.name, field.name);
                    continue;
                }
                values => values?,
            };
            let page = |test: String| format!("?{}={}", escaped(&spelled(&field.name)), escaped(&test));
            let equal = |value: &String| page(format!("eq.{value}"));
            values.retain(|value| value.len() <= LONGEST_TEXT_KEY && self.read(&equal(value), false).is_ok());
            let Some(first) = values.first() else { continue };
            let among = |last: &String| page(format!("in.({},{})", spelled(first), spelled(last)));
            let mut others = values.iter().rev().filter(|value| *value != first).map(among);
            pages.push(equal(first));
            pages.extend(others.find(|page| self.read(page, false).is_ok()));
        }
        Ok(pages)
    }

    async fn first_ids(&self) -> anyhow::Result<Vec<String>> {
        let parts = self.shape.table.resource.key.len();
        let keys = self.sides.postgres.plain().keys(self.shape, None, PARENTS.div_ceil(parts)).await?;
        let nameable = keys.iter().filter(|key| self.shape.key.parse(key).is_ok());
        Ok(nameable.map(|key| Key::printed(key).in_url(parts)).collect())
    }

    /// A list with its count is another entry than the same list without.
    fn reads(&self, rest: &str) -> anyhow::Result<Vec<ComparedRead>> {
        let mut reads = vec![self.read(rest, false)?];
        if self.shape.table.resource.count && reads[0].query.document.is_list() {
            reads.push(self.read(rest, true)?);
        }
        Ok(reads)
    }

    fn read(&self, rest: &str, is_counted: bool) -> anyhow::Result<ComparedRead> {
        let (table, (id, parameters)) = (&self.shape.table, rest.split_once('?').unwrap_or((rest, "")));
        let resource = &table.resource;
        if id.is_empty()
            && !resource.can_filter_by_key()
            && let Some((key, others)) = query::row_of_list(parameters, resource)
        {
            // It has no list to compare, and the gateway answers from the row's entry.
            return self.read(&format!("/{}?{others}", key.in_url(resource.key.len())), false);
        }
        let (form, ids) = if let Some(id) = id.strip_prefix('/') {
            (Form::Row, vec![self.shape.key.parse_escaped(id)?])
        } else if has_ids(parameters) {
            let keys = parse_ids(&self.shape.key, parameters);
            let keys = keys.map_err(|problem| {
                anyhow!("ids: {}", problem.to_json()["detail"].as_str().unwrap_or_default())
            })?;
            (Form::Batch, keys)
        } else {
            ensure!(
                table.resource.has_lists(),
                "it has no lists, as its configuration has neither filter nor sort"
            );
            (Form::List, Vec::new())
        };
        let find_table = |name: &str| Some(self.shapes.get(name)?.table.clone());
        let query = query::bind(
            QueryRequest { is_counted, ..QueryRequest::new(parameters, form) },
            table,
            &find_table,
        );
        let query = query.map_err(|rejection| match rejection.flaw {
            Flaw::Invalid(sentence) => anyhow!(sentence),
            Flaw::Unserved => anyhow!("a resource that it embeds cannot be served: see `levee check`"),
        })?;
        Ok(ComparedRead { path: format!("{}{rest}", table.resource.name), query: query.with_ids(ids) })
    }

    /// Prints those of `suspects` that keep differing, and counts them.
    async fn lasting_differences(&self, mut suspects: Vec<&ComparedRead>) -> anyhow::Result<usize> {
        let mut earlier: Vec<PlainAnswer> = Vec::new();
        for round in 0..=CONFIRMATIONS {
            let (mut differing, mut latest) = (Vec::new(), Vec::new());
            for (place, read) in suspects.into_iter().enumerate() {
                let (served, stored) = (self.served(read).await?, self.stored(read).await?);
                if served != stored && earlier.get(place).is_none_or(|earlier| *earlier == stored) {
                    differing.push(read);
                    latest.push(stored);
                }
            }
            (suspects, earlier) = (differing, latest);
            if round < CONFIRMATIONS && !suspects.is_empty() {
                tokio::time::sleep(self.sides.config.feed.max_lag).await;
            }
        }
        suspects.iter().for_each(|read| println!("{read} differs from Postgres"));
        Ok(suspects.len())
    }

    async fn stored(&self, read: &ComparedRead) -> anyhow::Result<PlainAnswer> {
        let document = &read.query.document;
        let shapes: Vec<_> =
            document.configs().filter_map(|config| self.shapes.get(&config.name).cloned()).collect();
        match self.sides.plain(self.shape).answer(&read.query, &shapes).await {
            Err(error) if error.denial().is_some() && self.sides.user.is_some() => Ok(denied()),
            Err(error) if error.is_timeout() => bail!(NoAnswer(TOO_SLOW.into())),
            answer => answer?.ok_or_else(|| NoAnswer("several rows have one key".into()).into()),
        }
    }

    async fn served(&self, read: &ComparedRead) -> anyhow::Result<PlainAnswer> {
        let document = &read.query.document;
        let request = || {
            let request = self.sides.gateway.get(&read.path, document.is_public());
            if document.is_counted { request.header("Prefer", "count=exact") } else { request }
        };
        let other = match document.form {
            Form::Row => &[StatusCode::NOT_FOUND][..],
            _ => &[StatusCode::PARTIAL_CONTENT, StatusCode::RANGE_NOT_SATISFIABLE],
        };
        let reply = vouched_reply(
            request,
            &[&[StatusCode::OK, StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN], other].concat(),
        )
        .await?;
        let range = reply.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok());
        let total = range.and_then(|range| range.rsplit('/').next()?.parse().ok());
        let has_next_page = reply.headers().contains_key(LINK);
        let body = match reply.status() {
            StatusCode::NOT_FOUND => None,
            StatusCode::FORBIDDEN => return Ok(denied()),
            StatusCode::BAD_REQUEST => match reply.json::<Value>().await? {
                problem if problem["code"] == "reply_too_large" => {
                    bail!(NoAnswer("its reply is too large".into()))
                }
                problem => bail!("the gateway refuses {read}: {}", problem["detail"]),
            },
            // The page lies past the last row.
            StatusCode::RANGE_NOT_SATISFIABLE => Some("[]".into()),
            _ => Some(reply.text().await?),
        };
        Ok(PlainAnswer { body, total, has_next_page })
    }
}

impl fmt::Display for ComparedRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.path, if self.query.document.is_counted { " with its count" } else { "" })
    }
}

/// What stands for either side's refusal of a user.
fn denied() -> PlainAnswer {
    PlainAnswer { body: Some("denied".into()), total: None, has_next_page: false }
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NOT_IN_A_PARAMETER).to_string()
}
