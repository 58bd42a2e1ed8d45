//! The admin listener until the gateway has started: it is alive, it is not ready, and it says why.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use parking_lot::Mutex;
use tower::ServiceExt;

use super::{Admin, LIVE, PROMETHEUS_TEXT};
use crate::http::Response;
use crate::http::problem::Problem;
use crate::telemetry::metrics::Exporter;

pub struct Starting {
    exporter: Exporter,
    /// Why the last try to reach Postgres failed.
    outage: Mutex<Option<String>>,
    started: OnceLock<Router>,
}

impl Starting {
    pub fn new(exporter: &Exporter) -> Arc<Self> {
        Arc::new(Self { exporter: exporter.clone(), outage: Mutex::default(), started: OnceLock::new() })
    }

    /// Says whether the `cause` is news.
    pub fn note_outage(&self, cause: &str) -> bool {
        self.outage.lock().replace(cause.into()).as_deref() != Some(cause)
    }

    /// From now on `admin` answers, also on the connections that are open.
    pub fn hand_over(&self, admin: &Arc<Admin>) {
        self.started.get_or_init(|| admin.router());
    }

    pub fn router(self: &Arc<Self>) -> Router {
        Router::new().fallback(answer).with_state(self.clone())
    }
}

async fn answer(State(starting): State<Arc<Starting>>, request: Request) -> Response {
    if let Some(started) = starting.started.get() {
        return started.clone().oneshot(request).await.into_response();
    }
    match request.uri().path() {
        "/livez" => LIVE.into_response(),
        "/metrics" => {
            ([(CONTENT_TYPE, PROMETHEUS_TEXT)], starting.exporter.render(|_| false)).into_response()
        }
        _ => {
            let detail = match &*starting.outage.lock() {
                Some(cause) => format!("this instance is waiting for Postgres: {cause}"),
                None => "this instance is starting".into(),
            };
            Problem::unavailable("not_ready", detail).into_response()
        }
    }
}
