//! Live reads, as server-sent events.
//!
//! ```text
//! Accept: text/event-stream ─→ single ─┐
//!                                      ├─→ for each watch: a place, and a subscriber ─→ permit ─→ watcher
//! POST /_live ─→ wanted ─────→ many ───┘
//! ```

mod kept;
pub mod many;
mod member;
mod permit;
mod place;
pub mod single;
mod subscriber;
mod wanted;

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};

use super::call::ReadCall;
use super::media::EVENT_STREAM;
use crate::admission::Client;
use crate::http::Response;
use crate::http::access::Requester;
use crate::http::problem::Problem;
use crate::http::transport::Endless;

const ALIVE: Bytes = Bytes::from_static(b"event: alive\ndata: {}\n\n");

/// Refuses whoever may not watch the resource. Gives the client whom the watch counts against.
async fn admit(call: ReadCall<'_>, head: &Parts) -> Result<Option<Client>, Problem> {
    let (config, mut requester) = (&call.resource.config, Requester::new(call.state, &head.headers));
    requester.settle(|requester| requester.may_read(config)).await?;
    if !config.live {
        return Err(not_live());
    }
    Ok(requester.client(call.client))
}

fn not_live() -> Problem {
    let detail = "this resource has no streams, as its configuration lacks live = true";
    Problem::new(StatusCode::NOT_ACCEPTABLE, "not_live", detail)
}

fn respond(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    // This also sends the head on its way before there is an event. Clients of one gateway do not all
    // come back at the same moment.
    let retry = Bytes::from(format!("retry: {}\n\n", fastrand::u32(500..1500)));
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
    response
}

fn no_room_on_connection() -> Response {
    Problem::too_many_streams("this connection has all the streams that leave room for its other requests")
        .into_response()
}
