//! What the parameters and the headers of a write ask for, beside its change.
//!
//! Whatever would change its effect or its answer and is not offered is refused by name, before anything is
//! written. Whatever would change nothing is ignored.

use axum::http::HeaderMap;
use axum::http::header::{CONTENT_ENCODING, IF_MATCH, IF_UNMODIFIED_SINCE};
use axum::http::request::Parts;

use crate::config::{Method, WritePolicy};
use crate::http::api::media::{self, Media};
use crate::http::api::preference::{Preference, preferences};
use crate::http::api::request::{ACCEPT_PROFILE, CONTENT_PROFILE, check_profile, items};
use crate::http::problem::Problem;
use crate::http::route::Write;
use crate::postgres::Shape;
use crate::query::parameters;
use crate::registry::Resource;

/// What the client wants in the body of the reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Returning {
    Row,
    Nothing,
}

pub fn check(resource: &Resource, shape: &Shape, write: &Write, head: &Parts) -> Result<Returning, Problem> {
    let headers = &head.headers;
    check_parameters(shape, head.uri.query().unwrap_or_default())?;
    check_profile(resource, headers, CONTENT_PROFILE, "Content-Profile")?;
    check_profile(resource, headers, ACCEPT_PROFILE, "Accept-Profile")?;
    if headers.contains_key(IF_UNMODIFIED_SINCE) && !headers.contains_key(IF_MATCH) {
        return Err(Problem::bad_header(
            "If-Unmodified-Since is not offered: send the row's ETag in If-Match",
        ));
    }
    if items(headers, CONTENT_ENCODING).any(|coding| !coding.eq_ignore_ascii_case("identity")) {
        return Err(Problem::bad_header("Content-Encoding is not offered: send the body uncompressed"));
    }

    let is_delete = matches!(write, Write::Change(Method::Delete, _));
    let is_put = matches!(write, Write::Change(Method::Put, _));
    let is_queued = resource.config.write == WritePolicy::Behind && !matches!(write, Write::Count { .. });
    let mut returning = if is_delete { Returning::Nothing } else { Returning::Row };
    for preference in check_preferences(headers)? {
        match preference {
            Preference::ReturnNothing => returning = Returning::Nothing,
            Preference::ReturnRow if is_delete || is_queued => {
                let detail = "Prefer: return=representation is not offered on a DELETE or a queued write: \
                              read the row in a request of its own";
                return Err(Problem::bad_header(detail));
            }
            Preference::Resolution(kind)
                if *write == Write::Create || is_put && kind == "ignore-duplicates" =>
            {
                return Err(Problem::bad_header(format!(
                    "Prefer: resolution={kind} is not offered: PUT the row to its id, with If-None-Match: * to \
                     keep a row that is there"
                )));
            }
            _ => {}
        }
    }
    if returning == Returning::Row && matches!(media::accepted(headers)?, Media::Array | Media::Stream) {
        return Err(Problem::bad_header("Accept: a write answers with one object. Accept application/json"));
    }
    Ok(returning)
}

/// Refuses the preferences that no write honours, and gives the others.
pub fn check_preferences(headers: &HeaderMap) -> Result<Vec<Preference<'_>>, Problem> {
    let all = preferences(headers)?;
    for preference in &all {
        return Err(Problem::bad_header(match preference {
            Preference::Rollback => "Prefer: tx=rollback is not offered: every write is committed",
            Preference::Timezone(_) => "Prefer: timezone is not offered: give each time its offset",
            Preference::ExactCount | Preference::OtherCount(_) => {
                "Prefer: count is not offered on a write, which changes one row or fails"
            }
            Preference::AffectNoRow if all.contains(&Preference::Strict) => {
                "Prefer: max-affected=0 cannot be met, as a write changes one row"
            }
            _ => continue,
        }));
    }
    Ok(all)
}

fn check_parameters(shape: &Shape, query: &str) -> Result<(), Problem> {
    for parameter in parameters(query) {
        let name = parameter.decoded_name();
        let advice = match &*name {
            "select" if parameter.selects_all() => continue,
            "select" => {
                "a write answers with all the served columns: leave this out, or read the row afterwards"
            }
            "by" => "the amount of a counter goes in the body, as {\"by\": 1}",
            "columns" | "on_conflict" | "ids" | "order" | "limit" | "offset" => {
                "a write takes no such parameter: it changes the one row that its path and its body name"
            }
            column
                if parameter.is_filter()
                    || shape.target.serves(column)
                    || shape.target.is_writable(column) =>
            {
                "a write takes no filter: read the row, and send its ETag in If-Match"
            }
            _ => continue,
        };
        return Err(Problem::bad_request("invalid_query", format!("{name:.64}: {advice}")));
    }
    Ok(())
}
