//! `GET` and `HEAD` of one row: from the request to a key, and from an [`Outcome`] to the reply.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use percent_encoding::percent_decode_str;

use super::auth::Viewer;
use super::front::{Reply, later, now};
use super::problem::{NO_SUCH_ROW, PROBLEM_JSON, Problem};
use super::{App, Response, batch};
use crate::cache::{Entry, Failure, Outcome};
use crate::etag::ETag;
use crate::key::{Key, KeyKind};
use crate::resource::{Access, Consistency, Resource};

pub const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
pub const STALE: HeaderName = HeaderName::from_static("levee-stale");
pub const CONSISTENCY: HeaderName = HeaderName::from_static("levee-consistency");
pub const JSON: HeaderValue = HeaderValue::from_static("application/json");

const GZIP_FROM: usize = 1024;
/// hyper copies what it is given, so a large body is given to it in pieces of this size.
pub const CHUNK: usize = 128 << 10;

/// What every reply of one resource shares.
pub struct Style {
    pub cache_control: HeaderValue,
    pub fallback: Bytes,
}

impl Style {
    pub fn new(resource: &Resource) -> Self {
        let default = HeaderValue::from_static(if resource.read == Access::Public {
            "no-cache"
        } else {
            "private, no-cache"
        });
        let configured = resource.cache_control.as_ref().and_then(|value| value.parse().ok());
        Self {
            cache_control: configured.unwrap_or(default),
            fallback: resource.fallback.clone().unwrap_or_default().into(),
        }
    }
}

pub fn handle(
    app: &Arc<App>,
    resource: &Arc<Resource>,
    id: Option<&str>,
    query: Option<&str>,
    headers: HeaderMap,
) -> Reply {
    start(app, resource, id, query, headers).unwrap_or_else(|problem| now(problem.into_response()))
}

fn start(
    app: &Arc<App>,
    resource: &Arc<Resource>,
    id: Option<&str>,
    query: Option<&str>,
    headers: HeaderMap,
) -> Result<Reply, Problem> {
    let (arrival, view) = (Instant::now(), app.stores.feed.view());
    let consistency = consistency(resource, &headers)?;
    let Some(shape) = view.shape(resource.index) else {
        return match app.cache.refuse(resource, consistency) {
            Outcome::Fallback if id.is_some() => Ok(now(fallback(app, resource, headers))),
            _ => Err(Failure::Schema.into()),
        };
    };
    let Some(id) = id else {
        let keys = batch::parse(shape.key_kind, query.unwrap_or_default())?;
        return Ok(later(batch::read(app.clone(), resource.clone(), keys, consistency, arrival, headers)));
    };
    let key = parse_id(shape.key_kind, id)?;

    if consistency == Consistency::Bounded
        && let Some(viewer) = app.auth.known_viewer(resource, &headers)
    {
        return Ok(match app.cache.begin(&view, resource, &key, arrival) {
            Ok(outcome) => now(respond(app, resource, &key, &viewer, outcome, headers)),
            Err(pending) => {
                let (app, resource) = (app.clone(), resource.clone());
                later(async move {
                    let outcome = app.cache.finish(&resource, pending).await;
                    respond(&app, &resource, &key, &viewer, outcome, headers)
                })
            }
        });
    }
    let (app, resource) = (app.clone(), resource.clone());
    Ok(later(async move {
        let viewer = match app.auth.viewer(&resource, &headers).await {
            Ok(viewer) => viewer,
            Err(problem) => return problem.into_response(),
        };
        let outcome = app.cache.read(&resource, std::slice::from_ref(&key), consistency, arrival).await.pop();
        respond(
            &app,
            &resource,
            &key,
            &viewer,
            outcome.unwrap_or(Outcome::Unavailable(Failure::Postgres)),
            headers,
        )
    }))
}

