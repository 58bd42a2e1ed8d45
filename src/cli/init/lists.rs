//! Proposes `filter` and `sort` from indexes, and `embed` from foreign keys. Only served columns are used.

use std::collections::BTreeSet;

use super::draft::Draft;
use crate::config::ResourceConfig;
use crate::model::KeyKind;
use crate::postgres::Column;

/// Beside those that can be keys, the types that a filter can compare and a sort can order.
const ORDERED_TYPES: &[&str] = &["numeric", "float4", "float8", "time", "timestamp", "timestamptz"];

/// A resource that may be embedded.
pub struct EmbedCandidate<'a> {
    pub name: &'a str,
    table: i64,
    /// Its key and the columns that it serves.
    columns: Vec<&'a String>,
    /// `None` if it is in the configuration already.
    draft: Option<&'a Draft<'a>>,
}

impl<'a> EmbedCandidate<'a> {
    pub fn drafted(draft: &'a Draft<'a>, name: &'a str) -> Self {
        let columns = draft.served.iter().chain(&draft.key.columns).map(|column| &column.name).collect();
        Self { name, table: draft.table.oid, columns, draft: Some(draft) }
    }

    pub fn existing(resource: &'a ResourceConfig, table: i64) -> Self {
        let columns = resource.columns.iter().chain(resource.key.iter()).collect();
        Self { name: &resource.name, table, columns, draft: None }
    }
}

/// The columns that an index finds rows by.
pub fn filter<'a>(draft: &'a Draft) -> Vec<&'a Column> {
    let is_searchable = |column: &Column| {
        let has_operators = column.is_array || ["jsonb", "tsvector"].contains(&column.base.as_str());
        has_operators && draft.outline.searchable.contains(&column.name)
    };
    let is_comparable = |column: &Column| is_ordered(column) || column.base == "bool" && !column.is_array;
    let fits =
        |column: &&Column| is_searchable(column) || is_comparable(column) && is_indexed(draft, column, 1);
    draft.served.iter().filter(fits).collect()
}

/// The columns that an index has in order, by themselves or after one filter. References have no useful order.
pub fn sort<'a>(draft: &'a Draft) -> Vec<&'a Column> {
    let is_reference = |column: &Column| {
        column.key_kind() == Some(KeyKind::Uuid)
            || draft.outline.foreign_keys.iter().any(|key| key.columns.contains(&column.name))
    };
    let fits = |column: &&Column| is_ordered(column) && !is_reference(column) && is_indexed(draft, column, 2);
    draft.served.iter().filter(fits).collect()
}

fn is_ordered(column: &Column) -> bool {
    column.key_kind().is_some() || !column.is_array && ORDERED_TYPES.contains(&column.base.as_str())
}

/// Whether it is among the first `places` columns of an index that covers the served rows.
fn is_indexed(draft: &Draft, column: &Column, places: usize) -> bool {
    let mut covering = draft
        .indexes
        .iter()
        .filter(|index| index.predicate.is_none() || index.predicate == draft.key.condition);
    covering.any(|index| {
        let mut served = index.columns.iter().take(places).take_while(|name| draft.serves(name));
        served.any(|name| *name == column.name)
    })
}

/// Those of `all` that a foreign key joins to `own`, in either direction.
pub fn embed<'a>(own: &EmbedCandidate, all: &[EmbedCandidate<'a>]) -> BTreeSet<&'a str> {
    let is_joined = |other: &&EmbedCandidate| refers(own, other) || refers(other, own);
    all.iter().filter(is_joined).map(|other| other.name).collect()
}

/// An embedded row would give away the columns that join it, so they must all be shown anyway.
fn refers(from: &EmbedCandidate, to: &EmbedCandidate) -> bool {
    let keys = from.draft.iter().flat_map(|draft| &draft.outline.foreign_keys);
    let mut keys = keys.filter(|key| key.table == to.table).peekable();
    let shows = |resource: &EmbedCandidate, names: &[String]| {
        names.iter().all(|name| resource.columns.contains(&name))
    };
    keys.peek().is_some() && keys.all(|key| shows(from, &key.columns) && shows(to, &key.referenced))
}
