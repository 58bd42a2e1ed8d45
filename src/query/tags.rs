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
//! That is all for a plain table. What SQL adds to it, or has in its place, is in `dependencies.rs`.

use super::{Condition, Field, Form, Query, ValueKind};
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
    tags.extend(root_tags(query));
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
        Form::List | Form::OnlyMatch if query.has_own_list_tags() => list_tags(query),
        Form::Pass => Vec::new(),
        Form::List | Form::OnlyMatch | Form::Result if table.resource.freshness.polls_show_all() => {
            Vec::new()
        }
        Form::Row | Form::Batch if !table.is_case_blind => query.ids.iter().map(|id| tags.key(id)).collect(),
        _ => vec![tags.any_row()],
    }
}

fn list_tags(query: &Query) -> Vec<Tag> {
    let resource = &query.document.table(query.document.root()).resource;
    let (tags, (pin, columns)) = (resource.tags, pin_and_columns(query));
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

/// A list's pin with its values, and the other columns whose updates can change which rows it has.
pub(super) fn pin_and_columns(query: &Query) -> (Option<(String, Vec<String>)>, Vec<String>) {
    let root = query.document.root();
    let (table, conditions) = (query.document.table(root), query.conditions(root));
    // A user's list is pinned to their scope alone. Otherwise its misses would tell them what others write.
    let candidates =
        if *query.scope() == Scope::All { &conditions[..] } else { &conditions[root.conditions.len()..] };
    let pins = candidates.iter().filter_map(|condition| Condition::pin(condition, table));
    let pin = pins.min_by_key(|(field, values)| (coarseness(field), values.len()));

    let mut columns: Vec<_> = root.order.iter().map(|sort| sort.column.as_str()).collect();
    columns.extend(conditions.iter().flat_map(Condition::tests).map(|(column, _)| column));
    let mut columns: Vec<_> = columns.into_iter().map(String::from).collect();
    // The arrivals stand for changes to these.
    columns.retain(|column| {
        pin.is_none_or(|(field, _)| field.name != *column) && !table.resource.key.contains(column)
    });
    columns.sort();
    columns.dedup();
    (pin.map(|(field, values)| (field.name.clone(), values.to_vec())), columns)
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
