//! What a read's headers ask for.

use axum::http::header::{ACCEPT_ENCODING, IF_NONE_MATCH};
use axum::http::{HeaderMap, HeaderName, HeaderValue};

use crate::http::problem::Problem;
use crate::model::{Consistency, ETag};
use crate::registry::Resource;

pub const ACCEPT_PROFILE: HeaderName = HeaderName::from_static("accept-profile");
pub const CONTENT_PROFILE: HeaderName = HeaderName::from_static("content-profile");
const CONSISTENCY: HeaderName = HeaderName::from_static("levee-consistency");

/// `configured` is what holds unless the request asks for more.
pub fn consistency(configured: Consistency, headers: &HeaderMap) -> Result<Consistency, Problem> {
    match headers.get(CONSISTENCY).map(HeaderValue::as_bytes) {
        None => Ok(configured),
        Some(value) if value.eq_ignore_ascii_case(b"strict") => Ok(Consistency::Strict),
        Some(value) if value.eq_ignore_ascii_case(b"bounded") => Ok(configured),
        Some(_) => Err(Problem::bad_header("Levee-Consistency must be strict or bounded")),
    }
}

pub fn asks_for_strict(headers: &HeaderMap) -> bool {
    matches!(consistency(Consistency::Bounded, headers), Ok(Consistency::Strict))
}

/// Refuses a `header` that names another schema than the resource's. It is `spelled` so in the refusal.
pub fn check_profile(
    resource: &Resource,
    headers: &HeaderMap,
    header: HeaderName,
    spelled: &str,
) -> Result<(), Problem> {
    for profile in headers.get_all(header) {
        if let Some(shape) = resource.feed.state().shape(resource.config.id)
            && profile != &shape.table.schema
        {
            let schema = &shape.table.schema;
            return Err(Problem::bad_header(format!(
                "{spelled}: this resource is in the schema {schema}, and no other"
            )));
        }
    }
    Ok(())
}

/// Whether the client has this version.
pub fn has_version(etag: ETag, request: &HeaderMap) -> bool {
    let mut known = request.get_all(IF_NONE_MATCH).into_iter().filter_map(|value| value.to_str().ok());
    known.any(|value| etag.is_listed_in(value))
}

/// The items of a header that is a list.
pub fn items(request: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let items =
        request.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    // A byte that is not UTF-8 hides only the rest of its own item.
    let items = items.filter_map(|item| Some(item.utf8_chunks().next()?.valid().trim()));
    items.filter(|item| !item.is_empty())
}

pub fn accepts_gzip(request: &HeaderMap) -> bool {
    items(request, ACCEPT_ENCODING).any(|item| {
        let (coding, weight) = item.split_once(';').unwrap_or((item, ""));
        let is_refused = weight.trim().get(2..).is_some_and(|weight| weight.parse() == Ok(0.0));
        coding.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}
