//! `/_writes`: what became of queued writes, and what an operator can do about one.

use std::sync::Arc;

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::admission::BUDGET;
use crate::http::ApiState;
use crate::http::Response;
use crate::http::access::Requester;
use crate::http::problem::Problem;
use crate::http::route::Queue;
use crate::postgres::{Applied, Receipt, Refusal};
use crate::write::Writer;
use crate::write::behind::{self, Intervention, WriteState};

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

impl Report {
    fn of(receipt: Receipt, writer: &Writer) -> Self {
        let request = receipt.request();
        let Receipt { id, resource, outcome, created_at, .. } = receipt;
        let location =
            outcome.key().map(|key| format!("/{resource}/{}", key.in_url(writer.key_length(&resource))));
        let problem = match outcome {
            Applied::Refused { reason, detail, errors } => {
                Some(Problem::refusal(reason, detail).with_errors(errors).to_json())
            }
            _ => None,
        };
        let state = if problem.is_some() { "refused" } else { "applied" };
        Self { write_id: id, state, resource: Some(resource), at: created_at, location, problem, request }
    }
}

/// The reply to a retry or a skip says what has become of the write.
pub async fn handle(
    state: Arc<ApiState>,
    writer: Arc<Writer>,
    asked: Queue,
    head: Parts,
) -> Result<Response, Problem> {
    Requester::new(&state, &head.headers).settle(Requester::may_operate).await?;
    if matches!(asked, Queue::Retry(_) | Queue::Skip(_)) {
        super::asked::check_preferences(&head.headers)?;
    }
    let (intervention, id) = match asked {
        Queue::List => return list(&writer, head.uri.query().unwrap_or_default()).await,
        Queue::Show(id) => return report(&writer, write_id(&id)?).await,
        Queue::Retry(id) => (behind::retry(&writer, &write_id(&id)?).await?, id),
        Queue::Skip(id) => (behind::skip(&writer, &write_id(&id)?).await?, id),
    };
    match intervention {
        Intervention::Done => report(&writer, write_id(&id)?).await,
        Intervention::Impossible(reason) => Err(Problem::refusal(Refusal::Conflict, reason)),
    }
}

async fn report(writer: &Writer, id: String) -> Result<Response, Problem> {
    match behind::state(writer, &id).await? {
        WriteState::Queued => Ok(uncached(Report { write_id: id, state: "queued", ..Report::default() })),
        WriteState::Done(receipt) => Ok(uncached(Report::of(receipt, writer))),
        WriteState::Unknown => {
            Err(Problem::refusal(Refusal::NotFound, "no write has this id, or its receipt has expired"))
        }
    }
}

async fn list(writer: &Writer, query: &str) -> Result<Response, Problem> {
    let parameter = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    if parameter("state") != Some("refused") {
        return Err(Problem::bad_request(
            "invalid_query",
            "only refused writes can be listed: add ?state=refused",
        ));
    }
    let after = parameter("after").map(write_id).transpose()?;
    let receipts = behind::refusals(writer, after.as_deref(), PAGE).await?;
    Ok(uncached(receipts.into_iter().map(|receipt| Report::of(receipt, writer)).collect::<Vec<_>>()))
}

fn write_id(text: &str) -> Result<String, Problem> {
    let id =
        Uuid::try_parse(text).map_err(|_| Problem::bad_request("invalid_id", "a write's id is a UUID"))?;
    Ok(id.to_string())
}

fn uncached(value: impl Serialize) -> Response {
    let json = serde_json::to_vec(&value).unwrap_or_default();
    let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
    (headers, BUDGET.force(json.capacity()).with(json)).into_response()
}
