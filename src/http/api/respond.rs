//! From the [`Outcome`] of a row or a query to its reply.

use std::fmt::Write;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE, ETAG, LINK};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use bytes::Bytes;
use compact_str::CompactString;

use super::media::OBJECT_JSON;
use super::reply::{Envelope, Visible, array, held_by_client, response};
use super::request::accepts_gzip;
use super::resolve::{ReadPlan, Subjects};
use crate::admission::{Ticket, keeping};
use crate::cache::{Entry, Framing, Outcome, Subject};
use crate::http::Response;
use crate::http::problem::{NO_SUCH_ROW, Problem};
use crate::model::{ETag, Page, Scope};
use crate::query::Form;
use crate::registry::Resource;

const GZIP_FROM: usize = 1024;

pub fn respond(
    resource: &Resource,
    plan: &ReadPlan,
    outcome: Outcome,
    request: HeaderMap,
) -> Result<Response, Problem> {
    let mut envelope = Envelope::new(resource, plan, &outcome);
    let entry = match Visible::of(resource, outcome, &plan.scope)? {
        Visible::Row(entry) => Some(entry),
        Visible::NoRow => None,
        Visible::Fallback => {
            return Ok(envelope.around(StatusCode::OK, resource.fallback.clone().into(), request));
        }
    };
    let query = match &plan.subjects {
        Subjects::Query(Subject::Query(query), parsed) => Some((query, parsed)),
        _ => None,
    };
    if plan.has_role
        || entry.is_none() && plan.scope != Scope::All
        || query.is_some_and(|(query, _)| query.hears_of_hidden_rows())
    {
        envelope.hide_tier();
    }

    let (page, offset, is_object) = match (plan.as_list, entry.as_ref().and_then(|entry| entry.page()), query)
    {
        (Some(options), _, _) => {
            let rows = u32::from(entry.is_some());
            (
                Page { rows, has_more: false, total: options.is_counted.then_some(rows.into()) },
                0,
                options.wants_object,
            )
        }
        (None, Some(page), Some((query, _))) => {
            (page, query.document.root().offset, query.document.form == Form::OnlyMatch)
        }
        _ if entry.is_some() => return send(resource, plan, envelope, entry, None, StatusCode::OK, request),
        _ => return Ok(envelope.around(StatusCode::NOT_FOUND, NO_SUCH_ROW.into(), request)),
    };
    let mut response = match refusal(page, offset, is_object) {
        Some(problem) => envelope.around(problem.status(), problem.to_json().to_string().into(), request),
        None => {
            let is_partial = page.total.is_some_and(|total| total > page.rows.into());
            let status = if is_partial { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
            let listed = plan.as_list.filter(|_| !is_object).map(|_| page);
            send(resource, plan, envelope, entry, listed, status, request)?
        }
    };
    let is_success = response.status().is_success();
    let headers = response.headers_mut();
    if is_object && is_success {
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static(OBJECT_JSON) });
    }
    if let Ok(range) = HeaderValue::from_str(&content_range(page, offset)) {
        headers.insert(CONTENT_RANGE, range);
    }
    if let Some(next) = query.and_then(|(_, parsed)| parsed.next.as_ref()).filter(|_| page.has_more) {
        headers.insert(LINK, next.clone());
    }
    Ok(response)
}

/// Sends the entry's own bytes with `status`, or a 304 if the client has them. A row that is `listed` as a page
/// stands in brackets, and may be absent.
fn send(
    resource: &Resource,
    plan: &ReadPlan,
    envelope: Envelope,
    entry: Option<Arc<Entry>>,
    listed: Option<Page>,
    status: StatusCode,
    request: HeaderMap,
) -> Result<Response, Problem> {
    let (subject, size) = (plan.only_subject()?, entry.as_ref().map_or(0, |entry| entry.size()));
    let etag = entry.as_ref().map_or_else(|| ETag::of(b""), |entry| entry.etag);
    let (etag, framing) =
        listed.map_or((etag, Framing::Bare), |page| (etag.with_page(page), Framing::InArray));
    let is_known = envelope.can_confirm(etag, &request);
    let mut is_gzip =
        size >= GZIP_FROM && subject.policy(&resource.config).fits(size) && accepts_gzip(&request);
    let ticket = held_by_client(plan.client, if envelope.was_loaded && !is_known { size } else { 0 })?;

    let status = if is_known { StatusCode::NOT_MODIFIED } else { status };
    let mut headers = envelope.headers(status, request);
    let gzip = entry
        .as_ref()
        .filter(|_| is_gzip && !is_known)
        .and_then(|it| resource.cache.gzip(subject, it, framing));
    is_gzip &= is_known || gzip.is_some();
    let quoted =
        if is_gzip { etag.quoted_for_gzip().try_into() } else { HeaderValue::from_bytes(&etag.quoted()) };
    if let Ok(quoted) = quoted {
        headers.insert(ETAG, quoted);
    }
    let with_ticket = |bytes: Bytes, ticket: Option<Ticket>| match ticket {
        Some(ticket) => Body::from(keeping(bytes, ticket)),
        None => Body::from(bytes),
    };
    let body = match (gzip, entry) {
        _ if is_known => Body::empty(),
        (Some(gzip), _) => {
            headers.insert(CONTENT_ENCODING, const { HeaderValue::from_static("gzip") });
            with_ticket(gzip.into_bytes(), ticket)
        }
        (None, Some(entry)) if framing == Framing::Bare => with_ticket(entry.into_bytes(), ticket),
        (None, row) => array(resource, row.into_iter().map(Visible::Row).collect(), ticket, &mut headers),
    };
    Ok(response(status, headers, body))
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
