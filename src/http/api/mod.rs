//! The handlers of the API. Each gets what it uses, and [`Dispatch`] gives it that.

mod asked;
mod batch;
mod call;
mod compatible;
mod docs;
mod ids;
mod media;
mod parsed;
mod policy;
mod posted;
mod preference;
mod read;
mod reply;
mod request;
mod resolve;
mod respond;
mod stream;
mod write;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use hyper::Request;
use hyper::body::Incoming;
use tower::Service;

pub use self::call::ReadCall;
pub use self::compatible::{COMPATIBLE, MAX_LAG};
pub use self::ids::{count_ids, has_ids, parse_ids};
use self::media::Media;
pub use self::parsed::ParsedQueries;
use self::reply::later;
pub use self::reply::{CACHE_STATUS, Reply, STALE, now};
pub use self::resolve::{Entries, resolve};
use super::access::Requester;
use super::problem::Problem;
use super::route::{Read, Route, Unserved};
use super::transport::OutOfMemory;
use super::{Api, ApiState, Response};
use crate::admission::Client;
use crate::registry::Resource;

/// A recognised request. It travels through the layers in place of the body, which costs no allocation.
pub struct Call<'a> {
    pub route: Route<'a>,
    pub state: &'a Arc<ApiState>,
    pub api: &'a Arc<Api>,
    /// Whose rate limit it counts against. `None` if that client is exempt.
    pub client: Option<Client>,
    pub body: Incoming,
}

/// Passes a request to the handler of its route.
pub struct Dispatch;

impl Service<Request<Call<'_>>> for Dispatch {
    type Response = Response;
    type Error = Infallible;
    type Future = Reply;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Call<'_>>) -> Reply {
        let (head, Call { route, state, api, client, body }) = request.into_parts();
        if head.extensions.get::<OutOfMemory>().is_some() {
            return now(Problem::out_of_memory().into_response());
        }
        match route {
            Route::Read(resource, read) => {
                read_or_watch(api, ReadCall { state, resource, client }, read, head)
            }
            Route::PostedCall(resource) => later(posted::handle(
                api.clone(),
                ReadCall { state, resource, client }.keep(),
                head,
                Body::new(body),
            )),
            Route::Live => {
                later(stream::many::open(api.clone(), state.clone(), client, head, Body::new(body)))
            }
            Route::Write(resource, write) => {
                later(write::handle(state.clone(), resource.clone(), write, head, Body::new(body)))
            }
            Route::Queue(order) => {
                later(write::queued::handle(state.clone(), api.writer.clone(), order, head))
            }
            Route::Docs(page) => later(docs::handle(state.clone(), page, head)),
            Route::Unserved(resource, unserved) => {
                let (state, resource) = (state.clone(), resource.cloned());
                later(async move { Err(refuse(&state, resource.as_ref(), unserved, &head).await) })
            }
        }
    }
}

fn read_or_watch(api: &Arc<Api>, call: ReadCall, read: Read, head: Parts) -> Reply {
    match media::accepted(&head.headers) {
        Ok(Media::Stream) => later(stream::single::open(api.clone(), call.keep(), read, head)),
        _ => read::handle(call, read, head),
    }
}

/// Whoever may not read a resource is refused first. A 404 or 405 would tell which counters it has.
async fn refuse(
    state: &ApiState,
    resource: Option<&Arc<Resource>>,
    unserved: Unserved,
    head: &Parts,
) -> Problem {
    let mut requester = Requester::new(state, &head.headers);
    if let Some(resource) = resource
        && let Err(refusal) = requester.settle(|requester| requester.may_read(&resource.config)).await
    {
        return refusal;
    }
    match unserved {
        Unserved::Path => Problem::no_route(),
        Unserved::Method(allowed) => Problem::method_not_allowed(&allowed),
    }
}
