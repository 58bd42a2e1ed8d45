//! `/_writes`: what became of queued writes.

use std::sync::Arc;

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderMap, Uri};
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::problem::Problem;
use super::{App, Response, write};
use crate::postgres::{Applied, Receipt, Refusal};
use crate::write::{WriteError, WriteState};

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
        let Receipt { id, resource, outcome, refused, created_at, .. } = receipt;
        let (location, problem) = match outcome {
            Applied::Created { key, .. } | Applied::Updated { key, .. } => {
                (key.map(|key| write::location(&resource, &key)), None)
            }
            Applied::Refused { reason, detail } => (None, Some(Problem::refusal(reason, detail).to_json())),
            Applied::Deleted | Applied::Counted { .. } => (None, None),
        };
        let state = if problem.is_some() { "refused" } else { "applied" };
        Self {
            write_id: id,
            state,
            resource: Some(resource),
            at: created_at,
            location,
            problem,
            request: refused,
        }
    }
}

pub async fn show(State(app): State<Arc<App>>, uri: Uri, headers: HeaderMap) -> Result<Response, Problem> {
    app.auth.writer(&headers).await?;
    let id = write_id(uri.path().rsplit('/').next().unwrap_or_default())?;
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
    let receipts = app.stores.postgres.refusals(after.as_deref(), PAGE).await.map_err(WriteError::from)?;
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
