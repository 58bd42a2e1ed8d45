//! `POST`, `PUT`, `PATCH` and `DELETE`: from the request to the writer, and from its result to the reply.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, LOCATION};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use metrics::counter;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::json;

use super::problem::Problem;
use super::reply::JSON;
use super::request::parse_id;
use super::{App, Response, write_request};
use crate::cache::Failure;
use crate::etag::ETag;
use crate::key::Key;
use crate::postgres::Applied;
use crate::resource::{Method, Resource};
use crate::telemetry::metrics::WRITES;
use crate::write::{WriteError, Written};

pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub const LONGEST_IDEMPOTENCY_KEY: usize = 255;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'~');

/// What a path and a method ask for.
enum Action<'a> {
    Change { method: Method, id: Option<&'a str> },
    Count { id: &'a str, column: &'a str, sign: i64 },
}

/// Takes every request that is not a read, as resources' paths are known only from the configuration.
pub async fn handle(State(app): State<Arc<App>>, request: Request) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let (resource, rest) = app.route(head.uri.path()).ok_or_else(Problem::no_route)?;
    let action = action(resource, head.method.as_str(), rest)?;
    app.auth.writer(&head.headers).await?;
    let shape = app.stores.feed.view().shape(resource.index).cloned().ok_or(Failure::Schema)?;
    let idempotency_key = idempotency_key(&head.headers)?;

    let (written, counter) = match action {
        Action::Change { method, id } => {
            let request = write_request::change(resource, &shape, method, id, &head.headers, body).await?;
            (app.writer.write(resource, &shape, request, idempotency_key).await, "")
        }
        Action::Count { id, column, sign } => {
            let key = parse_id(shape.key_kind, id)?;
            let delta = sign * write_request::amount(&head.headers, body).await?;
            (
                app.writer.count(resource, key, column, delta, idempotency_key).await.map(Written::Applied),
                column,
            )
        }
    };
    respond(resource, counter, written)
}

fn action<'a>(resource: &'a Resource, method: &str, rest: Option<&'a str>) -> Result<Action<'a>, Problem> {
    let segments: Vec<_> = rest.into_iter().flat_map(|rest| rest.splitn(4, '/')).collect();
    let candidates: &[Method] = match segments[..] {
        [] => &[Method::Get, Method::Post],
        [_] => &[Method::Get, Method::Put, Method::Patch, Method::Delete],
        [id, column, verb @ ("increment" | "decrement")] => {
            let column = percent_decode_str(column).decode_utf8_lossy();
            let column =
                resource.counters.iter().find(|counter| **counter == column).ok_or_else(Problem::no_route)?;
            let count = Action::Count { id, column, sign: if verb == "increment" { 1 } else { -1 } };
            return (method == "POST").then_some(count).ok_or_else(|| Problem::method_not_allowed(&["POST"]));
        }
        _ => return Err(Problem::no_route()),
    };
    let allowed = candidates.iter().copied().filter(|method| resource.allows(*method));
    match allowed.clone().find(|allowed| allowed.as_str() == method) {
        Some(method) => Ok(Action::Change { method, id: segments.first().copied() }),
        None => {
            let head = resource.allows(Method::Get).then_some("HEAD");
            Err(Problem::method_not_allowed(&allowed.map(Method::as_str).chain(head).collect::<Vec<_>>()))
        }
    }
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

fn respond(
    resource: &Resource,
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
        (status, etag, [(CONTENT_TYPE, JSON)], row)
    };
    let mut response = match written? {
        Written::Queued { id } => {
            let location = [(LOCATION, format!("/_writes/{id}"))];
            (StatusCode::ACCEPTED, location, Json(json!({ "state": "queued" }))).into_response()
        }
        Written::Applied(Applied::Created { key, row }) => {
            let location = key.map(|key| [(LOCATION, location(&resource.name, &key))]);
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

pub fn location(resource: &str, key: &Key) -> String {
    format!("/{resource}/{}", escape(key.as_str()))
}

pub fn escape(segment: &str) -> String {
    utf8_percent_encode(segment, RESERVED).to_string()
}
