//! `POST`, `PUT`, `PATCH` and `DELETE`: from the request to the writer, and from its result to the reply.

mod asked;
pub(super) mod body;
pub mod queued;
mod request;
mod user;

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, LOCATION};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use metrics::counter;
use serde_json::json;

use self::asked::Returning;
use super::reply::JSON;
use crate::admission::BUDGET;
use crate::cache::Failure;
use crate::config::{Method, ResourceConfig};
use crate::http::access::Requester;
use crate::http::auth::User;
use crate::http::problem::Problem;
use crate::http::route::{Direction, Write};
use crate::http::{ApiState, Response};
use crate::limits::LONGEST_IDEMPOTENCY_KEY;
use crate::model::{Consistency, ETag, Key};
use crate::postgres::{Applied, Shape};
use crate::registry::Resource;
use crate::telemetry::metrics::{USER_WRITES, WRITES};
use crate::write::{WriteError, Written};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

pub async fn handle(
    state: Arc<ApiState>,
    resource: Arc<Resource>,
    write: Write,
    head: Parts,
    body: Body,
) -> Result<Response, Problem> {
    let method = match write {
        Write::Create => Some(Method::Post),
        Write::Change(method, _) => Some(method),
        Write::Count { .. } => None,
    };
    let mut requester = Requester::new(&state, &head.headers);
    let user = requester.settle(|requester| requester.may_write(&resource.config, method)).await?;
    let shape = resource.feed.state().shape(resource.config.id).cloned().ok_or(Failure::Schema)?;
    let returning = asked::check(&resource, &shape, &write, &head)?;
    let mut response = apply(&state, &resource, &shape, user, write, head.headers, body).await?;
    if returning == Returning::Nothing {
        *response.body_mut() = Body::empty();
        response.headers_mut().remove(CONTENT_TYPE);
        if response.status() == StatusCode::OK {
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
    }
    Ok(response)
}

/// `user` is `None` for the holder of the service token.
async fn apply(
    state: &ApiState,
    resource: &Resource,
    shape: &Shape,
    user: Option<Arc<User>>,
    write: Write,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let (config, base_path) = (&resource.config, &state.config.server.base_path);
    let idempotency_key = idempotency_key(&headers)?;
    let (method, id) = match &write {
        Write::Create => (Method::Post, None),
        Write::Change(method, id) => (*method, Some(id.as_str())),
        Write::Count { id, column, direction } => {
            let (key, amount) = (shape.key.parse_escaped(id)?, request::amount(&headers, body).await?);
            let delta = if *direction == Direction::Increment { amount } else { -amount };
            let counted = resource.writer.counters.count(key, column, delta, idempotency_key).await;
            return respond(base_path, config, column, counted.map(Written::Applied));
        }
    };
    let Some(user) = user else {
        let key = id.map(|id| shape.key.parse_escaped(id)).transpose()?;
        let request = request::change(shape, &shape.target, method, key, &headers, body).await?;
        return respond(
            base_path,
            config,
            "",
            resource.writer.write(shape.target.clone(), request, idempotency_key).await,
        );
    };
    if idempotency_key.is_some() && user.subject.is_none() {
        let detail = "an Idempotency-Key belongs to its user, and this JWT has no subject";
        return Err(Problem::bad_header(detail));
    }
    let author = user::author(&user, resource, &state.registry)?;
    let key = match id {
        Some(id) if config.is_users_own_id(id) => {
            let mut requester = Requester::new(state, &headers);
            Some(
                requester
                    .settle(|requester| requester.own_key(config, &shape.key, Consistency::Strict))
                    .await?,
            )
        }
        id => id.map(|id| shape.key.parse_escaped(id)).transpose()?,
    };
    let target = user::target(config, shape, method);
    let _held = BUDGET
        .hold_for(user.client, body::memory_for(body.size_hint())?)
        .ok_or_else(Problem::client_out_of_memory)?;
    let request = request::change(shape, &target, method, key, &headers, body).await?;
    let written = resource.writer.write_as(author, target, request, idempotency_key).await;
    counter!(USER_WRITES, "resource" => config.name.clone(), "outcome" => outcome(&written)).increment(1);
    respond(base_path, config, "", written)
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<&[u8]>, Problem> {
    match headers.get(IDEMPOTENCY_KEY).map(HeaderValue::as_bytes) {
        Some(key) if key.is_empty() || key.len() > LONGEST_IDEMPOTENCY_KEY => {
            let detail = format!("Idempotency-Key must have 1 to {LONGEST_IDEMPOTENCY_KEY} bytes");
            Err(Problem::bad_header(detail))
        }
        key => Ok(key),
    }
}

fn outcome(written: &Result<Written, WriteError>) -> &'static str {
    match written {
        Ok(Written::Applied(applied)) if applied.is_refusal() => "refused",
        Ok(Written::Applied(_)) => "applied",
        Ok(Written::Queued { .. }) => "queued",
        Err(_) => "failed",
    }
}

/// `counter` is the column that a count changed.
fn respond(
    base_path: &str,
    resource: &ResourceConfig,
    counter: &str,
    written: Result<Written, WriteError>,
) -> Result<Response, Problem> {
    counter!(WRITES, "resource" => resource.name.clone(), "outcome" => outcome(&written)).increment(1);
    let with_row = |status: StatusCode, row: String| {
        let etag =
            HeaderValue::from_bytes(&ETag::of(row.as_bytes()).quoted()).ok().map(|etag| [(ETAG, etag)]);
        (status, etag, [(CONTENT_TYPE, JSON)], BUDGET.force(row.capacity()).with(row.into_bytes()))
    };
    let location_of = |key: Option<Key>| {
        key.map(|key| {
            [(LOCATION, format!("{base_path}/{}/{}", resource.name, key.in_url(resource.key.len())))]
        })
    };
    let mut response = match written? {
        Written::Queued { id } => {
            let location = [(LOCATION, format!("{base_path}/_writes/{id}"))];
            (StatusCode::ACCEPTED, location, Json(json!({ "state": "queued" }))).into_response()
        }
        Written::Applied(Applied::Created { key, row }) => {
            (location_of(key), with_row(StatusCode::CREATED, row)).into_response()
        }
        Written::Applied(Applied::Abridged { is_created: true, key, .. }) => {
            (location_of(key), StatusCode::CREATED).into_response()
        }
        Written::Applied(Applied::Updated { row, .. }) => with_row(StatusCode::OK, row).into_response(),
        Written::Applied(Applied::Abridged { .. } | Applied::Deleted | Applied::Diverted) => {
            StatusCode::NO_CONTENT.into_response()
        }
        Written::Applied(Applied::Counted { value }) => {
            let is_string = resource.as_string.iter().any(|column| column == counter);
            Json(json!({ counter: if is_string { json!(value.to_string()) } else { json!(value) } }))
                .into_response()
        }
        Written::Applied(Applied::Refused { reason, detail, errors }) => {
            return Err(Problem::refusal(reason, detail).with_errors(errors));
        }
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}
