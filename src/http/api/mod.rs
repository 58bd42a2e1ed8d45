//! The handlers of the API. Each gets what it uses, and [`Dispatch`] gives it that.

mod batch;
mod docs;
mod reply;
mod request;
mod row;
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

pub use self::batch::count_ids;
pub use self::reply::{CACHE_STATUS, Reply, STALE, now};
use self::reply::{later, or_problem};
use super::auth::{Auth, Viewer};
use super::problem::Problem;
use super::route::{Read, Route, Unserved};
use super::transport::OutOfMemory;
use super::{ApiState, Response};
use crate::registry::Resource;
use crate::write::Writer;

/// A recognised request. It travels through the layers in place of the body, which costs no allocation.
pub struct Call<'a> {
    pub route: Route<'a>,
    pub state: &'a Arc<ApiState>,
    pub writer: &'a Arc<Writer>,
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
        let (head, Call { route, state, writer, body }) = request.into_parts();
        if head.extensions.get::<OutOfMemory>().is_some() {
            return now(Problem::out_of_memory().into_response());
        }
        let auth = &state.auth;
        match route {
            Route::Read(resource, read) => authorise_read(auth, resource, read, head),
            Route::Write(resource, write) => {
                later(write::handle(auth.clone(), resource.clone(), write, head.headers, Body::new(body)))
            }
            Route::Queue(order) => later(write::queued::handle(auth.clone(), writer.clone(), order, head)),
            Route::Docs(page) => later(docs::handle(state.clone(), page, head.headers)),
            Route::Unserved(resource, unserved) => {
                later(refuse(auth.clone(), resource.cloned(), unserved, head))
            }
        }
    }
}

/// Authorisation comes first, as even a 400 or a 503 tells something of the resource.
fn authorise_read(auth: &Arc<Auth>, resource: &Arc<Resource>, read: Read, head: Parts) -> Reply {
    if let Some(viewer) = auth.known_viewer(&resource.config, &head.headers) {
        return start_read(resource, viewer, read, head);
    }
    let (auth, resource) = (auth.clone(), resource.clone());
    later(async move {
        let viewer = auth.viewer(&resource.config, &head.headers).await?;
        let Ok(response) = start_read(&resource, viewer, read, head).await;
        Ok(response)
    })
}

fn start_read(resource: &Arc<Resource>, viewer: Viewer, read: Read, head: Parts) -> Reply {
    or_problem(match read {
        Read::Row(id) => row::read(resource, viewer, &id, head.headers),
        Read::Batch => batch::read(resource, viewer, head.uri.query().unwrap_or_default(), head.headers),
    })
}

/// Whoever may not read a resource is refused first. A 404 or 405 would tell which counters it has.
async fn refuse(
    auth: Arc<Auth>,
    resource: Option<Arc<Resource>>,
    unserved: Unserved,
    head: Parts,
) -> Result<Response, Problem> {
    if let Some(resource) = resource {
        auth.viewer(&resource.config, &head.headers).await?;
    }
    Err(match unserved {
        Unserved::Path => Problem::no_route(),
        Unserved::Method(allowed) => Problem::method_not_allowed(&allowed),
    })
}
