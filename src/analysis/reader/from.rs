//! Reads a FROM: its tables, views, subqueries and functions, and which of them each join's condition may pin.

use std::sync::Arc;

use sqlparser::ast::{JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor, TableWithJoins};
use sqlparser::tokenizer::Token;

use super::expression::{self, expression};
use super::names::{self, NamedItem, Names, Scope};
use super::query::{self, Rows};
use super::{Context, Reader, call, compare, policy, types};
use crate::analysis::facts::{RelationFacts, TableKind};
use crate::analysis::graph::{Cause, Item, ItemId, Kind, NodeId, Reason, TableItem};
use crate::analysis::text;

/// One item of a FROM, or several that are joined.
#[derive(Default)]
pub struct Joined {
    pub names: Names,
    pub items: Vec<ItemId>,
    /// All that decides which rows it has.
    pub needs: Vec<NodeId>,
    /// These are true for each of its rows.
    pub conditions: Vec<NodeId>,
    /// It is one subquery, in which no two rows are equal in these columns.
    key: Option<Vec<NodeId>>,
}

/// Which side of a join keeps its rows that match nothing.
#[derive(Clone, Copy, PartialEq)]
enum Keeps {
    Neither,
    Left,
    Right,
    Both,
}

pub fn clause(reader: &mut Reader, outer: &Scope, from: &[TableWithJoins]) -> Joined {
    let mut all = Joined::default();
    for tree in from {
        let next = joins(reader, outer, &all.names, tree);
        all = join(reader, outer, all, next, Keeps::Neither, &JoinConstraint::None);
    }
    all
}

/// A LATERAL item sees `preceding`.
fn joins(reader: &mut Reader, outer: &Scope, preceding: &Names, tree: &TableWithJoins) -> Joined {
    let mut left = factor(reader, outer, preceding, &tree.relation);
    for next in &tree.joins {
        let (keeps, constraint) = match &next.join_operator {
            JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
                (Keeps::Neither, on)
            }
            JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (Keeps::Left, on),
            JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (Keeps::Right, on),
            JoinOperator::FullOuter(on) => (Keeps::Both, on),
            _ => (Keeps::Both, &JoinConstraint::None),
        };
        // In `a JOIN b JOIN c ON x ON y`, the first join has its condition last.
        let is_cross = matches!(next.join_operator, JoinOperator::CrossJoin(_));
        reader.text.is_unclear |= is_cross != (*constraint == JoinConstraint::None);
        let right = factor(reader, outer, &preceding.clone().and(&left.names), &next.relation);
        left = join(reader, outer, left, right, keeps, constraint);
    }
    left
}

fn join(
    reader: &mut Reader,
    outer: &Scope,
    left: Joined,
    right: Joined,
    keeps: Keeps,
    on: &JoinConstraint,
) -> Joined {
    let mut names = left.names.clone().and(&right.names);
    let shared: Vec<_> = match on {
        JoinConstraint::Using(columns) => {
            columns.iter().filter_map(|column| qualified_name(reader, column)).map(|it| it.1).collect()
        }
        JoinConstraint::Natural => {
            reader.text.is_unclear |= names.is_open;
            let all = left.names.columns.iter().map(|(name, _)| name.clone());
            all.filter(|name| names::find(&right.names.columns, name).is_some()).collect()
        }
        JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
        JoinConstraint::UsingAlias(..) => {
            reader.text.is_unclear = true;
            Vec::new()
        }
    };
    let mut tests = Vec::new();
    if let JoinConstraint::On(test) = on {
        tests.push(expression(reader, &outer.with_names(names.clone()), test));
    }
    names.columns.retain(|(name, _)| !shared.contains(name));
    for (place, name) in shared.into_iter().enumerate() {
        let [Some(first), Some(second)] = [&left, &right].map(|side| names::find(&side.names.columns, &name))
        else {
            reader.text.is_unclear = true;
            break;
        };
        tests.push(compare::equality(reader, first, second));
        let merged = match keeps {
            _ if reader.graph[first].value_type != reader.graph[second].value_type => {
                reader.graph.computed(vec![first, second])
            }
            Keeps::Neither | Keeps::Left => first,
            Keeps::Right => second,
            Keeps::Both => types::one_of(reader, &[first, second], Vec::new()),
        };
        names.columns.insert(place, (name, merged));
    }
    let test = reader.graph.add(Kind::All(tests.clone()), None, tests);
    let items = [&left.items[..], &right.items].concat();
    let (pinned, conditions) = match keeps {
        Keeps::Neither => (&items[..], [left.conditions, right.conditions.clone(), vec![test]].concat()),
        Keeps::Left => (&right.items[..], left.conditions),
        Keeps::Right => (&left.items[..], right.conditions.clone()),
        Keeps::Both => (&[][..], Vec::new()),
    };
    reader.graph.add_filter(pinned, test);

    let mut needs = left.needs;
    match &right.names.items[..] {
        // Each row on the left stays exactly one row, so the right side matters only to those who read its columns.
        [only] if keeps == Keeps::Left && matches_at_most_one(reader, &right, &left.items, test) => {
            reader.graph.nodes[only.rows.0].needs.push(test);
        }
        _ => needs.extend(right.needs.into_iter().chain([test])),
    }
    Joined { names, items, needs, conditions, key: None }
}

