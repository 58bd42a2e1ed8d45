//! `/openapi.json`, and `/docs`, which shows it with a Swagger UI that is built into the binary.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, VARY};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Json, Router};

use super::problem::Problem;
use super::{App, Response, openapi};

/// Relative links, so that it also works under a proxy's prefix. The document depends on who asks, so
/// the page fetches it again whenever the Authorize dialog sets or clears the token.
const PAGE: &str = r##"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Levee API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<p id="refusal" role="alert"></p>
<div id="api"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script>
async function reload(system) {
  const token = system.authSelectors.authorized().getIn(["bearer", "value"]);
  const reply = await fetch("openapi.json", { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  const text = await reply.text();
  document.getElementById("refusal").textContent = reply.ok ? "" : JSON.parse(text).detail;
  if (reply.ok) system.specActions.updateSpec(text);
}
const thenReload = (action, system) => (payload) => {
  setTimeout(reload, 0, system);
  return action(payload);
};
const plugin = { statePlugins: { auth: { wrapActions: { authorize: thenReload, logout: thenReload } } } };
SwaggerUIBundle({ url: "openapi.json", dom_id: "#api", validatorUrl: null, plugins: [() => plugin] });
</script>
</html>
"##;

pub fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/openapi.json", get(document))
        .route("/docs", get(async || Html(PAGE)))
        .route("/docs/{file}", get(asset))
}

async fn document(State(app): State<Arc<App>>, headers: HeaderMap) -> Result<Response, Problem> {
    let document = openapi::document(&app, &app.auth.caller(&headers).await?);
    Ok(([(CACHE_CONTROL, "private, no-store"), (VARY, "Authorization")], Json(document)).into_response())
}

async fn asset(Path(name): Path<String>) -> Result<Response, Problem> {
    let is_used = PAGE.contains(&format!("\"docs/{name}\""));
    let file = is_used.then(|| utoipa_swagger_ui::serve(&name, Arc::default()).ok()).flatten().flatten();
    let file = file.ok_or_else(Problem::no_route)?;
    let headers = [(CONTENT_TYPE, file.content_type.as_str()), (CACHE_CONTROL, "max-age=3600")];
    Ok((headers, file.bytes).into_response())
}
