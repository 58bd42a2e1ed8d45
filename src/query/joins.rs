//! Which rows matter where an embedding decides its parent's rows, as with `!inner`, or their order.
//!
//! Rows that the reply does not show then count too. So each such node needs a pin of its own. That is one of its
//! filters, or the pin of a neighbour, which a lookup carries across the join:
//!
//! | pin | which rows matter | its tags |
//! |---|---|---|
//! | own | Those that meet the filter. | those of a list with that filter |
//! | from the parent | Those that join a row of the parent that matters. | the joined values |
//! | from a child that every row must have | Those that join a row of the child that matters. | the joined values |
//!
//! So `products?select=*,shelves!inner()&shelves.category=eq.7` depends on the shelves of category 7, and on the products
//! that those lead to. A pin is made only from pins that are in use, so the rows that a lookup reads have tags too.

use std::collections::BTreeSet;

use super::tags::{is_coarse, own_pin};
use super::{Condition, Presence, Query, Table};
use crate::analysis::Step;
use crate::limits::MOST_LOOKUP_STEPS;
use crate::model::{Key, Scope};

/// All rows of a node that matter have, in `column`, one of the values that `steps` make of `values`.
#[derive(Clone)]
pub(super) struct NodePin {
    pub column: String,
    pub values: Vec<String>,
    pub steps: Vec<Step>,
    pub source: PinSource,
    is_coarse: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PinSource {
    Own,
    Parent,
    /// With its place.
    Child(usize),
}

/// Each node that decides something, by its place, and its pin. The first node is among them if a child pins it.
/// `shown` is that of the query's answer, and decides nothing but the pins' values.
pub(super) fn deciding_nodes(query: &Query, shown: &[Vec<Key>]) -> Vec<(usize, Option<NodePin>)> {
    let (document, mut found) = (&query.document, Vec::new());
    for (place, node) in document.nodes.iter().enumerate() {
        if node.presence == Presence::Hidden || node.deciding().is_empty() {
            continue;
        }
        let table = document.table(node);
        let pin = match &node.join {
            Some(join) if join.has_one_spelling => {
                given(table, &join.columns, shown.get(place).map_or(&[], Vec::as_slice))
            }
            Some(_) => None,
            None if document.is_list() => from_below(query, place),
            None if table.is_case_blind => None,
            None => given(table, &table.resource.key, &query.ids),
        };
        if place == 0 && pin.as_ref().is_some_and(|pin| matches!(pin.source, PinSource::Child(_))) {
            found.push((0, pin.clone()));
        }
        add_children(query, place, pin.as_ref(), &mut found);
    }
    found
}

fn add_children(
    query: &Query,
    parent: usize,
    above: Option<&NodePin>,
    found: &mut Vec<(usize, Option<NodePin>)>,
) {
    for child in BTreeSet::from_iter(query.document.nodes[parent].deciding()) {
        let from_above = above.filter(|pin| pin.source != PinSource::Child(child));
        let from_above = from_above.and_then(|pin| carry(query, pin, parent, child));
        let pin = best(from_below(query, child).into_iter().chain(from_above));
        add_children(query, child, pin.as_ref(), found);
        found.push((child, pin));
    }
}

/// The pin of rows that are asked for by the `values` of these `columns`.
fn given(table: &Table, columns: &[String], values: &[Key]) -> Option<NodePin> {
    let [column] = columns else { return None };
    table.is_precise.then(|| NodePin {
        column: column.clone(),
        values: values.iter().map(ToString::to_string).collect(),
        steps: Vec::new(),
        source: PinSource::Parent,
        is_coarse: false,
    })
}

/// The best pin that the node's filters give, or those of the children that each of its rows must have.
fn from_below(query: &Query, place: usize) -> Option<NodePin> {
    let node = &query.document.nodes[place];
    let own =
        own_pin(query, node).filter(|_| query.document.table(node).is_precise).map(|(field, values)| {
            NodePin {
                column: field.name.clone(),
                values,
                steps: Vec::new(),
                source: PinSource::Own,
                is_coarse: is_coarse(field),
            }
        });
    let required = node.conditions.iter().filter_map(|condition| match condition {
        // A user's list is pinned to their scope alone.
        Condition::Embeds(child) if query.scopes[node.table] == Scope::All => Some(*child),
        _ => None,
    });
    let carried = required.filter_map(|child| carry(query, &from_below(query, child)?, child, place));
    best(own.into_iter().chain(carried))
}

/// A pin with many values to tell rows apart is better, and then one with fewer lookups.
fn best(pins: impl Iterator<Item = NodePin>) -> Option<NodePin> {
    pins.min_by_key(|pin| (pin.is_coarse, pin.steps.len()))
}

/// What `pin`, of the node at `from`, says of its parent or its child at `to`.
fn carry(query: &Query, pin: &NodePin, from: usize, to: usize) -> Option<NodePin> {
    let document = &query.document;
    let join = document.nodes[from.max(to)].join.as_ref()?;
    let ([of_parent], [of_child]) = (&join.parent_columns[..], &join.columns[..]) else { return None };
    let (near, far, source) = if from < to {
        (of_parent, of_child, PinSource::Parent)
    } else {
        (of_child, of_parent, PinSource::Child(from))
    };
    let mut carried = NodePin { column: far.clone(), source, ..pin.clone() };
    if pin.column != *near {
        carried.steps.push(lookup(document.table(&document.nodes[from]), &pin.column, near)?);
    }
    let has_tags = join.has_one_spelling && document.table(&document.nodes[to]).is_precise;
    Some(carried).filter(|carried| has_tags && carried.steps.len() <= MOST_LOOKUP_STEPS)
}

fn lookup(table: &Table, by: &str, gives: &str) -> Option<Step> {
    let facts = table.facts.as_ref()?;
    let place = |name: &str| {
        facts
            .columns
            .iter()
            .position(|column| column.name == name && column.may_read && column.value_type().is_some())
    };
    Some(Step::Lookup { table: facts.clone(), by: place(by)?, gives: place(gives)? })
}
