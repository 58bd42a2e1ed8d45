//! The SQL side of the indexes that `levee check` proposes.

use crate::postgres::{Relation, RelationKind, Shape, TableIndex, quote};

/// Whether `index` has every row that is served. A partial one must have the resource's own `where`.
pub fn has_served_rows(index: &TableIndex, shape: &Shape) -> bool {
    index.predicate.is_none() || index.predicate.as_deref() == shape.target.filter()
}

/// The statement that indexes these columns. `None` where no one statement can, as on a view.
pub fn create_index_sql(root: &Relation, shape: &Shape, columns: &[&str], is_gin: bool) -> Option<String> {
    let is_virtual = |name: &&str| shape.column(name).is_some_and(|column| column.is_virtual);
    let concurrently = match root.kind {
        _ if root.has_heirs || columns.iter().any(is_virtual) => return None,
        RelationKind::View | RelationKind::Foreign | RelationKind::Function => return None,
        RelationKind::Partitioned => "",
        RelationKind::Table | RelationKind::Materialized => " CONCURRENTLY",
    };
    let method = if is_gin { " USING gin" } else { "" };
    let names = quote::list(columns.iter().map(|name| quote::ident(name)));
    Some(format!("CREATE INDEX{concurrently} ON {}{method} ({names});", root.sql()))
}
