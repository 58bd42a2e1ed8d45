//! `/openapi.json`, and `/docs`, which shows it with a Swagger UI that is built into the binary.

mod calls;
mod examples;
mod openapi;
mod reads;
mod resource;
mod schema;
mod writes;

use std::borrow::Cow;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, VARY};
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Redirect};
use bytes::Bytes;

use crate::admission::BUDGET;
use crate::http::access::Caller;
use crate::http::problem::Problem;
use crate::http::route::Docs;
use crate::http::{ApiState, Response};

/// Relative links, so that it also works under a proxy's prefix. The document depends on who asks, so
/// the page fetches it again whenever the Authorize dialog sets or clears the token. A token counts only once
/// the gateway has accepted it.
const PAGE: &str = r##"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Levee API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<style>
#refusal { position: sticky; top: 0; z-index: 10000; margin: 0; }
#refusal:not(:empty) { padding: 1rem; background: #fdecec; color: #9c1c24; font: 1rem system-ui, sans-serif; }
#api .opblock-summary-method { color: #17222c; text-shadow: none; }
#api .btn.authorize { border-color: #0b6b49; color: #0b6b49; }
#api .btn.cancel, #api .parameter__name.required::after { color: #b3212b; }
#api .btn.execute { background: #1a66b0; }
#api .parameter__in { color: #566574; }
#api .info .title small { background: #566574; }
</style>
<p id="refusal" role="alert"></p>
<div id="api"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script>
const refusal = document.getElementById("refusal");
async function describeFor(token) {
  refusal.textContent = "";
  try {
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const reply = await fetch("openapi.json", { headers });
    const text = await reply.text();
    if (reply.ok) ui.specActions.updateSpec(text);
    else refusal.textContent = `The gateway said: ${JSON.parse(text).detail}.`;
    return reply.ok;
  } catch {
    refusal.textContent = "The gateway did not answer, or the token has a character that a header cannot hold.";
    return false;
  }
}
const authorize = (action) => (payload) => {
  describeFor(payload.bearer?.value).then((isAccepted) => isAccepted && action(payload));
};
const logout = (action) => (payload) => {
  describeFor("");
  return action(payload);
};
const plugin = { statePlugins: { auth: { wrapActions: { authorize, logout } } } };
const ui = SwaggerUIBundle({ url: "openapi.json", dom_id: "#api", validatorUrl: null, plugins: [() => plugin] });
</script>
</html>
"##;

pub async fn handle(state: Arc<ApiState>, page: Docs, head: Parts) -> Result<Response, Problem> {
    match page {
        Docs::OpenApi => document(&state, &head).await,
        Docs::Page => Ok(Html(PAGE).into_response()),
        // The page's links are relative to `/docs`.
        Docs::Asset(name) if name.is_empty() => Ok(Redirect::permanent("../docs").into_response()),
        Docs::Asset(name) => asset(&name),
    }
}

async fn document(state: &ApiState, head: &Parts) -> Result<Response, Problem> {
    let caller = Caller(state.auth.identify_if_any(&head.headers).await?);
    let mut document = openapi::document(&state.registry, &caller);
    if !state.config.server.base_path.is_empty() {
        document["servers"] = serde_json::json!([{ "url": state.config.server.base_path }]);
    }
    let json = document.to_string().into_bytes();
    let share = BUDGET.try_reserve(json.capacity()).ok_or_else(Problem::out_of_memory)?;
    let headers =
        [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "private, no-store"), (VARY, "Authorization")];
    Ok((headers, Body::from(share.with(json))).into_response())
}

fn asset(name: &str) -> Result<Response, Problem> {
    let is_used = PAGE.contains(&format!("\"docs/{name}\""));
    let Some(Ok(Some(file))) = is_used.then(|| utoipa_swagger_ui::serve(name, Arc::default())) else {
        return Err(Problem::no_route());
    };
    let body = match file.bytes {
        Cow::Borrowed(built_in) => Bytes::from_static(built_in),
        Cow::Owned(copy) => {
            BUDGET.try_reserve(copy.capacity()).ok_or_else(Problem::out_of_memory)?.with(copy)
        }
    };
    Ok(([(CONTENT_TYPE, file.content_type.as_str()), (CACHE_CONTROL, "max-age=3600")], body).into_response())
}
