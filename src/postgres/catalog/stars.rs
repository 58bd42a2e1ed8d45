//! Puts a table's columns in the place of `"*"`, in `columns`, `filter` and `sort`.

use sqlx::PgConnection;

use super::{facts, lists};
use crate::config::{ResourceConfig, is_star};
use crate::model::KeyKind;
use crate::postgres::{Column, Error, Relation};

/// The settings of `resource` without any star. `unlisted` are the columns that it serves if it lists none.
pub async fn expand(
    conn: &mut PgConnection,
    resource: &ResourceConfig,
    root: &Relation,
    columns: &[Column],
    unlisted: Vec<String>,
) -> Result<ResourceConfig, Error> {
    let mut expanded = resource.clone();
    if is_star(&resource.columns) {
        expanded.columns = columns.iter().map(|column| column.name.clone()).collect();
    } else if resource.columns.is_empty() {
        expanded.columns = unlisted;
    }
    let served: Vec<_> = columns.iter().filter(|column| expanded.columns.contains(&column.name)).collect();
    if is_star(&resource.filter) {
        expanded.filter = served.iter().map(|column| column.name.clone()).collect();
    }
    if is_star(&resource.sort) {
        expanded.sort.clear();
        for column in &served {
            expanded.sort.extend(lists::has_order(conn, column).await?.then(|| column.name.clone()));
        }
    }
    if is_star(&resource.filter) || is_star(&resource.sort) {
        let leading = leading_columns(conn, root, columns).await?;
        let named =
            [&leading, &resource.key[..], &resource.filter, &resource.sort, resource.owner.as_slice()]
                .concat();
        let listed = expanded.listed_columns().into_iter().map(String::from);
        expanded.minor_columns = listed.filter(|name| !named.contains(name)).collect();
    }
    Ok(expanded)
}

/// Those that lead an index or a foreign key. A view has neither, so there they are the columns that could be ids.
async fn leading_columns(
    conn: &mut PgConnection,
    root: &Relation,
    columns: &[Column],
) -> Result<Vec<String>, Error> {
    if !root.is_table() {
        let is_id =
            |column: &&Column| matches!(column.key_kind(), Some(KeyKind::Integer { .. } | KeyKind::Uuid));
        return Ok(columns.iter().filter(is_id).map(|column| column.name.clone()).collect());
    }
    let indexes = facts::indexes(conn, root).await?.into_iter().map(|index| index.columns);
    let references = facts::references(conn, root.oid).await?.into_iter().map(|key| key.columns);
    Ok(indexes.chain(references).filter_map(|columns| columns.into_iter().next()).collect())
}
