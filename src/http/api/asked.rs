//! What the path and the headers of a read ask for.
//!
//! Whatever would change the answer and is not offered is refused by name, as a client would take the reply
//! for something that it is not. Whatever would change nothing is ignored.

use axum::http::HeaderMap;
use axum::http::header::{IF_MATCH, RANGE};
use axum::http::request::Parts;

use super::ids::has_ids;
use super::media::{self, Media, OBJECT_JSON};
use super::preference::{Preference, preferences};
use super::request::{ACCEPT_PROFILE, asks_for_strict, check_profile};
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::query::parameters;
use crate::registry::Resource;

#[derive(Clone, Copy)]
pub enum Asked<'a> {
    /// With its id, still percent-encoded.
    Row(&'a str),
    Batch,
    List(ListOptions),
}

/// What the headers of a list ask for.
#[derive(Clone, Copy)]
pub struct ListOptions {
    pub wants_object: bool,
    pub is_counted: bool,
}

impl<'a> Asked<'a> {
    pub fn of(resource: &Resource, read: &'a Read, head: &Parts) -> Result<Self, Problem> {
        let (headers, query) = (&head.headers, head.uri.query().unwrap_or_default());
        let (media, is_counted) = (media::accepted(headers)?, is_counted(headers)?);
        let asked = match read {
            Read::Row(id) => Asked::Row(id),
            Read::Many if has_ids(query) && !resource.config.key.is_empty() => Asked::Batch,
            Read::Many => Asked::List(ListOptions { wants_object: media == Media::Object, is_counted }),
        };
        check_profile(resource, headers, ACCEPT_PROFILE, "Accept-Profile")?;
        check_paging(asked, query)?;
        match unoffered(resource, asked, media, headers) {
            Some(detail) => Err(Problem::bad_header(detail)),
            None => Ok(asked),
        }
    }
}

/// Whether the preferences ask for a count. It refuses those that no read honours.
fn is_counted(headers: &HeaderMap) -> Result<bool, Problem> {
    let mut is_counted = false;
    for preference in preferences(headers)? {
        match preference {
            Preference::ExactCount => is_counted = true,
            Preference::OtherCount(kind) => {
                let detail = format!("Prefer: count={kind:.20} is not offered, but count=exact may be");
                return Err(Problem::bad_header(detail));
            }
            Preference::Timezone(zone)
                if !["UTC", "Etc/UTC"].iter().any(|utc| zone.eq_ignore_ascii_case(utc)) =>
            {
                let detail = format!("Prefer: timezone={zone:.40} is not offered: times are in UTC");
                return Err(Problem::bad_header(detail));
            }
            _ => {}
        }
    }
    Ok(is_counted)
}

/// Why the headers ask for something that this kind of read cannot give, if they do.
fn unoffered(resource: &Resource, asked: Asked, media: Media, headers: &HeaderMap) -> Option<String> {
    let asks_for_rows = || headers.get(RANGE).is_some_and(|range| !range.as_bytes().starts_with(b"bytes="));
    Some(match (asked, media) {
        _ if headers.contains_key(IF_MATCH) => "If-Match is for writes: a read takes If-None-Match".into(),
        (Asked::Batch | Asked::List(_), _) if asks_for_rows() => {
            "Range is not offered: ask for a list, with the parameters limit and offset".into()
        }
        (Asked::Row(_), Media::Array) => "Accept asks for an array, and a row is an object".into(),
        (Asked::Batch, Media::Object) => format!("Accept asks for {OBJECT_JSON}, and a batch is an array"),
        (_, Media::Stream) if asks_for_strict(headers) => {
            "Levee-Consistency: a stream is never strict, so leave the header out".into()
        }
        (Asked::List(ListOptions { is_counted: true, .. }), Media::Stream) => {
            "Prefer: count=exact is not offered on a stream: ask for the count in a read of its own".into()
        }
        (Asked::List(ListOptions { is_counted: true, .. }), _) if !resource.config.count => {
            format!("Prefer: count=exact needs count = true in the configuration of {}", resource.config.name)
        }
        _ => return None,
    })
}

/// Only a list is ordered and paged.
fn check_paging(asked: Asked, query: &str) -> Result<(), Problem> {
    if let Asked::List(_) = asked {
        return Ok(());
    }
    let is_batch = matches!(asked, Asked::Batch);
    for parameter in parameters(query) {
        let name = parameter.decoded_name();
        let changes_answer = match &*name {
            "order" => is_batch,
            "limit" => is_batch || parameter.value == "0",
            "offset" => parameter.value != "0",
            _ => false,
        };
        if changes_answer {
            let detail =
                format!("{name}: a row or a batch takes no such parameter: ask for a list, without an id");
            return Err(Problem::bad_request("invalid_query", detail));
        }
    }
    Ok(())
}
