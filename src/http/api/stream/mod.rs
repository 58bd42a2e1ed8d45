//! A read with `Accept: text/event-stream`, for a browser's `EventSource`.

mod permit;
mod subscriber;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONNECTION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Request, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use metrics::Gauge;

use self::subscriber::Subscriber;
use super::asked::Asked;
use super::call::{KeptCall, ReadCall};
use super::media::EVENT_STREAM;
use super::posted::PostedArguments;
use crate::admission::{Charge, Client, Ticket};
use crate::config::ResourceConfig;
use crate::http::access::Requester;
use crate::http::auth::Auth;
use crate::http::identity::API_KEY;
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::http::transport::Endless;
use crate::http::{Api, Response};
use crate::model::ETag;
use crate::query::parameters;

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

pub async fn open(api: Arc<Api>, kept: KeptCall, read: Read, head: Parts) -> Result<Response, Problem> {
    let (call, last_event) = (kept.call(), head.headers.get(LAST_EVENT_ID));
    let last_event = last_event.and_then(|id| ETag::parse(id.to_str().ok()?));
    let (config, refusal) = (&call.resource.config, Asked::of(call.resource, &read, &head).err());
    let head = what_a_stream_keeps(&call.state.auth, config, head)?;
    let mut requester = Requester::new(call.state, &head.headers);
    requester.settle(|requester| requester.may_read(config)).await?;
    if !config.live {
        let detail = "this resource has no streams, as its configuration lacks live = true";
        return Err(Problem::new(StatusCode::NOT_ACCEPTABLE, "not_live", detail));
    }
    if let Some(refusal) = refusal {
        return Err(refusal);
    }
    let place = StreamPlace::take(&api, call, requester.client(call.client))?;
    let subscriber = Subscriber::start(api, call, read, head, last_event, place).await?;

    // This also sends the head on its way where the client has the value. Clients of one gateway do not all
    // come back at the same moment.
    let retry = Bytes::from(format!("retry: {}\n\n", fastrand::u32(500..1500)));
    let events =
        stream::unfold(subscriber, async |mut subscriber| Some((subscriber.next_event().await?, subscriber)));
    let mut response =
        Response::new(Body::from_stream(stream::iter([retry]).chain(events).map(Ok::<_, Infallible>)));
    let headers = [
        (CONTENT_TYPE, EVENT_STREAM),
        (CACHE_CONTROL, "private, no-store, no-transform"),
        // Or nginx would hold events back.
        (HeaderName::from_static("x-accel-buffering"), "no"),
        // So that the end of a stream frees its connection at once. HTTP/2 leaves this out.
        (CONNECTION, "close"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response.extensions_mut().insert(Endless { refusal: no_room_on_connection });
    Ok(response)
}

fn no_room_on_connection() -> Response {
    Problem::too_many_streams("this connection has all the streams that leave room for its other requests")
        .into_response()
}

/// One open stream, until it is dropped.
struct StreamPlace {
    _ticket: Ticket,
    gauge: Gauge,
}

impl StreamPlace {
    fn take(api: &Api, call: ReadCall, client: Option<Client>) -> Result<Self, Problem> {
        let (most, most_per_client) =
            (call.state.most_streams, call.state.config.server.max_streams_per_client);
        let charge = Charge::up_to(most_per_client, client);
        let Some(ticket) = api.streams.try_take(charge.clone(), 1) else {
            return Err(if api.streams.is_within_parts(&charge) {
                let detail = format!(
                    "this gateway has {most} streams open, which is all that it takes; try again shortly"
                );
                Problem::unavailable("too_many_streams", detail)
            } else {
                Problem::too_many_streams(format!(
                    "you have {most_per_client} streams open, which is server.max_streams_per_client"
                ))
            });
        };
        call.resource.streams.increment(1);
        Ok(Self { _ticket: ticket, gauge: call.resource.streams.clone() })
    }
}

impl Drop for StreamPlace {
    fn drop(&mut self) {
        self.gauge.decrement(1);
    }
}

/// A copy of the few parts that it needs, as the request's own would keep a far larger buffer alive.
/// An `EventSource` can send no header, so a JWT in `access_token` becomes one here.
fn what_a_stream_keeps(auth: &Auth, resource: &ResourceConfig, head: Parts) -> Result<Parts, Problem> {
    let (mut kept, mut target) = (Request::builder(), format!("{}?", head.uri.path()));
    let mut authorization = head.headers.get(AUTHORIZATION).map(|value| value.as_bytes().to_vec());
    for parameter in parameters(head.uri.query().unwrap_or_default()) {
        match parameter.decoded() {
            Some((name, token)) if name == "access_token" => {
                if auth.is_service_token(token.trim().as_bytes()) {
                    return Err(Problem::unauthorized(
                        "access_token takes only a user's JWT, as proxies log URLs",
                    ));
                }
                authorization = Some(format!("Bearer {token}").into());
            }
            _ => target += &format!("{}={}&", parameter.name, parameter.value),
        }
    }
    if let Some(authorization) = authorization {
        kept = kept.header(AUTHORIZATION, authorization);
    }
    let for_policies = resource.policies.iter().flat_map(|policies| &policies.headers).map(String::as_str);
    for name in for_policies.chain(resource.policies.as_ref().map(|_| API_KEY)) {
        kept =
            head.headers.get_all(name).iter().fold(kept, |kept, value| kept.header(name, value.as_bytes()));
    }
    if let Some(arguments) = head.extensions.get::<PostedArguments>() {
        kept = kept.extension(arguments.clone());
    }
    let kept = kept.uri(target).body(()).map_err(|_| Problem::unauthorized("the token is not valid"))?;
    Ok(kept.into_parts().0)
}