pub fn parse_id(kind: KeyKind, id: &str) -> Result<Key, Problem> {
    Ok(kind.parse(&Cow::from(percent_decode_str(id)))?)
}

fn consistency(resource: &Resource, headers: &HeaderMap) -> Result<Consistency, Problem> {
    match headers.get(CONSISTENCY).map(HeaderValue::as_bytes) {
        None => Ok(resource.consistency),
        Some(value) if value.eq_ignore_ascii_case(b"strict") => Ok(Consistency::Strict),
        Some(value) if value.eq_ignore_ascii_case(b"bounded") => Ok(resource.consistency),
        Some(_) => Err(Problem::bad_request("invalid_header", "Levee-Consistency must be strict or bounded")),
    }
}

/// What a viewer may learn of an outcome.
pub enum Sight {
    Row(Arc<Entry>),
    NoRow,
    Fallback,
}

impl Sight {
    /// To a user, another's row is exactly as absent as one that does not exist. So while loads
    /// fail, both are a 503: a 404 would show that the row was cached, or that the gate lacks it.
    pub fn of(app: &App, resource: &Resource, outcome: Outcome, viewer: &Viewer) -> Result<Self, Failure> {
        let (is_user, is_marked) =
            (matches!(viewer, Viewer::Owner(_)), matches!(outcome, Outcome::Unverified(_)));
        match outcome {
            Outcome::Unavailable(failure) => Err(if is_user { Failure::Postgres } else { failure }),
            Outcome::Fallback => Ok(Self::Fallback),
            outcome => match outcome.into_entry().filter(|entry| viewer.sees(entry)) {
                Some(entry) => Ok(Self::Row(entry)),
                None if is_user && (is_marked || app.cache.is_blocked(resource)) => Err(Failure::Postgres),
                None => Ok(Self::NoRow),
            },
        }
    }
}

/// The headers that say where a reply came from, and whether the promise covers it.
pub struct Provenance {
    cache_status: Option<HeaderValue>,
    stale: Option<HeaderValue>,
}

impl Provenance {
    pub fn of(outcome: &Outcome) -> Self {
        macro_rules! header {
            ($text:literal) => {
                Some(const { HeaderValue::from_static($text) })
            };
        }
        let (cache_status, stale) = match outcome {
            Outcome::Local(_) => (header!("levee; hit; detail=local"), None),
            Outcome::Redis(_) => (header!("levee; hit; detail=redis"), None),
            Outcome::Bloom => (header!("levee; hit; detail=bloom"), None),
            Outcome::Postgres(_) => (header!("levee; fwd=miss"), None),
            Outcome::Collapsed(_) => (header!("levee; fwd=miss; collapsed"), None),
            Outcome::Unverified(_) => (header!("levee; hit; detail=unverified"), header!("unverified")),
            Outcome::Fallback => (header!("levee; detail=fallback"), header!("fallback")),
            Outcome::Unavailable(_) => (None, None),
        };
        Self { cache_status, stale }
    }

    /// Without the tier, which would tell a user whether another's row exists.
    pub fn hidden_from(self, viewer: &Viewer) -> Self {
        Self { cache_status: self.cache_status.filter(|_| matches!(viewer, Viewer::All)), ..self }
    }

    /// Turns the request's headers into the reply's, which saves allocating a map.
    pub fn reply(
        self,
        app: &App,
        resource: &Resource,
        status: StatusCode,
        mut headers: HeaderMap,
    ) -> HeaderMap {
        headers.clear();
        if status != StatusCode::NOT_MODIFIED {
            headers.insert(CONTENT_TYPE, if status == StatusCode::OK { JSON } else { PROBLEM_JSON });
        }
        let cache_control = match self.stale {
            None => app.styles[resource.index].cache_control.clone(),
            Some(stale) => {
                headers.insert(STALE, stale);
                const { HeaderValue::from_static("no-store") }
            }
        };
        headers.insert(CACHE_CONTROL, cache_control);
        if resource.cache_control.is_some() {
            // Or a CDN would answer strict reads from its own copy.
            headers.insert(VARY, CONSISTENCY.into());
        }
        if let Some(cache_status) = self.cache_status {
            headers.insert(CACHE_STATUS, cache_status);
        }
        headers
    }
}

