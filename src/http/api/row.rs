//! `GET` and `HEAD` of one row: from the request to a key, and from an [`Outcome`] to the reply.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::header::{CONTENT_ENCODING, ETAG, VARY};
use axum::http::{HeaderMap, HeaderValue, StatusCode};

use super::reply::{Provenance, Reply, Visible, later, now, response};
use super::request::{accepts_gzip, consistency, status_for};
use crate::cache::{Entry, Failure, Lookup, Outcome};
use crate::config::Access;
use crate::http::Response;
use crate::http::auth::Viewer;
use crate::http::problem::{NO_SUCH_ROW, Problem};
use crate::model::{Consistency, Key};
use crate::registry::Resource;

const GZIP_FROM: usize = 1024;

pub fn read(
    resource: &Arc<Resource>,
    viewer: Viewer,
    id: &str,
    headers: HeaderMap,
) -> Result<Reply, Problem> {
    let (arrival, state) = (Instant::now(), resource.feed.state());
    let consistency = consistency(&resource.config, &headers)?;
    let Some(shape) = state.shape(resource.config.id) else {
        return match resource.cache.refuse(consistency) {
            Outcome::Fallback => Ok(now(fallback(resource, headers))),
            _ => Err(Failure::Schema.into()),
        };
    };
    let key = shape.key.parse_escaped(id)?;
    if consistency == Consistency::Strict {
        let resource = resource.clone();
        return Ok(later(async move {
            let outcome = resource.cache.read(&key, consistency, arrival).await;
            respond(&resource, &key, &viewer, outcome, headers)
        }));
    }
    match resource.cache.lookup(&state, &key, resource.cache.bounded(&state, arrival)) {
        Lookup::Ready(outcome) => respond(resource, &key, &viewer, outcome, headers).map(now),
        Lookup::Pending(pending) => {
            let resource = resource.clone();
            Ok(later(async move {
                let outcome = resource.cache.wait(pending).await;
                respond(&resource, &key, &viewer, outcome, headers)
            }))
        }
    }
}

fn respond(
    resource: &Resource,
    key: &Key,
    viewer: &Viewer,
    outcome: Outcome,
    request: HeaderMap,
) -> Result<Response, Problem> {
    let provenance = Provenance::of(&outcome);
    Ok(match Visible::of(resource, outcome, viewer)? {
        Visible::Row(entry) => found(resource, key, entry, provenance, request),
        Visible::NoRow => {
            let headers = provenance.hidden_from(viewer).headers(resource, StatusCode::NOT_FOUND, request);
            response(StatusCode::NOT_FOUND, headers, Body::from(NO_SUCH_ROW))
        }
        Visible::Fallback => fallback(resource, request),
    })
}

fn found(
    resource: &Resource,
    key: &Key,
    entry: Arc<Entry>,
    provenance: Provenance,
    request: HeaderMap,
) -> Response {
    // The status page shows these keys to whoever can reach it.
    if resource.config.read == Access::Public {
        resource.hot_keys.sample(key);
    }
    let has_gzip = entry.size() >= GZIP_FROM && resource.config.cache.fits(entry.size());
    let status = status_for(entry.etag, &request);
    let mut is_gzip = has_gzip && accepts_gzip(&request);
    let mut headers = provenance.headers(resource, status, request);
    let (etag, mut sent) = (entry.etag, entry);
    if is_gzip && status == StatusCode::OK {
        match resource.cache.gzip(key, &sent) {
            Some(compressed) => {
                headers.insert(CONTENT_ENCODING, const { HeaderValue::from_static("gzip") });
                sent = compressed;
            }
            None => is_gzip = false,
        }
    }
    let etag =
        if is_gzip { etag.quoted_for_gzip().try_into() } else { HeaderValue::from_bytes(&etag.quoted()) };
    if let Ok(etag) = etag {
        headers.insert(ETAG, etag);
    }
    if has_gzip {
        headers.append(VARY, const { HeaderValue::from_static("Accept-Encoding") });
    }
    let body = if status == StatusCode::OK { Body::from(sent.into_bytes()) } else { Body::empty() };
    response(status, headers, body)
}

fn fallback(resource: &Resource, request: HeaderMap) -> Response {
    let headers = Provenance::of(&Outcome::Fallback).headers(resource, StatusCode::OK, request);
    response(StatusCode::OK, headers, Body::from(resource.fallback.clone()))
}
