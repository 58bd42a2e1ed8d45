//! A read with `Accept: text/event-stream`, for a browser's `EventSource`.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderName, Request};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::kept::kept_headers;
use super::place::StreamPlace;
use super::subscriber::{Event, Subscriber};
use super::{ALIVE, admit, respond};
use crate::config::ResourceConfig;
use crate::http::api::asked::Asked;
use crate::http::api::call::KeptCall;
use crate::http::api::posted::PostedArguments;
use crate::http::auth::Auth;
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::http::{Api, Response};
use crate::model::ETag;
use crate::query::parameters;

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const ALIVE_INTERVAL: Duration = Duration::from_secs(15);

pub async fn open(api: Arc<Api>, kept: KeptCall, read: Read, head: Parts) -> Result<Response, Problem> {
    let (call, last_event) = (kept.call(), head.headers.get(LAST_EVENT_ID));
    let last_event = last_event.and_then(|id| ETag::parse(id.to_str().ok()?));
    let refusal = Asked::of(call.resource, &read, &head).err();
    let head = what_a_stream_keeps(&call.state.auth, &call.resource.config, head)?;
    let client = admit(call, &head).await?;
    if let Some(refusal) = refusal {
        return Err(refusal);
    }
    let place = StreamPlace::take(&api, call, client)?;
    let subscriber = Subscriber::start(api, call, read, head, last_event).await?;

    // It ends without a word. A client that reconnects is then told why.
    let mut events = Box::pin(stream::unfold((subscriber, place), async |(mut subscriber, place)| {
        loop {
            match subscriber.next_event().await {
                Event::Value(lines) | Event::Stale(lines) => return Some((lines, (subscriber, place))),
                Event::Current => {}
                Event::Refused(_) | Event::Shutdown => return None,
            }
        }
    }));
    let mut alive = interval_at(Instant::now() + ALIVE_INTERVAL, ALIVE_INTERVAL);
    alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
    Ok(respond(stream::poll_fn(move |context| match events.poll_next_unpin(context) {
        Poll::Pending => alive.poll_tick(context).map(|_| Some(ALIVE)),
        ready => ready,
    })))
}

/// An `EventSource` can send no header, so a JWT in `access_token` becomes one here.
fn what_a_stream_keeps(auth: &Auth, resource: &ResourceConfig, head: Parts) -> Result<Parts, Problem> {
    let invalid = || Problem::unauthorized("the token is not valid");
    let mut headers = kept_headers(resource.policies.as_deref(), &head.headers);
    let mut target = format!("{}?", head.uri.path());
    for parameter in parameters(head.uri.query().unwrap_or_default()) {
        match parameter.decoded() {
            Some((name, token)) if name == "access_token" => {
                if auth.is_service_token(token.trim().as_bytes()) {
                    return Err(Problem::unauthorized(
                        "access_token takes only a user's JWT, as proxies log URLs",
                    ));
                }
                headers.insert(AUTHORIZATION, format!("Bearer {token}").try_into().map_err(|_| invalid())?);
            }
            _ => target += &format!("{}={}&", parameter.name, parameter.value),
        }
    }
    let (mut kept, ()) = Request::get(target).body(()).map_err(|_| invalid())?.into_parts();
    kept.headers = headers;
    if let Some(arguments) = head.extensions.get::<PostedArguments>() {
        kept.extensions.insert(arguments.clone());
    }
    Ok(kept)
}