fn respond(
    app: &App,
    resource: &Resource,
    key: &Key,
    viewer: &Viewer,
    outcome: Outcome,
    headers: HeaderMap,
) -> Response {
    let provenance = Provenance::of(&outcome);
    let mut entry = match Sight::of(app, resource, outcome, viewer) {
        Ok(Sight::Row(entry)) => entry,
        Ok(Sight::NoRow) => {
            let headers = provenance.hidden_from(viewer).reply(app, resource, StatusCode::NOT_FOUND, headers);
            return response(StatusCode::NOT_FOUND, headers, Body::from(NO_SUCH_ROW));
        }
        Ok(Sight::Fallback) => return fallback(app, resource, headers),
        Err(failure) => return Problem::from(failure).into_response(),
    };
    app.hot.sample(resource, key);
    let size = entry.size();
    let varies = size >= GZIP_FROM && size as u64 <= resource.cache.max_entry_size.as_u64();
    let is_gzip = varies && accepts_gzip(&headers);
    let status = status_for(entry.etag, &headers);

    let mut headers = provenance.reply(app, resource, status, headers);
    let etag = if is_gzip {
        entry.etag.quoted_for_gzip().try_into()
    } else {
        HeaderValue::from_bytes(&entry.etag.quoted())
    };
    if let Ok(etag) = etag {
        headers.insert(ETAG, etag);
    }
    if varies {
        headers.append(VARY, const { HeaderValue::from_static("Accept-Encoding") });
    }
    if status == StatusCode::NOT_MODIFIED {
        return response(status, headers, Body::empty());
    }
    if is_gzip {
        entry = app.cache.local().gzip(resource.index, key, &entry);
        headers.insert(CONTENT_ENCODING, const { HeaderValue::from_static("gzip") });
    }
    let body = entry.into_bytes();
    let body = if body.len() <= CHUNK { Body::from(body) } else { streamed(vec![body], &mut headers) };
    response(status, headers, body)
}

fn fallback(app: &App, resource: &Resource, headers: HeaderMap) -> Response {
    let headers = Provenance::of(&Outcome::Fallback).reply(app, resource, StatusCode::OK, headers);
    response(StatusCode::OK, headers, Body::from(app.styles[resource.index].fallback.clone()))
}

/// 304 if the client has this version, or else 200.
pub fn status_for(etag: ETag, request: &HeaderMap) -> StatusCode {
    let mut known = request.get_all(IF_NONE_MATCH).into_iter().filter_map(|value| value.to_str().ok());
    if known.any(|value| etag.is_listed_in(value)) { StatusCode::NOT_MODIFIED } else { StatusCode::OK }
}

fn accepts_gzip(request: &HeaderMap) -> bool {
    let values = request.get_all(ACCEPT_ENCODING).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|item| {
        let (coding, weight) = item.split_once(';').unwrap_or((item, ""));
        let is_refused = weight.trim().get(2..).is_some_and(|weight| weight.parse() == Ok(0.0));
        coding.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}

pub fn streamed(parts: Vec<Bytes>, headers: &mut HeaderMap) -> Body {
    headers.insert(CONTENT_LENGTH, parts.iter().map(Bytes::len).sum::<usize>().into());
    let chunks = parts.into_iter().flat_map(|mut part| {
        std::iter::from_fn(move || (!part.is_empty()).then(|| part.split_to(part.len().min(CHUNK))))
    });
    Body::from_stream(futures_util::stream::iter(chunks.map(Ok::<_, std::convert::Infallible>)))
}

pub fn response(status: StatusCode, headers: HeaderMap, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}
