//! `GET /products?ids=3,1,9`: several rows through the same loader, rule and authorisation as one.

use axum::body::Body;
use axum::http::header::ETAG;
use axum::http::{HeaderMap, HeaderValue, StatusCode};

use super::reply::{Envelope, Visible, array, held_by_client, response};
use super::resolve::ReadPlan;
use crate::admission::BUDGET;
use crate::cache::{Lookup, Outcome};
use crate::http::Response;
use crate::http::problem::Problem;
use crate::model::{ETag, Scope};
use crate::registry::Resource;

/// It stops at the first key that has no answer, which lets go of the rows that it has.
pub async fn respond(
    resource: &Resource,
    plan: &ReadPlan,
    lookups: Vec<Lookup>,
    request: HeaderMap,
) -> Result<Response, Problem> {
    let (mut items, mut worst) = (Vec::with_capacity(lookups.len()), None::<Outcome>);
    let (mut loaded_bytes, mut uncached_bytes) = (0, 0);
    for lookup in lookups {
        let outcome = resource.cache.finish(lookup).await;
        let was_local = matches!(outcome, Outcome::Local(_));
        if worst.as_ref().is_none_or(|worst| outcome.source() > worst.source()) {
            worst = Some(outcome.clone());
        }
        // Only what the reader may see counts, or the limits would tell the size of another's row.
        let item = Visible::of(resource, outcome, &plan.scope)?;
        let size = item.json(resource).len();
        loaded_bytes += if was_local { 0 } else { size };
        uncached_bytes += if resource.config.cache.fits(size) { 0 } else { size };
        if uncached_bytes > BUDGET.size() {
            let detail = "these rows together are larger than server.buffer_size: ask for fewer at a time";
            return Err(Problem::bad_request("too_many_ids", detail));
        }
        items.push(item);
    }
    let mut envelope = Envelope::new(resource, plan, &worst.unwrap_or(Outcome::Bloom));
    if plan.scope != Scope::All {
        envelope.hide_tier();
    }

    // A hash of the items' tags depends on the body alone too, and spares hashing all of it.
    let etag = ETag::of_all(items.iter().map(|item| match item {
        Visible::Row(entry) => entry.etag,
        _ => ETag::of(item.json(resource)),
    }));
    let is_known = envelope.can_confirm(etag, &request);
    let status = if is_known { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
    let mut headers = envelope.headers(status, request);
    if let Ok(etag) = HeaderValue::from_bytes(&etag.quoted()) {
        headers.insert(ETAG, etag);
    }
    let body = if is_known {
        Body::empty()
    } else {
        array(resource, items, held_by_client(plan.client, loaded_bytes)?, &mut headers)
    };
    Ok(response(status, headers, body))
}