/// Whether `test` equates each column of the key of `right` with a column of the items `left`.
fn matches_at_most_one(reader: &Reader, right: &Joined, left: &[ItemId], test: NodeId) -> bool {
    let (graph, mut equated, mut open) = (&reader.graph, Vec::new(), vec![test]);
    while let Some(node) = open.pop() {
        match &graph[node].kind {
            Kind::All(parts) => open.extend(parts),
            Kind::Among { column, values } => {
                if let Kind::OneOf { values, .. } = &graph[*values].kind
                    && let [other] = values[..]
                    && graph.item_of(other).is_some_and(|item| left.contains(&item))
                {
                    equated.push(graph.bare(*column));
                }
            }
            _ => {}
        }
    }
    right.key.as_ref().is_some_and(|key| key.iter().all(|column| equated.contains(column)))
}

fn factor(reader: &mut Reader, outer: &Scope, preceding: &Names, factor: &TableFactor) -> Joined {
    let lateral = || outer.with_names(preceding.clone());
    let (rows, name, alias, is_numbered) = match factor {
        TableFactor::NestedJoin { table_with_joins, alias: None } => {
            return joins(reader, outer, preceding, table_with_joins);
        }
        TableFactor::Table { name, alias, args: None, sample: None, with_hints, .. }
            if with_hints.is_empty() =>
        {
            let (schema, name) = qualified_name(reader, name).unwrap_or_default();
            if let Some((table, scope)) = outer.common_table(&name).filter(|_| schema.is_none()) {
                (query::common_table(reader, table, scope), name, alias, false)
            } else {
                let candidates = reader.candidates(schema.as_deref(), &name);
                match candidates.iter().filter_map(|named| named.relation.as_ref()).collect::<Vec<_>>()[..] {
                    [only] => {
                        if !reader.calls.is_empty() && *reader.context.table_role == *reader.facts.role {
                            reader.read_by_session.insert(only.oid);
                        }
                        let item = relation(reader, only);
                        return aliased(reader, item, alias.as_ref());
                    }
                    _ => (query::unclear(reader), name, alias, false),
                }
            }
        }
        TableFactor::Derived { lateral: is_lateral, subquery, alias, sample: None } => {
            let scope = if *is_lateral { lateral() } else { outer.clone() };
            (query::query(reader, &scope, subquery), String::new(), alias, false)
        }
        TableFactor::Table { name, alias, args: Some(args), with_ordinality, .. } => {
            let (rows, name) = call::in_from(reader, &lateral(), name, &args.args, alias.as_ref());
            (rows, name, alias, *with_ordinality)
        }
        TableFactor::Function { name, args, with_ordinality, alias, .. } => {
            let (rows, name) = call::in_from(reader, &lateral(), name, args, alias.as_ref());
            (rows, name, alias, *with_ordinality)
        }
        TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
            let arrays = expression::all(reader, &lateral(), array_exprs);
            (call::unnest(reader, arrays, alias.as_ref()), "unnest".into(), alias, *with_ordinality)
        }
        _ => (query::unclear(reader), String::new(), &None, false),
    };
    let rows = if is_numbered { numbered(reader, rows) } else { rows };
    let (key, is_one_row) = (rows.key.clone(), rows.is_one_row);
    let item = NamedItem { name, ..derived(reader, rows) };
    let key = key.map(|places| places.iter().map(|place| item.columns[*place].1).collect());
    let joined = aliased(reader, item, alias.as_ref());
    Joined { key, needs: if is_one_row { Vec::new() } else { joined.needs }, ..joined }
}

fn numbered(reader: &mut Reader, mut rows: Rows) -> Rows {
    rows.close(reader, "WITH ORDINALITY");
    let number = Rows::of_values(vec![(None, rows.rows)], rows.rows).arms[0].outputs[0];
    rows.arms.iter_mut().for_each(|arm| arm.outputs.push(number));
    if !rows.arms.is_empty() {
        rows.names.push(Some("ordinality".into()));
    }
    rows
}

/// Accounts for the words of a name, and gives its schema and its last part.
pub fn qualified_name(reader: &mut Reader, name: &ObjectName) -> Option<(Option<String>, String)> {
    let parts: Option<Vec<_>> = name.0.iter().map(|part| Some(reader.account(part.as_ident()?))).collect();
    let found = match parts.as_deref() {
        Some([name]) => Some((None, name.clone())),
        Some([schema, name]) => Some((Some(schema.clone()), name.clone())),
        _ => None,
    };
    reader.text.is_unclear |= found.is_none();
    found
}

