//! The public listener's stack, built once for each connection.
//!
//! Reads do not pass through axum's router, which would nearly double the cost of a hit.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::{ETAG, LOCATION, RETRY_AFTER};
use axum::http::{HeaderValue, Method};
use axum::routing::get;
use futures_util::FutureExt;
use futures_util::future::Either;
use hyper::Request;
use hyper::body::Incoming;
use tower::util::option_layer;
use tower::{Layer, Service};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::limit::Limit;
use super::observe::{Observe, REQUEST_ID};
use super::problem::Problem;
use super::reply::{CACHE_STATUS, Reply, STALE};
use super::transport::Handler;
use super::{App, Response, docs, queued, read, write};
use crate::{config, resource};

pub struct FrontDoor {
    dispatch: Dispatch,
    cors: Option<CorsLayer>,
}

#[derive(Clone)]
struct Dispatch {
    app: Arc<App>,
    router: Router,
}

impl FrontDoor {
    pub fn new(app: Arc<App>) -> Self {
        let router = docs::router()
            .route("/_writes", get(queued::list))
            .route("/_writes/{id}", get(queued::show))
            .route("/_writes/{id}/{order}", axum::routing::any(queued::order))
            .method_not_allowed_fallback(async || Problem::method_not_allowed(&["GET", "HEAD"]))
            .fallback(write_unless_stranger)
            .with_state(app.clone());
        Self { cors: cors(&app.stores.config.server), dispatch: Dispatch { app, router } }
    }

    pub fn service(&self, peer: SocketAddr) -> impl Handler + use<> {
        let app = &self.dispatch.app;
        let limited = Limit::new(app.clone(), peer.ip(), self.dispatch.clone());
        Observe::new(app.clone(), peer.ip(), option_layer(self.cors.as_ref()).layer(limited))
    }
}

impl Service<Request<Incoming>> for Dispatch {
    type Response = Response;
    type Error = Infallible;
    type Future = Reply;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Reply {
        if matches!(*request.method(), Method::GET | Method::HEAD)
            && let Some((resource, id)) = self.app.route(request.uri().path())
            && resource.allows(resource::Method::Get)
            && !id.is_some_and(|id| id.contains('/'))
        {
            let id_length = id.map(str::len);
            let (head, _) = request.into_parts();
            let id = id_length.and_then(|length| head.uri.path().get(head.uri.path().len() - length..));
            return read::handle(&self.app, resource, id, head.uri.query(), head.headers);
        }
        Either::Right(self.router.call(request).boxed())
    }
}

/// Whoever may not read a resource is refused first. A 404 or 405 would tell which counters it has.
async fn write_unless_stranger(
    State(app): State<Arc<App>>,
    request: axum::extract::Request,
) -> Result<Response, Problem> {
    if let Some((resource, _)) = app.route(request.uri().path()) {
        app.auth.viewer(resource, request.headers()).await?;
    }
    write::handle(State(app), request).await
}

fn cors(server: &config::Server) -> Option<CorsLayer> {
    let origins = server.cors_origins.as_slice();
    let allowed = match origins {
        [] => return None,
        _ if origins.iter().any(|origin| origin == "*") => AllowOrigin::any(),
        _ => AllowOrigin::list(origins.iter().filter_map(|origin| HeaderValue::from_str(origin).ok())),
    };
    let layer = CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        // `*` would cover neither `Authorization` nor a request with credentials.
        .allow_headers(AllowHeaders::mirror_request())
        .allow_credentials(server.cors_credentials)
        .expose_headers([ETAG, CACHE_STATUS, STALE, RETRY_AFTER, LOCATION, REQUEST_ID])
        .max_age(Duration::from_hours(2));
    Some(layer)
}
