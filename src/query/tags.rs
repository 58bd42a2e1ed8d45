//! Which changes can alter the answer to a query.
//!
//! | part of a query | its tags |
//! |---|---|
//! | a row that a list shows | its key |
//! | the list itself | the arrivals, and the updates of each column in its filters and order, for each value of its pin |
//! | a row that is asked for by its key | that key, whether or not it was found |
//! | embedded rows | the joined values of each parent, whether or not anything was found |
//!
//! A list's *pin* is a filter such as `category=eq.7`, which all of its rows must meet. Every row that can
//! enter the list, leave it or move in it has that value before or after. With no pin, the tags are of
//! any row. So `category=eq.7&order=price` outlasts a change of stock in a row that it does not show, and
//! any change in category 8.
//!
//! That is all for a plain table. What SQL adds to it, or has in its place, is in `dependencies.rs`. What an
//! embedding adds if it decides its parent's rows is in `joins.rs`.

use super::joins::{PinSource, deciding_nodes};
use super::{Condition, Field, Form, Node, Query, ValueKind};
use crate::limits::MOST_TAGS;
use crate::model::{Key, KeyKind, Scope, Tag, TagFamily};

/// The tags that each row of the node at `place` adds: for each the node whose rows it stands for, a family, and the
/// columns with its values.
pub fn row_tags(query: &Query, place: usize) -> Vec<(usize, TagFamily, &[String])> {
    let (document, mut families) = (&query.document, Vec::new());
    let table = document.table(document.root());
    if place == 0 && document.is_list() && table.tags_its_rows() {
        families.push((0, table.resource.tags.keys(), &table.resource.key[..]));
    }
    for (child_place, child, join) in document.children(place) {
        let table = document.table(child);
        if table.is_precise && join.has_one_spelling {
            families.push((child_place, table.resource.tags.joined(&join.columns), &join.parent_columns));
        }
    }
    families
}

/// All of its tags, given those that its rows added.
pub(super) fn all_tags(query: &Query, mut tags: Vec<Tag>) -> Vec<Tag> {
    let document = &query.document;
    let deciding = deciding_nodes(query, &[]);
    if deciding.iter().all(|(place, _)| *place != 0) {
        tags.extend(root_tags(query));
    }
    for (place, _) in
        deciding.iter().filter(|(_, pin)| pin.as_ref().is_none_or(|pin| pin.source == PinSource::Own))
    {
        let table = document.table(&document.nodes[*place]);
        tags.extend(if table.resource.has_lists() {
            list_tags(query, *place)
        } else {
            vec![table.resource.tags.any_row()]
        });
    }
    for node in &document.nodes {
        let table = document.table(node);
        if node.join.as_ref().is_some_and(|join| !table.is_precise || !join.has_one_spelling) {
            tags.push(table.resource.tags.any_row());
        }
    }
    tags.extend(&document.purge_tags);
    tags.sort_unstable();
    tags.dedup();
    if tags.len() > MOST_TAGS { document.widest_tags.clone() } else { tags }
}

fn root_tags(query: &Query) -> Vec<Tag> {
    let table = query.document.table(query.document.root());
    let tags = table.resource.tags;
    match &query.document.form {
        Form::List | Form::OnlyMatch if query.has_own_list_tags() => list_tags(query, 0),
        Form::Pass => Vec::new(),
        Form::List | Form::OnlyMatch | Form::Result if table.resource.freshness.polls_show_all() => {
            Vec::new()
        }
        Form::Row | Form::Batch if !table.is_case_blind => query.ids.iter().map(|id| tags.key(id)).collect(),
        _ => vec![tags.any_row()],
    }
}

fn list_tags(query: &Query, place: usize) -> Vec<Tag> {
    let resource = &query.document.table(&query.document.nodes[place]).resource;
    let (tags, (pin, columns)) = (resource.tags, pin_and_columns(query, place));
    let pinned = pin.as_ref().map(|(column, _)| column.as_str());
    let updates = columns.iter().map(|column| tags.updates(pinned, resource.update_group(column)));
    let families = updates.chain([tags.arrivals(pinned)]);
    match &pin {
        Some((_, values)) => families
            .flat_map(|family| values.iter().map(move |value| family.tag(&Key::printed(value))))
            .collect(),
        None => families.map(TagFamily::only_tag).collect(),
    }
}

/// The best pin among the filters of `node`, with its values.
pub(super) fn own_pin<'a>(query: &'a Query, node: &Node) -> Option<(&'a Field, Vec<String>)> {
    let (table, conditions) = (query.document.table(node), query.conditions(node));
    // A user's list is pinned to their scope alone. Otherwise its misses would tell them what others write.
    let skipped = if query.scopes[node.table] == Scope::All { 0 } else { node.conditions.len() };
    let pins = conditions[skipped..].iter().filter_map(|condition| condition.pin(table));
    let (field, values) = pins.min_by_key(|(field, values)| (coarseness(field), values.len()))?;
    Some((field, values.to_vec()))
}

/// The pin of the node at `place` with its values, and the other columns whose updates can change which rows it has.
pub(super) fn pin_and_columns(query: &Query, place: usize) -> (Option<(String, Vec<String>)>, Vec<String>) {
    let (nodes, node) = (&query.document.nodes, &query.document.nodes[place]);
    let (table, conditions, pin) = (query.document.table(node), query.conditions(node), own_pin(query, node));

    let own_sorts = node.order.iter().filter(|sort| sort.embedded.is_none());
    let parents_sorts = nodes.iter().flat_map(|it| &it.order).filter(|sort| sort.embedded == Some(place));
    let mut columns: Vec<_> = own_sorts.chain(parents_sorts).map(|sort| &sort.operand.column).collect();
    for test in conditions.iter().flat_map(Condition::tests) {
        if let Condition::Test { operand, .. } = test {
            columns.push(&operand.column);
        }
    }
    columns.extend(node.join.iter().flat_map(|join| &join.columns));
    let joins = node.deciding().into_iter().filter_map(|child| nodes[child].join.as_ref());
    columns.extend(joins.flat_map(|join| &join.parent_columns));
    // The arrivals stand for changes to these.
    columns.retain(|column| {
        pin.as_ref().is_none_or(|(field, _)| field.name != **column) && !table.resource.key.contains(column)
    });
    columns.sort();
    columns.dedup();
    (pin.map(|(field, values)| (field.name.clone(), values)), columns.into_iter().cloned().collect())
}

pub(super) fn is_coarse(field: &Field) -> bool {
    coarseness(field) > 1
}

/// The fewer values a type has, the more rows share one, and the worse a pin it makes.
fn coarseness(field: &Field) -> u8 {
    match field.kind {
        ValueKind::Boolean => 3,
        ValueKind::Key(KeyKind::Enum(_)) => 2,
        ValueKind::Text { .. } | ValueKind::Key(KeyKind::Date) => 1,
        _ => 0,
    }
}
