//! The comparisons that narrow a dependency: equalities, and those of a column with the clock.

use std::collections::BTreeSet;

use sqlparser::ast::{DataType, Expr, Query};

use super::names::Scope;
use super::{Reader, expression, from, query, types};
use crate::analysis::facts::Family;
use crate::analysis::graph::{Item, ItemId, Kind, NodeId, Reason, Shift};

/// Loads run in UTC, where a day has a fixed length.
const FIXED_UNITS: &[&str] = &[
    "m",
    "ms",
    "microsecond",
    "millisecond",
    "s",
    "sec",
    "second",
    "min",
    "minute",
    "h",
    "hour",
    "d",
    "day",
    "w",
    "week",
];

fn condition(reader: &mut Reader, kind: Kind, needs: Vec<NodeId>) -> NodeId {
    reader.graph.add(kind, Some(Family::Boolean.scalar()), needs)
}

pub fn equality(reader: &mut Reader, left: NodeId, right: NodeId) -> NodeId {
    let both_ways = vec![in_list(reader, left, &[right]), in_list(reader, right, &[left])];
    condition(reader, Kind::All(both_ways.clone()), both_ways)
}

/// It pins only `tested`: a value in the list need not be the one that is equal.
pub fn in_list(reader: &mut Reader, tested: NodeId, list: &[NodeId]) -> NodeId {
    let (common, nodes) = types::unify(reader, &[&[tested], list].concat());
    let Some(common) = common.filter(|it| !it.is_array && !reader.facts.has_own_equality) else {
        return condition(reader, Kind::Computed, nodes);
    };
    // A string that is compared with a text is no time, whatever it says.
    let is_read = |node: &NodeId| {
        common.family != Family::Text
            || !matches!(reader.graph[reader.graph.bare(*node)].kind, Kind::Literal(_))
    };
    let needs = nodes.iter().copied().filter(is_read).collect();
    let values = types::one_of(reader, &nodes[1..], Vec::new());
    condition(reader, Kind::Among { column: nodes[0], values }, needs)
}

pub fn in_subquery(reader: &mut Reader, scope: &Scope, tested: &Expr, subquery: &Query) -> NodeId {
    let tested = expression::operand(reader, scope, tested);
    let rows = query::query(reader, scope, subquery);
    let (mut parts, needs) = (rows.conditions(), [rows.everything(), vec![tested]].concat());
    let item = from::derived(reader, rows);
    if let [(_, only)] = item.columns[..] {
        parts.push(equality(reader, tested, only));
    }
    condition(reader, Kind::Member { item: item.id, parts }, needs)
}

/// `now()` itself. An answer that needs it is unwatched, and a crossing does not need it.
pub fn clock(reader: &mut Reader, shift: Option<Shift>, sql: &str) -> NodeId {
    let unclear = reader.unwatched(Reason::Clock, sql);
    reader.graph.add(Kind::Clock(shift), Some(Family::Moment.scalar()), vec![unclear])
}

pub fn is_clock(reader: &Reader, node: NodeId) -> bool {
    matches!(reader.graph[reader.graph.bare(node)].kind, Kind::Clock(_))
        && reader.graph[node].value_type == Some(Family::Moment.scalar())
}

pub fn shifted_clock(
    reader: &mut Reader,
    node: NodeId,
    amount: &Expr,
    is_subtracted: bool,
) -> Option<NodeId> {
    let interval = fixed_interval(amount)?;
    let is_unshifted = matches!(reader.graph[reader.graph.bare(node)].kind, Kind::Clock(None));
    let sql = format!("now() {} {amount}", if is_subtracted { '-' } else { '+' });
    (is_unshifted && is_clock(reader, node))
        .then(|| clock(reader, Some(Shift { interval, is_subtracted }), &sql))
}

fn fixed_interval(expr: &Expr) -> Option<String> {
    let string =
        |expr: &Expr| if let Expr::Value(value) = expr { value.value.clone().into_string() } else { None };
    let text = match expr {
        Expr::Nested(inner) => return fixed_interval(inner),
        Expr::Interval(interval) if interval.leading_field.is_none() => string(&interval.value)?,
        Expr::Cast { expr, data_type: DataType::Interval { fields: None, precision: None }, .. } => {
            string(expr)?
        }
        _ => return None,
    };
    let lower = text.to_ascii_lowercase();
    let is_fixed = |unit: &str| {
        unit.is_empty()
            || FIXED_UNITS.iter().any(|it| [Some(unit), unit.strip_suffix('s')].contains(&Some(it)))
    };
    // `1-2` is a year and two months.
    let has_months = text.as_bytes().windows(2).any(|pair| pair[0].is_ascii_digit() && pair[1] == b'-');
    (lower.split(|letter: char| !letter.is_alphabetic()).all(is_fixed) && !has_months).then_some(text)
}

/// One of `<`, `<=`, `>` and `>=`.
pub fn order(reader: &mut Reader, left: NodeId, right: NodeId) -> NodeId {
    let crossing = crossings(reader, left, right).or_else(|| crossings(reader, right, left));
    condition(reader, Kind::Computed, crossing.unwrap_or_else(|| vec![left, right]))
}

/// What a comparison needs in place of the clock.
fn crossings(reader: &mut Reader, column: NodeId, clock: NodeId) -> Option<Vec<NodeId>> {
    let Kind::Clock(shift) = &reader.graph[reader.graph.bare(clock)].kind else { return None };
    let (shift, mut needs) = (shift.clone(), vec![column]);
    for (table, place) in stored_columns(reader, column).filter(|_| is_clock(reader, clock))? {
        let relation = reader.graph.table(table)?.relation.clone();
        needs.push(if relation.columns[place].may_read {
            reader.graph.add(Kind::Crossing { table, column: place, shift: shift.clone() }, None, Vec::new())
        } else {
            reader.unwatched(Reason::NoRight, &format!("{relation}.{}", relation.columns[place].name))
        });
    }
    Some(needs)
}

/// The columns of tables in one of which the `timestamptz` that `node` has must stand, if there are such.
fn stored_columns(reader: &Reader, node: NodeId) -> Option<BTreeSet<(ItemId, usize)>> {
    let (graph, mut found, mut seen, mut open) =
        (&reader.graph, BTreeSet::new(), BTreeSet::new(), vec![node]);
    while let Some(node) = open.pop() {
        match &graph[node].kind {
            _ if !seen.insert(node) => {}
            _ if graph[node].value_type != Some(Family::Moment.scalar()) => return None,
            Kind::Literal(None) => {}
            Kind::Same(inner) => open.push(*inner),
            Kind::OneOf { values, .. } => open.extend(values),
            Kind::Column(item, place) => match &graph.items[item.0] {
                Item::Table(_) => drop(found.insert((*item, *place))),
                Item::Derived(arms) => open.extend(arms.iter().map(|arm| arm.outputs[*place].node)),
            },
            _ => return None,
        }
    }
    Some(found)
}
