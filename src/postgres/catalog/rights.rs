//! Finds the rights that Levee's role lacks, and the row security that applies to it.

use serde::Deserialize;
use sqlx::PgConnection;
use sqlx::types::Json;

use super::facts;
use crate::config::{Method, ResourceConfig};
use crate::postgres::{Column, Error, Fault, Relation};
use crate::query::Link;

/// A row of `sql/readers.sql`: a table, and the role that it is read as. Names are quoted for SQL.
#[derive(Deserialize)]
struct TableReader {
    table: String,
    role: String,
    is_own_role: bool,
    is_bound_by_policies: bool,
    denied_columns: Option<String>,
}

/// The statements that grant what the role lacks on `root`.
pub async fn missing_grants(
    conn: &mut PgConnection,
    resource: &ResourceConfig,
    root: &Relation,
    columns: &[Column],
    links: &[Link],
) -> Result<Vec<String>, Error> {
    let allows = |methods: &[Method]| methods.iter().any(|method| resource.allows(*method));
    let when = |needed: bool, names: &[String]| if needed { names.to_vec() } else { Vec::new() };
    let key = &resource.key[..];
    let in_filter =
        |name: &&String| resource.condition.as_ref().is_some_and(|condition| condition.contains(*name));
    let filtered: Vec<_> = columns.iter().map(|column| &column.name).filter(in_filter).cloned().collect();
    let joined: Vec<_> = links.iter().flat_map(|link| link.columns.clone()).collect();
    let by_users = |method| when(resource.allows_users(method), &resource.settable_by_users(method));
    let (patched, posted) = (by_users(Method::Patch), by_users(Method::Post));
    // A user's write reads each foreign key that it sets a part of.
    let mut references = Vec::new();
    if !resource.user_writable.is_empty() {
        references = facts::references(conn, root.oid).await?;
    }
    references.retain(|key| key.columns.iter().any(|name| resource.user_writable.contains(name)));
    let referring: Vec<_> = references.into_iter().flat_map(|key| key.columns).collect();
    let deletes = allows(&[Method::Delete]) || resource.allows_users(Method::Delete);
    // Locking a row, to judge `If-Match` or its owner, takes the right to update some column of it.
    let only_locks = deletes && !allows(&[Method::Put, Method::Patch]) && patched.is_empty();
    let updated =
        [when(allows(&[Method::Put, Method::Patch]), &resource.writable), when(only_locks, key), patched];
    let inserted = [
        when(allows(&[Method::Post, Method::Put]), &resource.writable),
        when(allows(&[Method::Put]), key),
        posted,
    ];
    let served = [key, &resource.columns, resource.owner.as_slice(), &resource.filter].concat();
    let grants: Vec<Json<String>> = sqlx::query_scalar(include_str!("sql/grants.sql"))
        .bind(root.oid)
        .bind([served, filtered, joined, referring].concat())
        .bind(inserted.concat())
        .bind([updated.concat(), resource.counters.clone()].concat())
        .bind(deletes)
        .fetch_all(conn)
        .await?;
    Ok(grants.into_iter().map(|grant| grant.0).collect())
}

/// The row security, and the missing rights under a view, that would keep Levee from reading `root`. It asks only
/// the catalog, so it needs no right itself.
pub async fn obstacles(conn: &mut PgConnection, root: &Relation) -> Result<Vec<Fault>, Error> {
    let readers: Vec<TableReader> = facts::fetch(conn, include_str!("sql/readers.sql"), root.oid).await?;
    let mut faults = Vec::new();
    for TableReader { table, role, is_own_role, is_bound_by_policies, denied_columns } in readers {
        if let Some(columns) = denied_columns.filter(|_| is_own_role) {
            faults.push(Fault::Lacks(format!("GRANT SELECT ({columns}) ON {table} TO {role};")));
        }
        if is_bound_by_policies {
            let reader = if is_own_role { "Levee's role" } else { "the view's owner" };
            let fault = Fault::RowSecurity { table, reader, role };
            if !faults.contains(&fault) {
                faults.push(fault);
            }
        }
    }
    Ok(faults)
}

/// The same for a `table` that a function reads with the rights of Levee's role. Which of its columns the function
/// names is not known, so any one of them will do.
pub async fn obstacles_in_function(conn: &mut PgConnection, table: &Relation) -> Result<Vec<Fault>, Error> {
    let grants: Vec<String> = facts::fetch(conn, include_str!("sql/table_grants.sql"), table.oid).await?;
    Ok(grants.into_iter().map(Fault::Lacks).chain(obstacles(conn, table).await?).collect())
}
