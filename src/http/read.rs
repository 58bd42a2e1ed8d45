//! `GET` and `HEAD` of one row: from the request to a key, and from an [`Outcome`] to the reply.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::header::{CONTENT_ENCODING, ETAG, VARY};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::IntoResponse;

use super::auth::Viewer;
use super::problem::{NO_SUCH_ROW, Problem};
use super::reply::{Provenance, Reply, Sight, later, now, response};
use super::request::{accepts_gzip, consistency, parse_id, status_for};
use super::{App, Response, batch};
use crate::cache::{Failure, Outcome};
use crate::key::Key;
use crate::resource::{Consistency, Resource};

const GZIP_FROM: usize = 1024;

/// Authorisation comes first, as even a 400 or a 503 tells something of the resource.
pub fn handle(
    app: &Arc<App>,
    resource: &Arc<Resource>,
    id: Option<&str>,
    query: Option<&str>,
    headers: HeaderMap,
) -> Reply {
    if let Some(viewer) = app.auth.known_viewer(resource, &headers) {
        return start(app, resource, viewer, id, query, headers)
            .unwrap_or_else(|problem| now(problem.into_response()));
    }
    let (app, resource) = (app.clone(), resource.clone());
    let (id, query) = (id.map(str::to_owned), query.map(str::to_owned));
    later(async move {
        let viewer = app.auth.viewer(&resource, &headers).await;
        match viewer
            .and_then(|viewer| start(&app, &resource, viewer, id.as_deref(), query.as_deref(), headers))
        {
            Ok(reply) => reply.await.into_response(),
            Err(problem) => problem.into_response(),
        }
    })
}

fn start(
    app: &Arc<App>,
    resource: &Arc<Resource>,
    viewer: Viewer,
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

    if consistency == Consistency::Bounded {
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
    let varies = size >= GZIP_FROM && resource.cache.fits(size);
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
    response(status, headers, Body::from(entry.into_bytes()))
}

fn fallback(app: &App, resource: &Resource, headers: HeaderMap) -> Response {
    let headers = Provenance::of(&Outcome::Fallback).reply(app, resource, StatusCode::OK, headers);
    response(StatusCode::OK, headers, Body::from(app.styles[resource.index].fallback.clone()))
}
