//! The admin listener: health, metrics, status, its page, and purges.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};

use super::problem::Problem;
use super::{App, page, request, status};
use crate::cache::Failure;
use crate::telemetry::metrics::Exporter;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn router(app: Arc<App>, exporter: Exporter) -> Router {
    page::router()
        .route("/livez", get(async || "live\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(async move || ([(CONTENT_TYPE, PROMETHEUS_TEXT)], exporter.render())))
        .route("/status", get(async |State(app): State<Arc<App>>| Json(status::report(&app))))
        .method_not_allowed_fallback(async || Problem::method_not_allowed(&["GET", "HEAD"]))
        .route("/purge/{*target}", post(purge).fallback(async || Problem::method_not_allowed(&["POST"])))
        .fallback(async || Problem::no_route())
        .with_state(app)
}

/// Ready also when degraded: an outage of a shared store must not take every instance out of service.
async fn ready(State(app): State<Arc<App>>) -> Result<&'static str, Problem> {
    let is_ready = app.is_ready.load(Relaxed);
    is_ready
        .then_some("ready\n")
        .ok_or_else(|| Problem::unavailable("not_ready", "this instance is starting or stopping"))
}

async fn purge(State(app): State<Arc<App>>, uri: Uri, headers: HeaderMap) -> Result<StatusCode, Problem> {
    app.auth.writer(&headers).await?;
    let (resource, id) =
        uri.path().strip_prefix("/purge").and_then(|path| app.route(path)).ok_or_else(Problem::no_route)?;
    let kind = app.stores.feed.view().shape(resource.index).ok_or(Failure::Schema)?.key_kind;
    app.writer.purge(resource, id.map(|id| request::parse_id(kind, id)).transpose()?).await?;
    Ok(StatusCode::NO_CONTENT)
}
