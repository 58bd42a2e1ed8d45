//! `GET /products?ids=3,1,9`: several rows through the same loader, rule and authorisation as one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, ETAG};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use bytes::Bytes;

use super::reply::{Provenance, Reply, Sender, Visible, later, response};
use super::request::consistency;
use crate::admission::BUDGET;
use crate::cache::{Failure, Outcome, Subject};
use crate::http::Response;
use crate::http::problem::Problem;
use crate::model::{Consistency, ETag, Key, KeyFormat, Scope};
use crate::query::parameters;
use crate::registry::Resource;

pub const MOST_IDS: usize = 250;

/// A larger reply is sent from its entries, without a copy.
const COPY_UP_TO: usize = 128 << 10;

fn lists(query: &str) -> impl Iterator<Item = &str> {
    parameters(query).filter(|parameter| parameter.name == "ids").map(|parameter| parameter.value)
}

pub fn has_ids(query: &str) -> bool {
    query.contains("ids") && lists(query).next().is_some()
}

/// For the rate limit, which does not know the key's type: a comma inside a text key counts too.
pub fn count_ids(query: &str) -> usize {
    let mut count = 0;
    for list in lists(query) {
        count += 1 + list.matches(',').count() + list.matches("%2C").count() + list.matches("%2c").count();
    }
    count.min(MOST_IDS)
}

pub fn parse(format: &KeyFormat, query: &str) -> Result<Vec<Key>, Problem> {
    let mut keys = Vec::new();
    for list in lists(query).filter(|list| !list.is_empty()) {
        // Clients' URL libraries escape the commas, which is ambiguous only where a key may hold one.
        let mut list = list.replace('+', " ");
        if !format.has_free_text() {
            list = list.replace("%2C", ",").replace("%2c", ",");
        }
        for id in list.split(',') {
            if keys.len() == MOST_IDS {
                return Err(Problem::bad_request(
                    "too_many_ids",
                    format!("a batch holds at most {MOST_IDS} ids"),
                ));
            }
            keys.push(format.parse_escaped(id)?);
        }
    }
    Ok(keys)
}

pub fn read(
    resource: &Arc<Resource>,
    scope: Scope,
    query: &str,
    headers: HeaderMap,
) -> Result<Reply, Problem> {
    let (arrival, consistency) = (Instant::now(), consistency(resource.config.consistency, &headers)?);
    let state = resource.feed.state();
    let Some(shape) = state.shape(resource.config.id) else {
        resource.cache.refuse(consistency);
        return Err(Failure::Schema.into());
    };
    let (keys, resource) = (parse(&shape.key, query)?, resource.clone());
    keys.iter().for_each(|key| resource.note_read(key));
    Ok(later(async move {
        let outcomes = read_all(&resource, keys, consistency, arrival).await?;
        let worst = outcomes.iter().max_by_key(|outcome| outcome.source()).unwrap_or(&Outcome::Bloom);
        let provenance = Provenance::of(worst).hidden_from(&scope);
        let items = outcomes.into_iter().map(|outcome| Visible::of(&resource, outcome, &scope));
        Ok(respond(&resource, items.collect::<Result<_, _>>()?, provenance, headers))
    }))
}

/// It stops at the first key that has no answer, which lets go of the rows that it has.
async fn read_all(
    resource: &Resource,
    keys: Vec<Key>,
    consistency: Consistency,
    arrival: Instant,
) -> Result<Vec<Outcome>, Problem> {
    let rows: Vec<_> = keys.into_iter().map(Subject::Row).collect();
    let Some(first) = rows.first() else { return Ok(Vec::new()) };
    let terms = resource.cache.terms(first, consistency, arrival).await;
    let (mut outcomes, mut uncached_bytes) = (Vec::with_capacity(rows.len()), 0);
    for lookup in resource.cache.lookup_all(rows, terms) {
        let outcome = resource.cache.finish(lookup).await;
        let size = outcome.entry().map_or(0, |entry| entry.size());
        let has_failed = matches!(outcome, Outcome::Unavailable(_));
        outcomes.push(outcome);
        if has_failed {
            break;
        }
        if !resource.config.cache.fits(size) {
            uncached_bytes += size;
        }
        if uncached_bytes > BUDGET.size() {
            let detail = "these rows together are larger than server.buffer_size: ask for fewer at a time";
            return Err(Problem::bad_request("too_many_ids", detail));
        }
    }
    Ok(outcomes)
}

fn respond(resource: &Resource, items: Vec<Visible>, provenance: Provenance, request: HeaderMap) -> Response {
    let fallback = &resource.fallback;
    // A hash of the items' tags depends on the body alone too, and spares hashing all of it.
    let etag = ETag::of_all(items.iter().map(|item| match item {
        Visible::Row(entry) => entry.etag,
        _ => ETag::of(json_of(item, fallback)),
    }));
    let sender = Sender::new(resource, provenance);
    let status = if sender.can_confirm(etag, &request) { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
    let mut headers = sender.headers(status, request);
    if let Ok(etag) = HeaderValue::from_bytes(&etag.quoted()) {
        headers.insert(ETAG, etag);
    }
    if status == StatusCode::NOT_MODIFIED {
        return response(status, headers, Body::empty());
    }
    if items.is_empty() {
        return response(status, headers, Body::from("[]"));
    }
    let size = items.iter().map(|item| json_of(item, fallback).len() + 1).sum::<usize>() + 1;
    if size <= COPY_UP_TO
        && let Some(share) = BUDGET.spare(size)
    {
        return response(status, headers, Body::from(share.with(joined(&items, fallback, size))));
    }
    headers.insert(CONTENT_LENGTH, size.into());
    response(status, headers, streamed(items, fallback.clone()))
}

fn json_of<'a>(item: &'a Visible, fallback: &'a [u8]) -> &'a [u8] {
    match item {
        Visible::Row(entry) => entry.body().unwrap_or_default(),
        Visible::NoRow => b"null",
        Visible::Fallback => fallback,
    }
}

/// What goes before the item at `place`.
fn separator(place: usize) -> &'static [u8] {
    if place == 0 { b"[" } else { b"," }
}

/// The array as one piece, which is the fastest to send.
fn joined(items: &[Visible], fallback: &[u8], size: usize) -> Vec<u8> {
    let mut body = Vec::with_capacity(size);
    for (place, item) in items.iter().enumerate() {
        body.extend_from_slice(separator(place));
        body.extend_from_slice(json_of(item, fallback));
    }
    body.push(b']');
    body
}

/// The array straight from its entries, which takes no memory of its own.
fn streamed(items: Vec<Visible>, fallback: Bytes) -> Body {
    let parts = items.into_iter().enumerate().flat_map(move |(place, item)| {
        let json = match item {
            Visible::Row(entry) => entry.into_bytes(),
            Visible::NoRow => Bytes::from_static(b"null"),
            Visible::Fallback => fallback.clone(),
        };
        [Bytes::from_static(separator(place)), json]
    });
    let parts = parts.chain([Bytes::from_static(b"]")]);
    Body::from_stream(futures_util::stream::iter(parts.map(Ok::<_, Infallible>)))
}
