//! `Levee-Compatible: postgrest`. With it, a 2xx is what PostgREST would have said, apart from an order that the request
//! left open. Whatever might differ is refused, and the client then asks PostgREST.

use axum::http::{HeaderMap, HeaderName, HeaderValue};

use super::asked::Asked;
use super::request::{ACCEPT_PROFILE, CONTENT_PROFILE};
use crate::config::ResourceConfig;
use crate::http::problem::Problem;
use crate::query::{Document, Table};

pub const COMPATIBLE: HeaderName = HeaderName::from_static("levee-compatible");
/// The bound in milliseconds. Such a client reads strictly for that long after a write that went elsewhere.
pub const MAX_LAG: HeaderName = HeaderName::from_static("levee-max-lag");

pub fn is_asked_for(headers: &HeaderMap) -> Result<bool, Problem> {
    match headers.get(COMPATIBLE).map(HeaderValue::as_bytes) {
        None => Ok(false),
        Some(value) if value.eq_ignore_ascii_case(b"postgrest") => Ok(true),
        Some(_) => Err(Problem::bad_header("Levee-Compatible must be postgrest")),
    }
}

/// `table` is that of the resource in the path, and `has_role` says that Postgres's policies apply to its reader.
pub fn check_request(
    table: &Table,
    asked: Asked,
    has_role: bool,
    headers: &HeaderMap,
) -> Result<(), Problem> {
    check_table(table)?;
    let has_profile = [ACCEPT_PROFILE, CONTENT_PROFILE].iter().any(|name| headers.contains_key(name));
    Err(Problem::incompatible(match asked {
        Asked::Row(_) | Asked::Batch => "PostgREST has no ids in its paths, and no parameter ids",
        _ if !has_role => "PostgREST does not know Levee's service tokens",
        _ if !has_profile && table.schema != default_schema(&table.resource) => {
            "this resource is not in the first schema of policies.search_path, so name its schema in Accept-Profile"
        }
        Asked::List(_) => return Ok(()),
    }))
}

pub fn check_embedded(document: &Document) -> Result<(), Problem> {
    for table in &document.tables[1..] {
        check_table(table)?;
        if table.schema != document.tables[0].schema {
            return Err(Problem::incompatible(format!("{} is in another schema", table.resource.name)));
        }
    }
    Ok(())
}

fn check_table(table: &Table) -> Result<(), Problem> {
    let Some(reason) = &table.unlike_postgrest else { return Ok(()) };
    Err(Problem::incompatible(format!(
        "PostgREST might answer otherwise for {}, as {reason}",
        table.resource.name
    )))
}

fn default_schema(resource: &ResourceConfig) -> &str {
    resource
        .policies
        .as_ref()
        .and_then(|policies| policies.search_path.first())
        .map_or("public", String::as_str)
}
