//! `/openapi.json`, and `/docs`, which shows it with a Swagger UI that is built into the binary.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Json, Router};

use super::problem::Problem;
use super::{App, Response, openapi};

/// Relative links, so that it also works under a proxy's prefix.
const PAGE: &str = r##"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Levee API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="api"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({ url: "openapi.json", dom_id: "#api", validatorUrl: null });</script>
</html>
"##;

pub fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/openapi.json", get(async |State(app): State<Arc<App>>| Json(openapi::document(&app))))
        .route("/docs", get(async || Html(PAGE)))
        .route("/docs/{file}", get(asset))
}

async fn asset(Path(name): Path<String>) -> Result<Response, Problem> {
    let is_used = PAGE.contains(&format!("\"docs/{name}\""));
    let file = is_used.then(|| utoipa_swagger_ui::serve(&name, Arc::default()).ok()).flatten().flatten();
    let file = file.ok_or_else(Problem::no_route)?;
    let headers = [(CONTENT_TYPE, file.content_type.as_str()), (CACHE_CONTROL, "max-age=3600")];
    Ok((headers, file.bytes).into_response())
}
