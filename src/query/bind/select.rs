//! What `select` shows: the nodes of a document, and their members.

use super::foreign_key::{Hop, choose_way};
use super::{Binder, Flaw, listed};
use crate::config::ResourceConfig;
use crate::limits::{LONGEST_ALIAS, MOST_EMBEDDED, MOST_ITEMS};
use crate::query::document::{Content, Join, Member};
use crate::query::syntax::{Embedding, Item};
use crate::query::{Condition, End, Node, Operand, Presence};

/// Adds the first node, and all that it embeds.
pub(super) fn add_root(binder: &mut Binder, items: Vec<Item>) -> Result<(), Flaw> {
    add_node(binder, 0, None);
    add_members(binder, 0, items)
}

/// Gives its place.
fn add_node(binder: &mut Binder, table: usize, join: Option<Join>) -> usize {
    let is_to_one = join.as_ref().is_some_and(|join| join.is_to_one);
    let limit = if is_to_one { 1 } else { binder.tables[table].resource.max_rows };
    let must_be_whole = binder.is_compatible && !is_to_one;
    binder.nodes.push(Node { must_be_whole, ..Node::new(table, join, limit) });
    binder.names.push(Default::default());
    binder.nodes.len() - 1
}

fn add_members(binder: &mut Binder, place: usize, items: Vec<Item>) -> Result<(), Flaw> {
    let resource = binder.tables[binder.nodes[place].table].resource.clone();
    binder.items += items.len();
    if place > MOST_EMBEDDED || binder.items > MOST_ITEMS {
        return Err(
            format!("it takes at most {MOST_ITEMS} items, of which {MOST_EMBEDDED} may be embedded").into()
        );
    }
    for (name, item) in named(items, &resource)? {
        if name.len() > LONGEST_ALIAS {
            return Err(
                format!("\"{name:.40}\" is too long: a name has at most {LONGEST_ALIAS} bytes").into()
            );
        }
        let content = match item {
            Item::Column { operand, .. } => Content::Column(add_column(binder, place, operand)?),
            Item::Embedded(embedding) => Content::Embedded(embed(binder, place, &name, embedding)?),
            Item::All => continue,
        };
        if !matches!(content, Content::Embedded(child) if binder.nodes[child].presence == Presence::Hidden) {
            let name = serde_json::Value::from(name).to_string();
            binder.nodes[place].members.push(Member { name, content });
        }
    }
    Ok(())
}

fn add_column(binder: &mut Binder, node: usize, operand: Operand) -> Result<usize, String> {
    let Node { table, columns, .. } = &mut binder.nodes[node];
    let (resource, name) = (&binder.tables[*table].resource, &operand.column);
    if !resource.columns.contains(name) {
        return Err(format!(
            "{} has no column \"{name:.64}\". It has {}",
            resource.name,
            listed(&resource.columns)
        ));
    }
    Ok(columns.iter().position(|known| *known == operand).unwrap_or_else(|| {
        columns.push(operand);
        columns.len() - 1
    }))
}

/// Gives the place of the node that `parent` has as its child, which may be a join table's.
fn embed(binder: &mut Binder, parent: usize, shown_as: &str, embedding: Embedding) -> Result<usize, Flaw> {
    let Embedding { name, hints, items, .. } = embedding;
    let (joins, hints): (Vec<_>, Vec<_>) =
        hints.into_iter().partition(|hint| hint == "inner" || hint == "left");
    let own = binder.tables[binder.nodes[parent].table].clone();
    let way = choose_way(binder, &own, &name, &hints)?;

    let join_table = way.to_join_table.map(|hop| follow(binder, parent, hop));
    let far = follow(binder, join_table.unwrap_or(parent), way.last);
    let child = join_table.unwrap_or(far);
    if child != far {
        binder.nodes[child].limit = binder.tables[binder.nodes[far].table].resource.max_rows;
        binder.nodes[child].presence = Presence::PassedThrough;
        binder.nodes[child].conditions.push(Condition::Embeds(far));
    }
    binder.names[child] = [shown_as.into(), name];
    add_members(binder, far, items)?;
    if binder.nodes[far].members.is_empty() {
        binder.nodes[child..].iter_mut().for_each(|node| node.presence = Presence::Hidden);
    }
    if joins.first().is_some_and(|join| join == "inner") {
        binder.nodes[parent].conditions.push(Condition::Embeds(child));
    }
    Ok(child)
}

/// Adds the node that `hop` leads to, and gives its place.
fn follow(binder: &mut Binder, parent: usize, Hop { table, own_end, other_end }: Hop) -> usize {
    let known = binder.tables.iter().position(|known| known.resource.id == table.resource.id);
    let table = known.unwrap_or_else(|| {
        binder.tables.push(table);
        binder.tables.len() - 1
    });
    let join = Join {
        parent,
        is_referenced: other_end.end == End::Referenced,
        is_to_one: other_end.end != End::Referencing,
        has_one_spelling: own_end.has_one_spelling && other_end.has_one_spelling,
        parent_columns: own_end.columns,
        columns: other_end.columns,
    };
    add_node(binder, table, Some(join))
}

/// Each item under the name that it is shown with, and `*` as its columns. An embedding takes the place of the
/// column of `*` that has its name. Between such a column and an aliased one, the later counts, as in PostgREST.
fn named(items: Vec<Item>, resource: &ResourceConfig) -> Result<Vec<(String, Item)>, String> {
    let (mut named, mut written, mut has_all) = (Vec::<(String, Item)>::new(), Vec::new(), false);
    // An empty embedding shows nothing, so it leaves a column of its name alone.
    let is_empty = |item: &Item| matches!(item, Item::Embedded(embedding) if embedding.is_empty());
    let mut add = |name: String, item| match named
        .iter_mut()
        .find(|(known, earlier)| *known == name && !is_empty(earlier) && !is_empty(&item))
    {
        Some((_, Item::Embedded(_))) => {}
        Some((_, earlier)) => *earlier = item,
        None => named.push((name, item)),
    };
    for item in items {
        let (shown_as, column) = match &item {
            Item::All => {
                for name in resource.columns.iter().filter(|_| !has_all) {
                    add(name.clone(), Item::Column { alias: None, operand: Operand::of_column(name) });
                }
                has_all = true;
                continue;
            }
            Item::Column { alias, operand } => {
                (alias.as_ref().unwrap_or(operand.name()).clone(), Some(operand.clone()))
            }
            Item::Embedded(Embedding { alias, name, .. }) => (alias.as_ref().unwrap_or(name).clone(), None),
        };
        // The very same column may be there twice.
        let clashes =
            |(name, other): &(String, _)| *name == shown_as && (column.is_none() || *other != column);
        if !is_empty(&item) && written.iter().any(clashes) {
            return Err(format!(
                "two items are named \"{shown_as:.64}\": give one an alias, as in other:{shown_as:.64}"
            ));
        }
        written.extend((!is_empty(&item)).then(|| (shown_as.clone(), column)));
        add(shown_as, item);
    }
    Ok(named)
}
