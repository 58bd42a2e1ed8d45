//! Chooses the key of a table or view.

use crate::limits::MOST_KEY_COLUMNS;
use crate::model::KeyKind;
use crate::postgres::{Catalog, Column, Error, Relation, RelationKind, TableIndex};

pub struct ChosenKey {
    pub columns: Vec<Column>,
    /// The `where` under which it is unique.
    pub condition: Option<String>,
    /// No unique index vouches for it.
    pub is_guess: bool,
}

/// The best unique index, or else a column that looks like a key.
pub async fn choose(
    catalog: &Catalog,
    root: &Relation,
    columns: &[Column],
    indexes: &[TableIndex],
) -> Result<Option<ChosenKey>, Error> {
    let usable =
        |name: &String| columns.iter().find(|column| column.name == *name && column.key_kind().is_some());
    let unique = indexes.iter().filter(|index| index.is_unique && index.columns.len() <= MOST_KEY_COLUMNS);
    let keys = unique.filter_map(|index| {
        let columns = index.columns.iter().map(|name| usable(name).cloned()).collect::<Option<_>>()?;
        Some(ChosenKey { columns, condition: index.predicate.clone(), is_guess: false })
    });
    // One that every row has is better than a short one. Among equals, the primary key comes first.
    let best = keys.min_by_key(|key| {
        (key.condition.is_some(), key.columns.iter().any(|column| column.is_nullable), key.columns.len())
    });
    if best.is_some() {
        return Ok(best);
    }
    let is_id = |column: &&Column| {
        matches!(column.key_kind(), Some(KeyKind::Integer { .. } | KeyKind::Uuid | KeyKind::Text))
    };
    let is_named_id = |column: &&Column| column.name.eq_ignore_ascii_case("id");
    let mut guesses: Vec<_> = match root.kind {
        RelationKind::View | RelationKind::Foreign | RelationKind::Function => {
            columns.iter().filter(is_id).collect()
        }
        RelationKind::Partitioned => {
            let whole = indexes.iter().filter(|index| index.predicate.is_none());
            whole.filter_map(|index| usable(index.columns.first()?)).collect()
        }
        // The inspection will ask for an index on it.
        RelationKind::Table | RelationKind::Materialized => {
            columns.iter().filter(is_id).filter(is_named_id).collect()
        }
    };
    guesses.sort_by_key(|column| !is_named_id(column));
    for column in guesses {
        if root.kind == RelationKind::Foreign || !catalog.is_seen_twice(root, column).await? {
            return Ok(Some(ChosenKey { columns: vec![column.clone()], condition: None, is_guess: true }));
        }
    }
    Ok(None)
}

/// Why there is none to choose, and what to do.
pub fn why_none(root: &Relation, columns: &[Column], indexes: &[TableIndex]) -> String {
    if matches!(root.kind, RelationKind::View | RelationKind::Foreign) {
        return "no integer, uuid or text column tells its rows apart. If several do together, write its \
                section by hand, with key = [\"a\", \"b\"]. With key = false it has only lists"
            .into();
    }
    let is_in_unique_index = |column: &&Column| {
        indexes.iter().any(|index| index.is_unique && index.columns.contains(&column.name))
    };
    let unfit = columns.iter().filter(is_in_unique_index).filter(|column| column.key_kind().is_none());
    let unfit: String =
        unfit.map(|column| format!(", and {:?} is {}", column.name, column.type_sql)).collect();
    format!(
        "it has no unique index on up to {MOST_KEY_COLUMNS} integer, uuid, text, date or enum columns{unfit}. \
         Add one, or serve a view of it that has such a column, or write its section by hand, with key = false for only lists"
    )
}
