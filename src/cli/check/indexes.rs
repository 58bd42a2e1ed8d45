//! Notes each index that lists and embedded lists lack. They work without it, but read whole tables.
//!
//! It goes by the catalog's list of a table's own indexes, so it has nothing to say of a view.

use super::note;
use crate::config::Access;
use crate::feed::Inspected;
use crate::postgres::{Catalog, Error, Shape, TableIndex, create_index_sql, has_served_rows};
use crate::query::{ValueKind, ways_to_embed};

/// A resource that embeds lists of another.
struct Parent<'a> {
    name: &'a str,
    /// The embedded table's columns that reference it.
    columns: &'a [String],
}

struct MissingIndex<'a> {
    /// What it would serve, such as `the sort by "price"`.
    purposes: Vec<String>,
    columns: Vec<&'a str>,
    is_gin: bool,
}

pub async fn check(catalog: &Catalog, inspected: &[Inspected]) {
    let shapes: Vec<&Shape> = inspected.iter().filter_map(|one| one.plan.shape.as_deref()).collect();
    for shape in &shapes {
        let resource = &shape.table.resource;
        let mut parents = Vec::new();
        for parent in &shapes {
            let lists = ways_to_embed(&parent.table, &shape.table).into_iter().filter(|way| way.is_list);
            parents
                .extend(lists.map(|way| Parent { name: &parent.table.resource.name, columns: way.columns }));
        }
        if (resource.has_lists() || !parents.is_empty())
            && resource.function.is_none()
            && let Err(error) = check_table(catalog, shape, &parents).await
        {
            note(format!("resources.{}: its indexes could not be read: {error}", resource.name));
        }
    }
}

async fn check_table(catalog: &Catalog, shape: &Shape, parents: &[Parent<'_>]) -> Result<(), Error> {
    let resource = &shape.table.resource;
    let (family, _, mut btrees) = catalog.describe(resource.table()).await?;
    let Some(root) = family.first() else { return Ok(()) };
    btrees.retain(|index| has_served_rows(index, shape));
    let in_gin = catalog.outline(root).await?.searchable;
    for index in missing_indexes(shape, parents, &btrees, &in_gin) {
        if let Some(sql) = create_index_sql(root, shape, &index.columns, index.is_gin) {
            let purposes = index.purposes.join(" or ");
            note(format!("resources.{}: no index serves {purposes}. Run: {sql}", resource.name));
        }
    }
    Ok(())
}

/// `in_gin` are the columns that have a GIN index.
fn missing_indexes<'a>(
    shape: &'a Shape,
    parents: &[Parent<'a>],
    btrees: &[TableIndex],
    in_gin: &[String],
) -> Vec<MissingIndex<'a>> {
    let (table, resource) = (&shape.table, &shape.table.resource);
    // An owner that cannot be a key is compared as text, which no plain index serves.
    let owner = resource.owner.as_deref().filter(|_| resource.read == Access::Owner);
    let owner = owner.filter(|name| shape.column(name).is_some_and(|column| column.key_kind().is_some()));
    // A B-tree serves a column if the query gives one value to each column before it.
    let serves = |column: &str, given: &[&str]| {
        btrees.iter().any(|index| {
            let mut reached = index.columns.iter().map(String::as_str);
            reached.find(|name| *name == column || !given.contains(name)) == Some(column)
        })
    };

    let mut missing = Vec::new();
    if let Some(owner) = owner.filter(|owner| resource.has_lists() && !serves(owner, &[])) {
        add(&mut missing, format!("finding a user's rows by {owner:?}"), [owner], false);
    }
    // The columns to which a list can give one value.
    let mut given = Vec::from_iter(owner);
    for parent in parents {
        let columns = parent.columns.iter().map(String::as_str);
        given.extend(columns.clone());
        if !columns.clone().any(|column| serves(column, &[])) {
            add(&mut missing, format!("embedding it in {}", parent.name), columns, false);
        }
    }
    // Nobody has chosen the columns that a star brings.
    let is_chosen = |name: &&String| !resource.minor_columns.contains(name);
    for field in resource.filter.iter().filter(is_chosen).filter_map(|name| table.field(name)) {
        let (column, purpose) = (field.name.as_str(), format!("the filter on {:?}", field.name));
        match field.kind {
            ValueKind::Opaque | ValueKind::Json | ValueKind::Range => {}
            ValueKind::Tsvector | ValueKind::Array(_) | ValueKind::Jsonb => {
                if !in_gin.contains(&field.name) {
                    add(&mut missing, purpose, [column], true);
                }
            }
            _ => {
                given.push(column);
                if !serves(column, owner.as_slice()) {
                    add(&mut missing, purpose, owner.into_iter().chain([column]), false);
                }
            }
        }
    }
    // A user's groups are few, so their order needs no index.
    for column in resource
        .sort
        .iter()
        .filter(is_chosen)
        .filter(|column| !resource.is_membership && !serves(column, &given))
    {
        // The key ends every order.
        let order = [column].into_iter().chain(resource.key.iter()).map(String::as_str);
        add(&mut missing, format!("the sort by {column:?}"), owner.into_iter().chain(order), false);
    }
    missing
}

/// One index serves all whose columns it starts with, so such proposals are joined.
fn add<'a>(
    missing: &mut Vec<MissingIndex<'a>>,
    purpose: String,
    columns: impl IntoIterator<Item = &'a str>,
    is_gin: bool,
) {
    let mut index = MissingIndex { purposes: Vec::new(), columns: Vec::new(), is_gin };
    for column in columns {
        if !index.columns.contains(&column) {
            index.columns.push(column);
        }
    }
    let overlaps = |known: &MissingIndex| {
        known.is_gin == is_gin && known.columns.iter().zip(&index.columns).all(|(one, other)| one == other)
    };
    if let Some(place) = missing.iter().position(overlaps) {
        let known = missing.remove(place);
        index.purposes = known.purposes;
        if known.columns.len() > index.columns.len() {
            index.columns = known.columns;
        }
    }
    index.purposes.push(purpose);
    missing.push(index);
}