fn aliased(reader: &mut Reader, mut item: NamedItem, alias: Option<&TableAlias>) -> Joined {
    if let Some(alias) = alias {
        item.name = reader.account(&alias.name);
        for (place, column) in alias.columns.iter().enumerate() {
            let name = reader.account(&column.name);
            match item.columns.get_mut(place) {
                Some((known, _)) => *known = name,
                None => item.columns.push((name, reader.graph.computed(vec![item.whole_row]))),
            }
        }
    }
    reader.text.items.push(item.clone());
    Joined { items: vec![item.id], needs: vec![item.rows], names: item.into(), ..Joined::default() }
}

pub fn derived(reader: &mut Reader, mut rows: Rows) -> NamedItem {
    let (id, mut columns) = (ItemId(reader.graph.items.len()), Vec::new());
    let mut needs = vec![rows.rows];
    // A column whose name is not known could be meant by any word. And under a handler, its error would count.
    if rows.names.contains(&None) || reader.context.unpinnable == Some(Reason::Handler) {
        needs = rows.everything();
    }
    let present = reader.graph.computed(needs);
    for (place, name) in rows.names.iter().enumerate() {
        let (value_type, nodes) = types::unify(reader, &rows.column(place));
        rows.arms.iter_mut().zip(&nodes).for_each(|(arm, node)| arm.outputs[place].node = *node);
        let column = reader.graph.add(Kind::Column(id, place), value_type, [nodes, vec![present]].concat());
        columns.push((name.clone().unwrap_or_default(), column));
    }
    let whole_row = reader.graph.computed(columns.iter().map(|(_, node)| *node).chain([present]).collect());
    let is_open = rows.arms.is_empty() || rows.names.contains(&None);
    reader.graph.add_item(Item::Derived(rows.arms));
    NamedItem { id, name: String::new(), columns, is_open, rows: present, whole_row }
}

pub fn relation(reader: &mut Reader, relation: &Arc<RelationFacts>) -> NamedItem {
    reader.relations.insert(relation.clone());
    reader.has_misdeclared_code |= reader.context.is_immutable && relation.kind != TableKind::Composite;
    let unseen = |reader: &mut Reader, reason| Rows::blurred(reader.unwatched(reason, &relation.to_string()));
    let rows = match relation.kind {
        TableKind::Table => {
            let item = table(reader, relation);
            policy::apply(reader, relation, &item);
            return item;
        }
        TableKind::View => view(reader, relation),
        TableKind::Composite => Rows::blurred(reader.graph.computed(Vec::new())),
        TableKind::Materialized => unseen(reader, Reason::Materialized),
        TableKind::Foreign => unseen(reader, Reason::Foreign),
        TableKind::Parent => unseen(reader, Reason::Parent),
        TableKind::Sequence | TableKind::System => unseen(reader, Reason::System),
    };
    let columns = relation.columns.iter().map(|column| (column.name.clone(), column.value_type()));
    let rows = rows.declared(reader, columns.collect());
    NamedItem { name: relation.name.clone(), ..derived(reader, rows) }
}

fn view(reader: &mut Reader, view: &RelationFacts) -> Rows {
    let table_role = if view.is_invoker { reader.context.role.clone() } else { view.owner.as_str().into() };
    reader.within(Context { table_role, ..reader.printed(format!("the view {view}")) }, |reader| {
        reader.read(view.definition.as_deref().unwrap_or_default(), |reader, tokens| {
            let query = tokens.split(|token| token.token == Token::SemiColon).next().unwrap_or_default();
            reader.statement(query, &Scope::default(), Vec::new())
        })
    })
}

pub fn table(reader: &mut Reader, relation: &Arc<RelationFacts>) -> NamedItem {
    let (graph, mut columns) = (&mut reader.graph, Vec::new());
    let id = ItemId(graph.items.len());
    let rows = graph.add(Kind::Rows(id), None, Vec::new());
    for (place, column) in relation.columns.iter().enumerate() {
        columns
            .push((column.name.clone(), graph.add(Kind::Column(id, place), column.value_type(), vec![rows])));
    }
    let whole_row = graph.add(Kind::WholeRow(id), None, vec![rows]);
    let reason = reader.context.unpinnable.unwrap_or(Reason::NoEquality);
    graph.add_item(Item::Table(TableItem {
        relation: relation.clone(),
        columns: columns.iter().map(|(_, node)| *node).collect(),
        cause: Cause { reason, sql: reader.text.quote.clone(), place: reader.context.place.clone() },
    }));
    NamedItem { id, name: relation.name.clone(), columns, is_open: false, rows, whole_row }
}

/// A node that needs all of a relation that a word names, where its role is not known.
pub fn scanned(reader: &mut Reader, found: &Arc<RelationFacts>) -> NodeId {
    let item = relation(reader, found);
    if let Item::Table(table) = &mut reader.graph.items[item.id.0] {
        table.cause.reason = Reason::Unparsed;
    }
    item.whole_row
}

/// The name that the one column of a function in a FROM has.
pub fn column_of_function(function: &str, alias: Option<&TableAlias>) -> String {
    alias.map_or(function.into(), |alias| text::name(&alias.name))
}
