//! Counts and times every request. Request ids and the access log cost nothing unless they are on.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use axum::http::header::CONNECTION;
use axum::http::{HeaderName, HeaderValue, Method, Request};

use super::limit;
use crate::config::Config;
use crate::http::Response;
use crate::http::api::{CACHE_STATUS, MAX_LAG, STALE};
use crate::telemetry::requests::RequestMeters;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const LONGEST_REQUEST_ID: usize = 128;

/// A resource's meters, behind a count of references that is one connection's own. Threads would wait for each
/// other if every request changed the count that all share.
#[derive(Clone)]
#[expect(clippy::redundant_allocation, reason = "the outer count is the connection's own")]
pub struct ConnectionMeters(Arc<Arc<RequestMeters>>);

impl ConnectionMeters {
    pub fn new(meters: &Arc<RequestMeters>) -> Self {
        Self(Arc::new(meters.clone()))
    }

    /// Refers to `meters` from now on, and returns a reference for one request.
    pub fn switch_to(&mut self, meters: &Arc<RequestMeters>) -> Self {
        if !Arc::ptr_eq(&*self.0, meters) {
            *self = Self::new(meters);
        }
        self.clone()
    }
}

/// What is noted of a request when it arrives, for when its reply is ready.
pub struct Observation {
    /// The reply asks the client to close its connection.
    pub closes_connection: bool,
    /// The reply announces this bound.
    pub max_lag: Option<HeaderValue>,
    meters: ConnectionMeters,
    arrival: Instant,
    request_id: Option<HeaderValue>,
    access: Option<Box<LoggedRequest>>,
}

/// What the access log says of the request.
struct LoggedRequest {
    client: IpAddr,
    method: Method,
    path: String,
}

pin_project_lite::pin_project! {
    pub struct Observed<F> {
        #[pin]
        reply: F,
        observation: Observation,
    }
}

impl Observation {
    pub fn begin<B>(config: &Config, peer: IpAddr, request: &Request<B>, meters: ConnectionMeters) -> Self {
        let access = || LoggedRequest {
            client: limit::client(&config.server.trusted_proxies, peer, request.headers()),
            method: request.method().clone(),
            path: request.uri().path().to_owned(),
        };
        Self {
            closes_connection: false,
            max_lag: None,
            meters,
            arrival: Instant::now(),
            request_id: if config.log.request_ids { request_id(request) } else { None },
            access: config.log.access.then(|| Box::new(access())),
        }
    }

    pub fn of<F>(self, reply: F) -> Observed<F> {
        Observed { reply, observation: self }
    }

    fn end(&mut self, response: &mut Response) {
        let seconds = self.arrival.elapsed().as_secs_f64();
        self.meters.0.record(response.status(), seconds);
        if let Some(access) = &self.access {
            let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
            tracing::info!(
                target: "levee::access",
                request_id = self.request_id.as_ref().and_then(|id| id.to_str().ok()),
                client = %access.client,
                method = access.method.as_str(),
                path = access.path,
                status = response.status().as_u16(),
                cache = header(CACHE_STATUS),
                stale = header(STALE),
                seconds,
                "request"
            );
        }
        if let Some(id) = self.request_id.take() {
            response.headers_mut().insert(REQUEST_ID, id);
        }
        if let Some(max_lag) = self.max_lag.take() {
            response.headers_mut().insert(MAX_LAG, max_lag);
        }
        if self.closes_connection {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
}

/// The client's own, or a new one.
fn request_id<B>(request: &Request<B>) -> Option<HeaderValue> {
    let given = request.headers().get(REQUEST_ID).filter(|id| id.len() <= LONGEST_REQUEST_ID);
    given.cloned().or_else(|| format!("{:032x}", fastrand::u128(..)).try_into().ok())
}

impl<F: Future<Output = Result<Response, Infallible>>> Future for Observed<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Ok(mut response) = ready!(this.reply.poll(context));
        this.observation.end(&mut response);
        Poll::Ready(Ok(response))
    }
}
