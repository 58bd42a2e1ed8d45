//! A read with `Accept: text/event-stream`, for a browser's `EventSource`.

mod permit;
mod places;
mod subscriber;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONNECTION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Request, StatusCode};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

pub use self::places::StreamPlaces;
use self::subscriber::Subscriber;
use super::asked::Target;
use super::call::KeptCall;
use super::media::EVENT_STREAM;
use crate::http::auth::Auth;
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
    let (config, refusal) = (&call.resource.config, Target::of(call.resource, &read, &head).err());
    let head = what_a_stream_keeps(&call.state.auth, head)?;
    call.state.auth.viewer(config, &head.headers).await?;
    if !config.live {
        let detail = "this resource has no streams, as its configuration lacks live = true";
        return Err(Problem::new(StatusCode::NOT_ACCEPTABLE, "not_live", detail));
    }
    if let Some(refusal) = refusal {
        return Err(refusal);
    }
    let place = api.streams.take(call)?;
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
    response.extensions_mut().insert(Endless);
    Ok(response)
}

/// A copy of the few parts that it needs, as the request's own would keep a far larger buffer alive.
/// An `EventSource` can send no header, so a JWT in `access_token` becomes one here.
fn what_a_stream_keeps(auth: &Auth, head: Parts) -> Result<Parts, Problem> {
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
    let kept = kept.uri(target).body(()).map_err(|_| Problem::unauthorized("the token is not valid"))?;
    Ok(kept.into_parts().0)
}
