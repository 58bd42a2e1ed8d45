//! Counts and times every request. Request ids and the access log cost nothing unless they are on.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use axum::http::header::CONNECTION;
use axum::http::{HeaderName, HeaderValue, Method, Request, StatusCode};
use metrics::{Counter, Histogram, counter, histogram};
use tower::Service;

use super::reply::{CACHE_STATUS, STALE};
use super::{App, Response, limit};
use crate::config::Config;
use crate::telemetry::metrics::{REQUEST_DURATION, REQUESTS};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const LONGEST_REQUEST_ID: usize = 128;

/// The meters of each resource, and last those of all other paths.
pub struct Observer(Vec<Meters>);

struct Meters {
    resource: String,
    /// For each status from 200 to 599, made on first use.
    requests: Box<[OnceLock<Counter>]>,
    duration: Histogram,
}

impl Observer {
    pub fn new(config: &Config) -> Self {
        let names = config.resources.iter().map(|resource| resource.name.as_str()).chain(["_other"]);
        let meters = names.map(|name| {
            let meters = Meters {
                resource: name.to_owned(),
                requests: (200..600).map(|_| OnceLock::new()).collect(),
                duration: histogram!(REQUEST_DURATION, "resource" => name.to_owned()),
            };
            // A rate needs a sample from before the first event.
            meters.count(StatusCode::OK, 0);
            meters.count(StatusCode::SERVICE_UNAVAILABLE, 0);
            meters
        });
        Self(meters.collect())
    }
}

impl Meters {
    fn count(&self, status: StatusCode, requests: u64) {
        if let Some(counter) = self.requests.get(usize::from(status.as_u16()).wrapping_sub(200)) {
            let make = || counter!(REQUESTS, "resource" => self.resource.clone(), "status" => status.as_str().to_owned());
            counter.get_or_init(make).increment(requests);
        }
    }
}

pub struct Observe<S> {
    app: Arc<App>,
    peer: IpAddr,
    inner: S,
}

/// What the access log and the reply need to know of the request.
struct Trace {
    id: Option<HeaderValue>,
    client: IpAddr,
    method: Method,
    path: String,
}

pin_project_lite::pin_project! {
    pub struct Observed<F> {
        #[pin]
        inner: F,
        app: Arc<App>,
        meters: usize,
        arrival: Instant,
        trace: Option<Box<Trace>>,
    }
}

impl<S> Observe<S> {
    pub fn new(app: Arc<App>, peer: IpAddr, inner: S) -> Self {
        Self { app, peer, inner }
    }

    fn trace<B>(&self, request: &Request<B>) -> Trace {
        let config = &self.app.stores.config;
        let id = config.log.request_ids.then(|| {
            let given = request.headers().get(REQUEST_ID).filter(|id| id.len() <= LONGEST_REQUEST_ID);
            given.cloned().or_else(|| format!("{:032x}", fastrand::u128(..)).try_into().ok())
        });
        Trace {
            id: id.flatten(),
            client: limit::client(&config.server.trusted_proxies, self.peer, request.headers()),
            method: request.method().clone(),
            path: request.uri().path().to_owned(),
        }
    }
}

impl<S: Service<Request<B>, Response = Response, Error = Infallible>, B> Service<Request<B>> for Observe<S> {
    type Response = Response;
    type Error = Infallible;
    type Future = Observed<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (arrival, config) = (Instant::now(), &self.app.stores.config);
        let meters = self
            .app
            .route(request.uri().path())
            .map_or(config.resources.len(), |(resource, _)| resource.index);
        let trace = (config.log.access || config.log.request_ids).then(|| Box::new(self.trace(&request)));
        Observed { inner: self.inner.call(request), app: self.app.clone(), meters, arrival, trace }
    }
}

impl<F: Future<Output = Result<Response, Infallible>>> Future for Observed<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Ok(mut response) = ready!(this.inner.poll(context));
        let (meters, seconds) = (&this.app.observer.0[*this.meters], this.arrival.elapsed().as_secs_f64());
        meters.count(response.status(), 1);
        meters.duration.record(seconds);
        if this.app.is_draining.load(Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if let Some(trace) = this.trace.take() {
            if this.app.stores.config.log.access {
                trace.log(&response, seconds);
            }
            response.headers_mut().extend(trace.id.map(|id| (REQUEST_ID, id)));
        }
        Poll::Ready(Ok(response))
    }
}

impl Trace {
    fn log(&self, response: &Response, seconds: f64) {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        tracing::info!(
            target: "levee::access",
            request_id = self.id.as_ref().and_then(|id| id.to_str().ok()),
            client = %self.client,
            method = self.method.as_str(),
            path = self.path,
            status = response.status().as_u16(),
            cache = header(CACHE_STATUS),
            stale = header(STALE),
            seconds,
            "request"
        );
    }
}
