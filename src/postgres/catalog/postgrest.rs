//! Whether Levee's replies for a resource are those that PostgREST would give, as `Levee-Compatible` asks.

use super::inspect::Inspection;
use crate::postgres::{Column, Error, Relation};
use crate::query::Link;

/// Why they might differ, if they might. `parameters` are those of a function.
pub async fn difference(
    inspection: &mut Inspection<'_>,
    root: &Relation,
    columns: &[Column],
    parameters: &[Column],
    links: &[Link],
) -> Result<Option<String>, Error> {
    let resource = inspection.resource;
    let (Some(policies), Some(login)) = (&resource.policies, inspection.login) else {
        return Ok(Some("it does not have read = \"policy\"".into()));
    };
    let is_served = |column: &Column| resource.columns.contains(&column.name);
    let may_lack_key = |column: &Column| column.is_nullable && resource.key.contains(&column.name);
    let reasons = [
        (resource.name != root.name, "it has another name in Postgres"),
        (!columns.iter().all(is_served), "it does not serve all columns"),
        (columns.iter().any(may_lack_key), "it leaves out the rows whose key is NULL"),
        (resource.condition.is_some() || resource.min_id.is_some(), "its settings hide some rows"),
        (!resource.as_string.is_empty(), "it has as_string"),
        (!login.is_in_utc, "the time zone of policies.url's login is not UTC"),
    ];
    if let Some((_, reason)) = reasons.into_iter().find(|(applies, _)| *applies) {
        return Ok(Some(reason.into()));
    }
    let types: Vec<_> = columns.iter().chain(parameters).map(|column| column.type_oid).collect();
    let of_links = links.iter().flat_map(|link| link.columns.iter().chain([&link.constraint]));
    let embedded: Vec<_> = resource.embed.iter().chain(of_links).collect();
    let roles: Vec<_> = policies.all_roles().chain([&login.role]).collect();
    let query = sqlx::query_scalar(include_str!("sql/unlike_postgrest.sql")).bind(root.oid).bind(types);
    let query = query.bind(embedded).bind(roles).bind(i64::from(resource.max_rows));
    Ok(query.fetch_optional(&mut *inspection.conn).await?)
}
