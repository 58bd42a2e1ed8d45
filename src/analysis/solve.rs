//! Finds the pins of a graph.
//!
//! Each round carries the values that are known across the equalities of the filters, and into subqueries. A pin
//! is only ever made from pins that were found before it, so there is no circle, and stopping early is sound.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::facts::{Family, RelationFacts};
use super::graph::{Graph, Item, ItemId, Kind, NodeId, Operation, TableItem};
use super::settings::SettingRead;
use crate::limits::MOST_LOOKUP_STEPS;

const MOST_ROUNDS: usize = 64;
const MOST_SOURCES: usize = 256;

/// Some values: those of its origin, taken through each of its steps.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ValueSource {
    pub origin: Origin,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Constant(String),
    /// The request's input at this place.
    Input(usize),
    Setting(SettingRead),
    /// No value if that input is given, and otherwise any.
    UnlessGiven(usize),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// The values of the column `gives`, in the rows that have one of the values so far in the column `by`.
    Lookup {
        table: Arc<RelationFacts>,
        by: usize,
        gives: usize,
    },
    Apply(Operation),
}

/// All the values that something can have, beside NULL.
pub type Values = Arc<[ValueSource]>;

/// For some columns, the values outside which their rows do not matter.
pub type Pins = BTreeMap<NodeId, Values>;

pub fn solve(graph: &Graph, given: Pins) -> Pins {
    let mut pins = Pins::new();
    for (column, values) in given {
        offer(graph, &mut pins, column, &values);
    }
    for _ in 0..MOST_ROUNDS {
        let values = values_of_nodes(graph, &pins);
        let implied = pins_of_conditions(graph, &values);
        let mut has_changed = false;
        for filter in &graph.filters {
            for (column, values) in &implied[filter.condition.0] {
                if graph.item_of(*column).is_some_and(|item| filter.items.contains(&item)) {
                    has_changed |= offer(graph, &mut pins, *column, values);
                }
            }
        }
        for (column, values) in pins.clone() {
            for inner in entrances(graph, column) {
                has_changed |= offer(graph, &mut pins, inner, &values);
            }
        }
        if !has_changed {
            break;
        }
    }
    pins
}

/// Takes the pin if it is better than the one that `column` has.
fn offer(graph: &Graph, pins: &mut Pins, column: NodeId, values: &Values) -> bool {
    let table = graph.item_of(column).and_then(|item| graph.table(item));
    let can_be_pinned = graph[column].value_type.is_some_and(|it| !it.is_array && it.family.can_pin())
        && !table.is_some_and(|table| table.cause.reason.forbids_pins());
    let is_taken = can_be_pinned && pins.get(&column).is_none_or(|known| cost(values) < cost(known));
    if is_taken {
        pins.insert(column, values.clone());
    }
    is_taken
}

/// The columns inside a subquery that a pin on its `column` carries over to.
fn entrances(graph: &Graph, column: NodeId) -> Vec<NodeId> {
    let Kind::Column(item, place) = graph[column].kind else { return Vec::new() };
    let Item::Derived(arms) = &graph.items[item.0] else { return Vec::new() };
    let own_columns = arms.iter().filter_map(|arm| {
        let output = arm.outputs[place];
        let is_own = graph.item_of(output.node).is_some_and(|inner| arm.items.contains(&inner));
        (output.takes_pins && is_own).then(|| graph.bare(output.node))
    });
    own_columns.collect()
}

/// Lower is better. Values that follow from the request tell its entry from others, which constants do not. Those that
/// follow from its user tell it from other users' too.
fn cost(values: &Values) -> impl Ord + use<> {
    let has = |is_such: fn(&Origin) -> bool| values.iter().any(|source| is_such(&source.origin));
    let most_steps =
        |counts: fn(&&Step) -> bool| values.iter().map(|it| it.steps.iter().filter(counts).count()).max();
    (
        has(|origin| matches!(origin, Origin::Constant(_))),
        has(|origin| matches!(origin, Origin::UnlessGiven(_))),
        most_steps(|step| matches!(step, Step::Lookup { table, by, .. } if !table.columns[*by].is_unique)),
        most_steps(|step| matches!(step, Step::Lookup { .. })),
        has(|origin| !matches!(origin, Origin::Setting(_))),
        most_steps(|_| true),
        values.len(),
    )
}

/// Whether so many rows share a value that a lookup would most likely find too many.
fn is_coarse(graph: &Graph, column: NodeId, values: &Values) -> bool {
    let is_constant =
        |source: &ValueSource| matches!(source.origin, Origin::Constant(_)) && source.steps.is_empty();
    match graph.family(column) {
        Some(Family::Boolean | Family::Enum(_)) => true,
        Some(Family::Text) => values.iter().any(is_constant),
        _ => false,
    }
}

/// The pins of a table, the best first, each with the place of its column.
pub fn pins_of<'a>(graph: &Graph, table: &TableItem, pins: &'a Pins) -> Vec<(usize, &'a Values)> {
    let pinned =
        table.columns.iter().enumerate().filter_map(|(place, column)| Some((place, pins.get(column)?)));
    let mut pinned: Vec<_> = pinned.collect();
    pinned.sort_by_key(|(place, values)| {
        let is_unique = table.relation.columns[*place].is_unique;
        (!is_unique && is_coarse(graph, table.columns[*place], values), cost(values), !is_unique)
    });
    pinned
}

