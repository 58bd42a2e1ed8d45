//! `/_writes`: what became of queued writes, and what an operator can do about one.

use std::sync::Arc;

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::problem::Problem;
use super::{App, Response, write};
use crate::postgres::{Applied, Receipt, Refusal};
use crate::write::{Obeyed, WriteError, WriteState};

const PAGE: i64 = 100;

#[derive(Default, Serialize)]
struct Report {
    write_id: String,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Box<RawValue>>,
}

impl From<Receipt> for Report {
    fn from(receipt: Receipt) -> Self {
        let request = receipt.request();
        let Receipt { id, resource, outcome, created_at, .. } = receipt;
        let (location, problem) = match outcome {
            Applied::Created { key, .. } | Applied::Updated { key, .. } => {
                (key.map(|key| write::location(&resource, &key)), None)
            }
            Applied::Refused { reason, detail } => (None, Some(Problem::refusal(reason, detail).to_json())),
            Applied::Deleted | Applied::Diverted | Applied::Counted { .. } => (None, None),
        };
        let state = if problem.is_some() { "refused" } else { "applied" };
        Self { write_id: id, state, resource: Some(resource), at: created_at, location, problem, request }
    }
}

pub async fn show(State(app): State<Arc<App>>, uri: Uri, headers: HeaderMap) -> Result<Response, Problem> {
    app.auth.writer(&headers).await?;
    report(&app, write_id(uri.path().rsplit('/').next().unwrap_or_default())?).await
}

/// `POST /_writes/{id}/retry` and `/skip`. The reply says what has become of the write.
pub async fn order(
    State(app): State<Arc<App>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let segments: Vec<_> = uri.path().split('/').collect();
    let [.., id, verb @ ("retry" | "skip")] = segments[..] else { return Err(Problem::no_route()) };
    if method != Method::POST {
        return Err(Problem::method_not_allowed(&["POST"]));
    }
    app.auth.writer(&headers).await?;
    let id = write_id(id)?;
    let obeyed =
        if verb == "retry" { app.writer.retry(id.clone()).await? } else { app.writer.skip(&id).await? };
    match obeyed {
        Obeyed::Yes => report(&app, id).await,
        Obeyed::No(reason) => Err(Problem::refusal(Refusal::Conflict, reason)),
    }
}

async fn report(app: &App, id: String) -> Result<Response, Problem> {
    match app.writer.state(&id).await? {
        WriteState::Queued => Ok(uncached(Report { write_id: id, state: "queued", ..Report::default() })),
        WriteState::Done(receipt) => Ok(uncached(Report::from(receipt))),
        WriteState::Unknown => {
            Err(Problem::refusal(Refusal::NotFound, "no write has this id, or its receipt has expired"))
        }
    }
}

pub async fn list(
    State(app): State<Arc<App>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    app.auth.writer(&headers).await?;
    let query = query.unwrap_or_default();
    let parameter = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    if parameter("state") != Some("refused") {
        return Err(Problem::bad_request(
            "invalid_query",
            "only refused writes can be listed: add ?state=refused",
        ));
    }
    let after = parameter("after").map(write_id).transpose()?;
    // A database that takes no writes through Levee has no table of receipts.
    let mut receipts = Vec::new();
    if !app.stores.feed.view().installation.id.is_empty() {
        receipts = app.stores.postgres.refusals(after.as_deref(), PAGE).await.map_err(WriteError::from)?;
    }
    Ok(uncached(receipts.into_iter().map(Report::from).collect::<Vec<_>>()))
}

fn write_id(text: &str) -> Result<String, Problem> {
    let id =
        Uuid::try_parse(text).map_err(|_| Problem::bad_request("invalid_id", "a write's id is a UUID"))?;
    Ok(id.to_string())
}

fn uncached(value: impl Serialize) -> Response {
    ([(CACHE_CONTROL, "no-store")], Json(value)).into_response()
}
