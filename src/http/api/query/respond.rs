//! From the [`Outcome`] of a query to its reply.

use std::fmt::Write;

use axum::body::Body;
use axum::http::header::{CONTENT_RANGE, CONTENT_TYPE, LINK};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use compact_str::CompactString;

use super::parsed::Parsed;
use crate::cache::{Outcome, Subject};
use crate::http::Response;
use crate::http::api::media::OBJECT_JSON;
use crate::http::api::reply::{Provenance, Sender, response};
use crate::http::problem::Problem;
use crate::model::Page;
use crate::query::Form;
use crate::registry::Resource;

pub fn respond(
    resource: &Resource,
    parsed: &Parsed,
    subject: &Subject,
    outcome: Outcome,
    request: HeaderMap,
) -> Result<Response, Problem> {
    if let Outcome::Unavailable(failure) = outcome {
        return Err(failure.into());
    }
    let mut provenance = Provenance::of(&outcome);
    if matches!(subject, Subject::Query(query) if query.hears_of_hidden_rows()) {
        provenance = provenance.without_tier();
    }
    let sender = Sender {
        resource,
        cache_control: &parsed.cache_control,
        is_public: parsed.query.document.is_public(),
        provenance,
    };
    let Some(entry) = outcome.into_entry().filter(|entry| entry.body().is_some()) else {
        return Ok(sender.no_row(request));
    };
    let Some(page) = entry.page() else { return Ok(sender.entry(subject, entry, StatusCode::OK, request)) };

    let document = &parsed.query.document;
    let (offset, is_object) = (document.root().offset, document.form == Form::OnlyMatch);
    let mut response = match refusal(page, offset, is_object) {
        Some(problem) => {
            let headers = sender.headers(problem.status(), request);
            response(problem.status(), headers, Body::from(problem.to_json().to_string()))
        }
        None if page.total.is_some_and(|total| total > page.rows.into()) => {
            sender.entry(subject, entry, StatusCode::PARTIAL_CONTENT, request)
        }
        None => sender.entry(subject, entry, StatusCode::OK, request),
    };
    let is_success = response.status().is_success();
    let headers = response.headers_mut();
    if is_object && is_success {
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static(OBJECT_JSON) });
    }
    if let Ok(range) = HeaderValue::from_str(&content_range(page, offset)) {
        headers.insert(CONTENT_RANGE, range);
    }
    if let Some(next) = parsed.next.as_ref().filter(|_| page.has_more) {
        headers.insert(LINK, next.clone());
    }
    Ok(response)
}

fn refusal(page: Page, offset: u32, is_object: bool) -> Option<Problem> {
    if is_object && page.rows != 1 {
        let found = if page.rows == 0 { "0 rows" } else { "several rows" };
        let detail = format!("Accept asks for exactly one row, and the query has {found}");
        return Some(Problem::new(StatusCode::NOT_ACCEPTABLE, "not_one_row", detail));
    }
    let total = page.total.filter(|total| u64::from(offset) > *total)?;
    let detail = format!("offset is {offset}, and only {total} rows match");
    Some(Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, "offset_too_large", detail))
}

fn content_range(page: Page, offset: u32) -> CompactString {
    let mut range = CompactString::default();
    // Writing to memory cannot fail.
    let _ = match page.rows {
        0 => write!(range, "*/"),
        rows => write!(range, "{offset}-{}/", offset + rows - 1),
    };
    let _ = match page.total {
        Some(total) => write!(range, "{total}"),
        None => write!(range, "*"),
    };
    range
}
