//! What `select` shows: the nodes of a document, and their members.

use std::sync::Arc;

use super::foreign_key::{choose_link, references_by};
use super::{Binder, Flaw, listed};
use crate::config::{Access, ResourceConfig};
use crate::limits::{LONGEST_ALIAS, MOST_EMBEDDED, MOST_ITEMS};
use crate::query::document::{Content, Join, Member};
use crate::query::syntax::{Embedding, Item};
use crate::query::table::links;
use crate::query::{End, Node, Table};

/// Adds a node and all that it embeds, and gives its place.
pub(super) fn add_node(
    binder: &mut Binder,
    table: usize,
    join: Option<Join>,
    names: [String; 2],
    items: Vec<Item>,
) -> Result<usize, Flaw> {
    let (place, resource) = (binder.nodes.len(), binder.tables[table].resource.clone());
    binder.items += items.len();
    if place > MOST_EMBEDDED || binder.items > MOST_ITEMS {
        return Err(
            format!("it takes at most {MOST_ITEMS} items, of which {MOST_EMBEDDED} may be embedded").into()
        );
    }
    let limit = if join.as_ref().is_some_and(|join| join.is_to_one) { 1 } else { resource.max_rows };
    binder.nodes.push(Node::new(table, join, limit));
    binder.names.push(names);
    for (name, item) in named(items, &resource)? {
        if name.len() > LONGEST_ALIAS {
            return Err(
                format!("\"{name:.40}\" is too long: a name has at most {LONGEST_ALIAS} bytes").into()
            );
        }
        let content = match item {
            Item::Column { name, .. } => Content::Column(add_column(binder, place, name)?),
            Item::Embedded(embedding) => Content::Embedded(embed(binder, place, &name, embedding)?),
            Item::All => continue,
        };
        binder.nodes[place].members.push(Member { name: serde_json::Value::from(name).to_string(), content });
    }
    Ok(place)
}

fn add_column(binder: &mut Binder, node: usize, name: String) -> Result<usize, String> {
    let Node { table, columns, .. } = &mut binder.nodes[node];
    let resource = &binder.tables[*table].resource;
    if !resource.columns.contains(&name) {
        return Err(format!(
            "{} has no column \"{name:.64}\". It has {}",
            resource.name,
            listed(&resource.columns)
        ));
    }
    Ok(columns.iter().position(|known| *known == name).unwrap_or_else(|| {
        columns.push(name);
        columns.len() - 1
    }))
}

fn embed(binder: &mut Binder, parent: usize, shown_as: &str, embedding: Embedding) -> Result<usize, Flaw> {
    let Embedding { name, mut hints, items, .. } = embedding;
    hints.retain(|hint| hint != "left");
    if hints.iter().any(|hint| hint == "inner") {
        return Err(
            format!("{name:.64}!inner is not offered: an embedded row never removes its parent").into()
        );
    }
    let own = binder.tables[binder.nodes[parent].table].clone();
    let other = embedded_table(binder, &own, &name)?;
    let known = binder.tables.iter().position(|table| table.resource.id == other.resource.id);
    let table = known.unwrap_or_else(|| {
        binder.tables.push(other.clone());
        binder.tables.len() - 1
    });
    let (own_end, other_end) = choose_link(&own, &other, &name, &hints)?;
    let join = Join {
        parent,
        parent_columns: own_end.columns.clone(),
        columns: other_end.columns.clone(),
        is_referenced: other_end.end == End::Referenced,
        is_to_one: other_end.end != End::Referencing,
        has_one_spelling: own_end.has_one_spelling && other_end.has_one_spelling,
    };
    add_node(binder, table, Some(join), [shown_as.into(), name], items)
}

/// `name` is a resource that `own` may embed, or its column that references one.
fn embedded_table(binder: &Binder, own: &Table, name: &str) -> Result<Arc<Table>, Flaw> {
    let resource = &own.resource;
    if resource.embed.iter().any(|embedded| embedded == name) {
        return (binder.find_table)(name).ok_or(Flaw::Unserved);
    }
    let tables: Vec<_> = resource.embed.iter().filter_map(|embedded| (binder.find_table)(embedded)).collect();
    let is_referenced =
        |table: &&Arc<Table>| links(own, table).any(|(own_end, _)| references_by(own_end, name));
    if let Some(table) = tables.iter().find(is_referenced) {
        return Ok(table.clone());
    }
    let may_be_named = |table: &&Arc<Table>| {
        [Access::Public, resource.read].contains(&table.resource.read) && links(own, table).next().is_some()
    };
    let names: Vec<_> = tables.iter().filter(may_be_named).map(|table| table.resource.name.clone()).collect();
    Err(format!("{} cannot embed \"{name:.64}\". It can embed {}", resource.name, listed(&names)).into())
}

/// Each item under the name that it is shown with, and `*` as its columns. An embedding takes the place of the
/// column of `*` that has its name. Between such a column and an aliased one, the later counts, as in PostgREST.
fn named(items: Vec<Item>, resource: &ResourceConfig) -> Result<Vec<(String, Item)>, String> {
    let (mut named, mut written, mut has_all) = (Vec::<(String, Item)>::new(), Vec::new(), false);
    let mut add = |name: String, item| match named.iter_mut().find(|(known, _)| *known == name) {
        Some((_, Item::Embedded(_))) => {}
        Some((_, earlier)) => *earlier = item,
        None => named.push((name, item)),
    };
    for item in items {
        let (shown_as, column) = match &item {
            Item::All => {
                for name in resource.columns.iter().filter(|_| !has_all) {
                    add(name.clone(), Item::Column { alias: None, name: name.clone() });
                }
                has_all = true;
                continue;
            }
            Item::Column { alias, name } => (alias.as_ref().unwrap_or(name).clone(), Some(name.clone())),
            Item::Embedded(Embedding { alias, name, .. }) => (alias.as_ref().unwrap_or(name).clone(), None),
        };
        // The very same column may be there twice.
        if written.iter().any(|(name, other)| *name == shown_as && (column.is_none() || *other != column)) {
            return Err(format!(
                "two items are named \"{shown_as:.64}\": give one an alias, as in other:{shown_as:.64}"
            ));
        }
        written.push((shown_as.clone(), column));
        add(shown_as, item);
    }
    Ok(named)
}
