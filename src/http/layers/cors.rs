//! Lets pages from the configured origins call the API.

use std::time::Duration;

use axum::http::header::{CONTENT_RANGE, ETAG, LINK, LOCATION, RETRY_AFTER};
use axum::http::{HeaderValue, Method};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::observe::REQUEST_ID;
use crate::config;
use crate::http::api::{CACHE_STATUS, MAX_LAG, STALE};

/// `None` where no origin is allowed.
pub fn layer(server: &config::ServerSection) -> Option<CorsLayer> {
    let origins = server.cors_origins.as_slice();
    let allowed = match origins {
        [] => return None,
        _ if origins.iter().any(|origin| origin == "*") => AllowOrigin::any(),
        _ => AllowOrigin::list(origins.iter().filter_map(|origin| HeaderValue::from_str(origin).ok())),
    };
    let layer = CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        // `*` would cover neither `Authorization` nor a request with credentials.
        .allow_headers(AllowHeaders::mirror_request())
        .allow_credentials(server.cors_credentials)
        .expose_headers([
            ETAG,
            CACHE_STATUS,
            STALE,
            MAX_LAG,
            RETRY_AFTER,
            LOCATION,
            REQUEST_ID,
            CONTENT_RANGE,
            LINK,
        ])
        // Each reply that a cache may keep names `Origin` in its own `Vary`, which must be its only one.
        .vary([])
        .max_age(Duration::from_hours(2));
    Some(layer)
}
