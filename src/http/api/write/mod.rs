//! `POST`, `PUT`, `PATCH` and `DELETE`: from the request to the writer, and from its result to the reply.

mod body;
pub mod queued;
mod request;

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, LOCATION};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use metrics::counter;
use serde_json::json;

use super::reply::JSON;
use crate::cache::Failure;
use crate::config::{Method, ResourceConfig};
use crate::http::Response;
use crate::http::auth::Auth;
use crate::http::problem::Problem;
use crate::http::route::{Direction, Write};
use crate::memory::BUDGET;
use crate::model::ETag;
use crate::postgres::Applied;
use crate::registry::Resource;
use crate::telemetry::metrics::WRITES;
use crate::write::{WriteError, Written};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub const LONGEST_IDEMPOTENCY_KEY: usize = 255;

pub async fn handle(
    auth: Arc<Auth>,
    resource: Arc<Resource>,
    write: Write,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let config = &resource.config;
    // Whoever may not read the resource gets the answer that any other of its paths would give.
    auth.viewer(config, &headers).await?;
    auth.writer(&headers).await?;
    let shape = resource.feed.state().shape(config.id).cloned().ok_or(Failure::Schema)?;
    let idempotency_key = idempotency_key(&headers)?;
    let (method, id) = match &write {
        Write::Create => (Method::Post, None),
        Write::Change(method, id) => (*method, Some(id.as_str())),
        Write::Count { id, column, direction } => {
            let (key, amount) = (shape.key.parse_escaped(id)?, request::amount(&headers, body).await?);
            let delta = if *direction == Direction::Increment { amount } else { -amount };
            let counted = resource.writer.count(key, column, delta, idempotency_key).await;
            return respond(config, column, counted.map(Written::Applied));
        }
    };
    let request = request::change(config, &shape, method, id, &headers, body).await?;
    respond(config, "", resource.writer.write(&shape, request, idempotency_key).await)
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<&[u8]>, Problem> {
    match headers.get(IDEMPOTENCY_KEY).map(HeaderValue::as_bytes) {
        Some(key) if key.is_empty() || key.len() > LONGEST_IDEMPOTENCY_KEY => {
            let detail = format!("Idempotency-Key must have 1 to {LONGEST_IDEMPOTENCY_KEY} bytes");
            Err(Problem::bad_request("invalid_header", detail))
        }
        key => Ok(key),
    }
}

/// `counter` is the column that a count changed.
fn respond(
    resource: &ResourceConfig,
    counter: &str,
    written: Result<Written, WriteError>,
) -> Result<Response, Problem> {
    let outcome = match &written {
        Ok(Written::Applied(applied)) if applied.is_refusal() => "refused",
        Ok(Written::Applied(_)) => "applied",
        Ok(Written::Queued { .. }) => "queued",
        Err(_) => "failed",
    };
    counter!(WRITES, "resource" => resource.name.clone(), "outcome" => outcome).increment(1);
    let with_row = |status: StatusCode, row: String| {
        let etag =
            HeaderValue::from_bytes(&ETag::of(row.as_bytes()).quoted()).ok().map(|etag| [(ETAG, etag)]);
        (status, etag, [(CONTENT_TYPE, JSON)], BUDGET.force(row.capacity()).with(row.into_bytes()))
    };
    let mut response = match written? {
        Written::Queued { id } => {
            let location = [(LOCATION, format!("/_writes/{id}"))];
            (StatusCode::ACCEPTED, location, Json(json!({ "state": "queued" }))).into_response()
        }
        Written::Applied(Applied::Created { key, row }) => {
            let location =
                key.map(|key| [(LOCATION, format!("/{}/{}", resource.name, key.in_url(resource.key.len())))]);
            (location, with_row(StatusCode::CREATED, row)).into_response()
        }
        Written::Applied(Applied::Updated { row, .. }) => with_row(StatusCode::OK, row).into_response(),
        Written::Applied(Applied::Deleted | Applied::Diverted) => StatusCode::NO_CONTENT.into_response(),
        Written::Applied(Applied::Counted { value }) => {
            let is_string = resource.as_string.iter().any(|column| column == counter);
            Json(json!({ counter: if is_string { json!(value.to_string()) } else { json!(value) } }))
                .into_response()
        }
        Written::Applied(Applied::Refused { reason, detail }) => {
            return Err(Problem::refusal(reason, detail));
        }
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}