fn values_of_nodes(graph: &Graph, pins: &Pins) -> Vec<Option<Values>> {
    let mut known = Vec::<Option<Values>>::with_capacity(graph.nodes.len());
    let only = |origin| Some(Values::from([ValueSource { origin, steps: Vec::new() }]));
    for (id, node) in graph.nodes.iter().enumerate() {
        let of = |node: &NodeId| known[node.0].clone();
        let values = match &node.kind {
            Kind::Literal(None) => Some(Values::default()),
            _ if node.value_type.is_none_or(|it| !it.family.can_pin()) => None,
            Kind::Setting(read) => only(Origin::Setting(read.clone())),
            Kind::Literal(Some(text)) => only(Origin::Constant(text.clone())),
            Kind::Input { place, default } => {
                union([only(Origin::Input(*place))].into_iter().chain(default.iter().map(of)))
            }
            Kind::Same(inner) => of(inner),
            Kind::OneOf { values, .. } => union(values.iter().map(of)),
            Kind::Applied(operation, inner) => {
                of(inner).and_then(|it| after(&it, Step::Apply(operation.clone())))
            }
            Kind::Column(item, place) => {
                let found = match &graph.items[item.0] {
                    Item::Table(_) => looked_up(graph, pins, *item, *place),
                    Item::Derived(arms) => union(arms.iter().map(|arm| of(&arm.outputs[*place].node))),
                };
                pins.get(&NodeId(id)).cloned().into_iter().chain(found).min_by_key(cost)
            }
            _ => None,
        };
        known.push(values);
    }
    known
}

/// The values that the column at `gives` has in the rows within another pin of its table.
fn looked_up(graph: &Graph, pins: &Pins, item: ItemId, gives: usize) -> Option<Values> {
    let table = graph.table(item)?;
    let columns = &table.relation.columns;
    let is_usable = |(by, values): &(usize, &Values)| {
        let is_narrow = columns[*by].is_unique || !is_coarse(graph, table.columns[*by], values);
        *by != gives && is_narrow && columns[*by].may_read && columns[gives].may_read
    };
    let (by, values) = pins_of(graph, table, pins).into_iter().find(is_usable)?;
    after(values, Step::Lookup { table: table.relation.clone(), by, gives })
}

fn after(values: &Values, step: Step) -> Option<Values> {
    let extend = |source: &ValueSource| {
        let steps = [&source.steps[..], std::slice::from_ref(&step)].concat();
        (steps.len() <= MOST_LOOKUP_STEPS).then(|| ValueSource { origin: source.origin.clone(), steps })
    };
    values.iter().map(extend).collect()
}

fn union(parts: impl IntoIterator<Item = Option<Values>>) -> Option<Values> {
    let mut all = Vec::new();
    for part in parts {
        all.extend_from_slice(&part?);
    }
    all.sort();
    all.dedup();
    (all.len() <= MOST_SOURCES).then(|| all.into())
}

/// For each node, the pins that hold wherever it is true.
fn pins_of_conditions(graph: &Graph, values: &[Option<Values>]) -> Vec<Pins> {
    let mut implied = Vec::<Pins>::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let pins = match &node.kind {
            Kind::Among { column, values: among } => match (graph.item_of(*column), &values[among.0]) {
                (Some(_), Some(values)) => Pins::from([(graph.bare(*column), values.clone())]),
                _ => Pins::new(),
            },
            Kind::Same(inner) => implied[inner.0].clone(),
            Kind::All(parts) | Kind::Member { parts, .. } | Kind::OneOf { conditions: parts, .. } => {
                let mut best = Pins::new();
                for (column, values) in parts.iter().flat_map(|part| &implied[part.0]) {
                    offer(graph, &mut best, *column, values);
                }
                best
            }
            Kind::Any(arms) => pins_of_either(graph, arms, &implied),
            _ => Pins::new(),
        };
        implied.push(pins);
    }
    implied
}

/// Every arm must pin a column. One that asks whether an argument is NULL pins all, whenever that is given.
fn pins_of_either(graph: &Graph, arms: &[NodeId], implied: &[Pins]) -> Pins {
    let unless_given = |arm: NodeId| {
        let Kind::IsNull(tested) = graph[arm].kind else { return None };
        let Kind::Input { place, .. } = graph[graph.bare(tested)].kind else { return None };
        Some(Values::from([ValueSource { origin: Origin::UnlessGiven(place), steps: Vec::new() }]))
    };
    let first = arms.iter().find(|arm| unless_given(**arm).is_none());
    let columns = first.into_iter().flat_map(|arm| implied[arm.0].keys());
    let in_all_arms = |column: &NodeId| {
        let of_arm = |arm: &NodeId| unless_given(*arm).or_else(|| implied[arm.0].get(column).cloned());
        Some((*column, union(arms.iter().map(of_arm))?))
    };
    columns.filter_map(in_all_arms).collect()
}
