//! What a read's headers ask for.

use axum::http::header::{ACCEPT_ENCODING, IF_NONE_MATCH};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::config::ResourceConfig;
use crate::http::problem::Problem;
use crate::model::{Consistency, ETag};

pub const CONSISTENCY: HeaderName = HeaderName::from_static("levee-consistency");

pub fn consistency(resource: &ResourceConfig, headers: &HeaderMap) -> Result<Consistency, Problem> {
    match headers.get(CONSISTENCY).map(HeaderValue::as_bytes) {
        None => Ok(resource.consistency),
        Some(value) if value.eq_ignore_ascii_case(b"strict") => Ok(Consistency::Strict),
        Some(value) if value.eq_ignore_ascii_case(b"bounded") => Ok(resource.consistency),
        Some(_) => Err(Problem::bad_request("invalid_header", "Levee-Consistency must be strict or bounded")),
    }
}

/// 304 if the client has this version, or else 200.
pub fn status_for(etag: ETag, request: &HeaderMap) -> StatusCode {
    let mut known = request.get_all(IF_NONE_MATCH).into_iter().filter_map(|value| value.to_str().ok());
    if known.any(|value| etag.is_listed_in(value)) { StatusCode::NOT_MODIFIED } else { StatusCode::OK }
}

pub fn accepts_gzip(request: &HeaderMap) -> bool {
    let values = request.get_all(ACCEPT_ENCODING).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|item| {
        let (coding, weight) = item.split_once(';').unwrap_or((item, ""));
        let is_refused = weight.trim().get(2..).is_some_and(|weight| weight.parse() == Ok(0.0));
        coding.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}
