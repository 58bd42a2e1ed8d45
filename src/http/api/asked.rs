//! What the path and the headers of a query ask for. Those of PostgREST that Levee lacks are refused,
//! as a client would take the reply for something that it is not.

use axum::http::header::{ACCEPT, RANGE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::config::ResourceConfig;
use crate::http::api::batch;
use crate::http::api::request::items;
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::query::Document;

const PREFER: HeaderName = HeaderName::from_static("prefer");
pub const ACCEPT_PROFILE: HeaderName = HeaderName::from_static("accept-profile");
pub const OBJECT_JSON: &str = "application/vnd.pgrst.object+json";

pub struct Asked<'a> {
    pub uri: &'a Uri,
    pub target: Target<'a>,
    profile: Option<&'a HeaderValue>,
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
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
    pub fn of(resource: &ResourceConfig, read: &'a Read, head: &'a Parts) -> Result<Self, Problem> {
        let target = match read {
            Read::Row(id) => Target::Row(id),
            Read::Many if batch::has_ids(head.uri.query().unwrap_or_default()) => Target::Batch,
            Read::Many if resource.has_lists() => Target::List(list_options(resource, &head.headers)?),
            Read::Many => {
                let detail = "name the rows, as ?ids=1,2,3. This resource has no lists, as its configuration \
                              has neither filter nor sort";
                return Err(Problem::bad_request("ids_required", detail));
            }
        };
        Ok(Self { uri: &head.uri, target, profile: head.headers.get(ACCEPT_PROFILE) })
    }

    pub fn check_schema(&self, document: &Document) -> Result<(), Problem> {
        let schema = || &document.table(document.root()).schema;
        match self.profile {
            Some(profile) if profile != schema() => Err(refusal(format!(
                "Accept-Profile: this resource is in the schema {}, and no other",
                schema()
            ))),
            _ => Ok(()),
        }
    }
}

fn list_options(resource: &ResourceConfig, headers: &HeaderMap) -> Result<ListOptions, Problem> {
    if headers.get(RANGE).is_some_and(|range| !range.as_bytes().starts_with(b"bytes=")) {
        return Err(refusal("Range is not offered: use the parameters limit and offset".into()));
    }
    let mut options = ListOptions { wants_object: wants_object(headers)?, is_counted: false };
    for count in items(headers, PREFER).filter_map(|preference| preference.strip_prefix("count=")) {
        if count != "exact" {
            return Err(refusal(format!("Prefer: count={count:.20} is not offered, but count=exact may be")));
        }
        options.is_counted = resource.count;
    }
    Ok(options)
}

/// The first type that is offered counts.
fn wants_object(headers: &HeaderMap) -> Result<bool, Problem> {
    let mut unoffered = None;
    for item in items(headers, ACCEPT) {
        match item.split(';').next().unwrap_or_default().trim_end() {
            _ if item.contains("nulls=stripped") => unoffered = Some(item),
            OBJECT_JSON | "application/vnd.pgrst.object" => return Ok(true),
            "*/*" | "application/*" | "application/json" | "application/vnd.pgrst.array+json" => {
                return Ok(false);
            }
            "text/csv" | "application/geo+json" => unoffered = Some(item),
            other if other.starts_with("application/vnd.pgrst.") => unoffered = Some(item),
            _ => {}
        }
    }
    match unoffered {
        Some(item) => Err(refusal(format!(
            "Accept: {item:.80} is not offered. A list is application/json, or {OBJECT_JSON}"
        ))),
        None => Ok(false),
    }
}

fn refusal(detail: String) -> Problem {
    Problem::bad_request("invalid_header", detail)
}
