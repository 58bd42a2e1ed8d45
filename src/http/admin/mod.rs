//! The admin listener: health, metrics, status, figures, their page, explanations and purges.

mod clients;
mod explain;
mod health;
mod page;
mod shapes;
mod starting;
mod status;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use metrics::gauge;
use parking_lot::Mutex;
use serde::Serialize;

pub use self::starting::Starting;
use super::Api;
use super::access::Requester;
use super::problem::Problem;
use crate::cache::{Cache, Failure};
use crate::config::{Config, config_hash};
use crate::feed::Feed;
use crate::postgres::{Postgres, Queries, Reads};
use crate::redis::Redis;
use crate::registry::CommonParts;
use crate::telemetry::figures::Figures;
use crate::telemetry::metrics::{CONFIG_HASH, Exporter, MAX_STREAMS, RELOAD_FAILED};

const LIVE: &str = "live\n";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// All that the admin listener reports on.
pub struct Admin {
    pub api: Arc<Api>,
    /// The configuration at the start, which still holds for the settings that need a restart.
    pub started: Arc<Config>,
    pub is_ready: AtomicBool,
    pub last_reload: Mutex<LastReload>,
    pub redis: Option<Arc<Redis>>,
    pub figures: Arc<Figures>,
    postgres: Arc<Reads>,
    queries: Arc<Queries>,
    feed: Arc<Feed>,
    cache: Arc<Cache>,
    exporter: Exporter,
}

#[derive(Clone, Default, Serialize)]
pub struct LastReload {
    /// Why it changed nothing.
    pub problem: Option<String>,
    pub awaiting_restart: Vec<String>,
}

impl Admin {
    pub fn new(
        started: &Arc<Config>,
        api: &Arc<Api>,
        shared: &CommonParts,
        postgres: &Postgres,
        redis: &Option<Arc<Redis>>,
        exporter: &Exporter,
    ) -> Self {
        Self {
            api: api.clone(),
            started: started.clone(),
            is_ready: AtomicBool::new(false),
            last_reload: Mutex::default(),
            redis: redis.clone(),
            figures: Arc::default(),
            postgres: postgres.reads.clone(),
            queries: postgres.queries.clone(),
            feed: shared.feed.clone(),
            cache: shared.cache.clone(),
            exporter: exporter.clone(),
        }
    }

    fn router(self: &Arc<Self>) -> Router {
        page::router()
            .route("/livez", get(async || LIVE))
            .route("/readyz", get(ready))
            .route("/freshz", get(fresh))
            .route("/metrics", get(metrics))
            .route("/status", get(async |State(admin): State<Arc<Self>>| Json(status::report(&admin).await)))
            .route("/figures", get(figures))
            .route("/explain/{*path}", get(explain::explain))
            .method_not_allowed_fallback(async || Problem::method_not_allowed(&["GET", "HEAD"]))
            .route("/purge/{*target}", post(purge).fallback(async || Problem::method_not_allowed(&["POST"])))
            .fallback(async || Problem::no_route())
            .with_state(self.clone())
    }
}

/// Ready also when degraded: an outage of a shared store must not take every instance out of service.
async fn ready(State(admin): State<Arc<Admin>>) -> Result<&'static str, Problem> {
    if admin.is_ready.load(Relaxed) {
        return Ok("ready\n");
    }
    Err(Problem::unavailable("not_ready", "this instance is starting or stopping"))
}

/// For a balancer that prefers the instances which can vouch. In an outage of Postgres none can.
async fn fresh(State(admin): State<Arc<Admin>>) -> Result<&'static str, Problem> {
    ready(State(admin.clone())).await?;
    // After an outage the polls may work again before the breaker lets loads through.
    match admin.feed.problem().or_else(|| admin.postgres.breaker.cause()) {
        Some(cause) => Err(Problem::unavailable("not_fresh", format!("this instance cannot vouch: {cause}"))),
        None => Ok("fresh\n"),
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let state = admin.api.state.load();
    gauge!(MAX_STREAMS).set(state.most_streams as f64);
    gauge!(CONFIG_HASH).set(config_hash(&state.config, &admin.started) as f64);
    gauge!(RELOAD_FAILED).set(u8::from(admin.last_reload.lock().problem.is_some()));
    ([(CONTENT_TYPE, PROMETHEUS_TEXT)], admin.exporter.render(|name| state.registry.get(name).is_some()))
}

async fn figures(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let state = admin.api.state.load();
    Json(admin.figures.report(state.registry.iter().map(|resource| resource.config.name.as_str())))
}

async fn purge(State(admin): State<Arc<Admin>>, uri: Uri, headers: HeaderMap) -> Result<StatusCode, Problem> {
    let state = admin.api.state.load_full();
    Requester::new(&state, &headers).settle(Requester::may_operate).await?;
    // Not axum's `Path`, which would decode an id twice.
    let mut target = uri.path().splitn(4, '/').skip(2);
    let resource = target.next().and_then(|name| state.registry.get(name)).ok_or_else(Problem::no_route)?;
    let shape = admin.feed.state().shape(resource.config.id).cloned().ok_or(Failure::Schema)?;
    let key = target.next().map(|id| shape.key.parse_escaped(id)).transpose()?;
    resource.writer.purge(key.as_ref()).await?;
    Ok(StatusCode::NO_CONTENT)
}
