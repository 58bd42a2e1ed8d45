//! The API as a service: it recognises each request, and passes it through the layers to its handler.
//!
//! There is no router of axum's here, as that would nearly double the cost of a hit.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use arc_swap::ArcSwap;
use hyper::Request;
use hyper::body::Incoming;
use tokio::sync::watch;
use tower::Service;

use super::Response;
use super::api::{COMPATIBLE, Call, Dispatch, ParsedQueries};
use super::auth::Auth;
use super::layers::{ConnectionMeters, Layers, Observation, Observed, Stack};
use super::route::Route;
use super::transport::{Handler, ListenerSettings};
use crate::admission::Shares;
use crate::config::Config;
use crate::live::Live;
use crate::registry::Registry;
use crate::telemetry::requests::RequestMeters;
use crate::write::Writer;

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Api {
    pub state: ArcSwap<ApiState>,
    pub writer: Arc<Writer>,
    pub(super) live: Arc<Live>,
    pub(super) streams: Shares,
    /// Replies ask clients to close their connections, and streams end.
    pub(super) is_draining: AtomicBool,
    /// Tells streams that the state has been replaced, or that the drain has begun.
    pub(super) news: watch::Sender<()>,
    /// For the paths that are no resource's.
    other_meters: Arc<RequestMeters>,
}

/// All that a reload replaces. A request sees one of these from its start to its end.
pub struct ApiState {
    pub config: Arc<Config>,
    pub registry: Registry,
    pub auth: Arc<Auth>,
    pub layers: Arc<Layers>,
    pub(super) queries: ParsedQueries,
    pub(super) most_streams: usize,
    max_lag_millis: u64,
}

impl ApiState {
    /// `started` is the configuration at the start, which holds for the settings that need a restart.
    pub fn new(
        config: &Arc<Config>,
        started: &Config,
        transport: &ListenerSettings,
        registry: Registry,
        auth: Arc<Auth>,
        layers: Arc<Layers>,
    ) -> Self {
        // Each stream may take a connection, and ordinary reads need some too.
        let most_streams = config.server.max_streams.min(transport.most_connections * 3 / 4);
        let queries = ParsedQueries::new(started.cache.local_size, &config.server.base_path);
        let max_lag_millis = started.feed.max_lag.as_millis() as u64;
        Self { config: config.clone(), registry, auth, layers, queries, most_streams, max_lag_millis }
    }
}

/// Serves the requests of one connection.
struct ConnectionService {
    api: Arc<Api>,
    peer: IpAddr,
    /// What `stack` was built from.
    layers: Arc<Layers>,
    stack: Stack<Dispatch>,
    /// Those of its last request.
    meters: ConnectionMeters,
}

impl Api {
    pub fn new(state: ApiState, writer: Arc<Writer>, live: Arc<Live>) -> Self {
        Self {
            streams: Shares::new(state.most_streams),
            state: ArcSwap::from_pointee(state),
            writer,
            live,
            news: watch::Sender::default(),
            is_draining: AtomicBool::new(false),
            other_meters: Arc::new(RequestMeters::new("_other")),
        }
    }

    pub fn replace(&self, state: ApiState) {
        self.streams.set_capacity(state.most_streams);
        self.state.store(Arc::new(state));
        self.news.send_replace(());
    }

    pub fn begin_draining(&self) {
        self.is_draining.store(true, Relaxed);
        self.news.send_replace(());
    }

    pub fn service(self: &Arc<Self>, peer: SocketAddr) -> impl Handler + use<> {
        let (peer, layers) = (peer.ip().to_canonical(), self.state.load().layers.clone());
        let meters = ConnectionMeters::new(&self.other_meters);
        ConnectionService { api: self.clone(), peer, stack: layers.around(Dispatch, peer), layers, meters }
    }

    /// Keeps what is known of each client small. Never returns.
    pub async fn keep_tidy(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TIDY_INTERVAL).await;
            self.state.load().layers.limiter.tidy();
        }
    }
}

impl Service<Request<Incoming>> for ConnectionService {
    type Response = Response;
    type Error = Infallible;
    type Future = Observed<<Stack<Dispatch> as Service<Request<Call<'static>>>>::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        let (api, state) = (&self.api, self.api.state.load());
        if !Arc::ptr_eq(&self.layers, &state.layers) {
            self.layers = state.layers.clone();
            self.stack = self.layers.around(Dispatch, self.peer);
        }
        let route = Route::under(
            &state.config.server.base_path,
            &state.registry,
            request.method(),
            request.uri().path(),
        );
        let meters = route.resource().map_or(&api.other_meters, |resource| &resource.meters);
        let mut observation =
            Observation::begin(&state.config, self.peer, &request, self.meters.switch_to(meters));
        observation.closes_connection = api.is_draining.load(Relaxed);
        observation.max_lag = request.headers().contains_key(COMPATIBLE).then(|| state.max_lag_millis.into());
        let call = request.map(|body| Call { route, state: &state, api, client: None, body });
        observation.of(self.stack.call(call))
    }
}
