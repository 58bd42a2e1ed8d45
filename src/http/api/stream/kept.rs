//! The headers that a watch keeps, in order to be resolved again for as long as it lasts.

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::Policies;
use crate::http::identity::API_KEY;

/// They are copies, as the request's own would keep a far larger buffer alive.
pub fn kept_headers(policies: Option<&Policies>, request: &HeaderMap) -> HeaderMap {
    let declared = policies.iter().flat_map(|policies| &policies.headers).map(String::as_str);
    let names = [AUTHORIZATION.as_str(), "levee-compatible"].into_iter().chain(policies.map(|_| API_KEY));
    let mut kept = HeaderMap::new();
    for name in names.chain(declared).filter_map(|name| HeaderName::try_from(name).ok()) {
        kept.remove(&name);
        for value in request.get_all(&name).iter().flat_map(|value| HeaderValue::from_bytes(value.as_bytes()))
        {
            kept.append(&name, value);
        }
    }
    kept
}
