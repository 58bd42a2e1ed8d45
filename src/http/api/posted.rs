//! `POST /rpc/NAME`: a read whose arguments are a JSON object in the body.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::header::IF_NONE_MATCH;
use axum::http::request::Parts;

use super::call::KeptCall;
use super::read_or_watch;
use super::request::{CONTENT_PROFILE, check_profile};
use super::write::body;
use crate::admission::BUDGET;
use crate::http::access::Requester;
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::http::{Api, Response};
use crate::limits::MOST_ARGUMENT_BYTES;

/// The arguments, with their members in one order. They travel with the request's head.
#[derive(Clone)]
pub struct PostedArguments(pub Arc<str>);

pub async fn handle(api: Arc<Api>, kept: KeptCall, mut head: Parts, body: Body) -> Result<Response, Problem> {
    let call = kept.call();
    Requester::new(call.state, &head.headers)
        .settle(|requester| requester.may_read(&call.resource.config))
        .await?;
    check_profile(call.resource, &head.headers, CONTENT_PROFILE, "Content-Profile")?;
    // Anyone may send this, so it takes none of the memory that writes have to themselves.
    let length = body.size_hint().upper().unwrap_or(u64::MAX).min(MOST_ARGUMENT_BYTES as u64);
    let _memory = BUDGET.try_reserve(body::COPIES * length as usize).ok_or_else(Problem::out_of_memory)?;
    let arguments = body::object(&head.headers, body, MOST_ARGUMENT_BYTES).await?.unwrap_or_default();
    let json = serde_json::to_string(&arguments).map_err(|error| body::invalid(error.to_string()))?;
    head.extensions.insert(PostedArguments(json.into()));
    // Only a GET can be answered with a 304.
    head.headers.remove(IF_NONE_MATCH);
    let Ok(response) = read_or_watch(&api, call, Read::Many, head).await;
    Ok(response)
}
