//! Reads queries: WITH, the set operations and SELECT, and the barriers that a pin from outside cannot pass.

use std::rc::Rc;

use sqlparser::ast::{
    Cte, Distinct, Expr, GroupByExpr, ObjectNamePart, OrderByKind, Query, Select, SelectFlavor, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, SetOperator, SetQuantifier, Value, With,
};

use super::expression::{self, expression};
use super::names::{CommonTable, Level, Names, Scope};
use super::{Reader, from, types};
use crate::analysis::facts::ValueType;
use crate::analysis::graph::{Arm, Item, ItemId, Kind, NodeId, Output, Reason};
use crate::analysis::text;

/// What a query gives.
#[derive(Clone)]
pub struct Rows {
    /// `None` where the name that Postgres gives a column is not known.
    pub names: Vec<Option<String>>,
    /// There are none if the columns are not known. Then `rows` needs them all.
    pub arms: Vec<Arm>,
    /// It needs all that decides which rows there are, and their order.
    pub rows: NodeId,
    /// No two rows are equal in the columns at these places.
    pub key: Option<Vec<usize>>,
    pub is_one_row: bool,
}

/// What has been met in the SELECT that is being read, outside its subqueries.
#[derive(Default)]
pub struct SelectMarks {
    pub items: Vec<ItemId>,
    pub has_window: bool,
    pub has_own_aggregate: bool,
}

impl Rows {
    pub fn blurred(rows: NodeId) -> Self {
        Self { names: Vec::new(), arms: Vec::new(), rows, key: None, is_one_row: false }
    }

    /// Rows whose columns have these values.
    pub fn of_values(columns: Vec<(Option<String>, NodeId)>, rows: NodeId) -> Self {
        let outputs = columns.iter().map(|(_, node)| Output { node: *node, takes_pins: false }).collect();
        let names = columns.into_iter().map(|(name, _)| name).collect();
        Self { names, arms: vec![Arm { outputs, ..Arm::default() }], ..Self::blurred(rows) }
    }

    pub fn column(&self, place: usize) -> Vec<NodeId> {
        self.arms.iter().map(|arm| arm.outputs[place].node).collect()
    }

    /// The same for its one column, and nothing if it has not exactly one.
    pub fn column_if_only(&self) -> Vec<NodeId> {
        if self.names.len() == 1 { self.column(0) } else { Vec::new() }
    }

    pub fn everything(&self) -> Vec<NodeId> {
        self.arms.iter().flat_map(|arm| &arm.outputs).map(|output| output.node).chain([self.rows]).collect()
    }

    /// What is true if there is a row.
    pub fn conditions(&self) -> Vec<NodeId> {
        if let [only] = &self.arms[..] { only.conditions.clone() } else { Vec::new() }
    }

    pub fn needing(self, reader: &mut Reader, mut needs: Vec<NodeId>) -> Self {
        needs.push(self.rows);
        Self { rows: reader.graph.computed(needs), ..self }
    }

    /// No pin from outside gets past `barrier`, which is named for a person.
    pub fn close(&mut self, reader: &mut Reader, barrier: &'static str) {
        for arm in &mut self.arms {
            arm.outputs.iter_mut().for_each(|output| output.takes_pins = false);
            blame(reader, &arm.items, barrier);
        }
    }

    /// The same rows with the names and the types that a view or a function declares.
    pub fn declared(mut self, reader: &mut Reader, columns: Vec<(String, Option<ValueType>)>) -> Self {
        if self.arms.is_empty() || self.names.len() != columns.len() {
            let all = reader.graph.computed(self.everything());
            self = Self::of_values(vec![(None, all); columns.len()], all);
        }
        for (place, (name, value_type)) in columns.into_iter().enumerate() {
            // The arms of a UNION are first converted to the type that they have in common.
            let (common, nodes) = types::unify(reader, &self.column(place));
            for (arm, node) in self.arms.iter_mut().zip(nodes) {
                let node = if common.is_some() { node } else { reader.graph.computed(vec![node]) };
                arm.outputs[place].node = types::convert(reader, node, value_type);
            }
            self.names[place] = Some(name);
        }
        self
    }
}

fn blame(reader: &mut Reader, items: &[ItemId], barrier: &'static str) {
    for item in items {
        if let Item::Table(table) = &mut reader.graph.items[item.0]
            && table.cause.reason == Reason::NoEquality
        {
            table.cause.reason = Reason::Barrier(barrier);
        }
    }
}

/// The value of a subquery in an expression.
pub fn value(reader: &mut Reader, rows: &Rows) -> NodeId {
    if rows.names.len() != 1 {
        return reader.graph.computed(rows.everything());
    }
    let (value_type, values) = types::unify(reader, &rows.column(0));
    let conditions =
        if values.len() == 1 { [rows.conditions(), values.clone()].concat() } else { Vec::new() };
    reader.graph.add(Kind::OneOf { values, conditions }, value_type, rows.everything())
}

pub fn query(reader: &mut Reader, scope: &Scope, query: &Query) -> Rows {
    let read = reader.deeper(|reader| {
        let scope = query.with.as_ref().map_or(scope.clone(), |with| with_common_tables(reader, scope, with));
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(order)) => order.iter().map(|sort| &sort.expr).collect(),
            Some(OrderByKind::All(_)) => return unclear(reader),
            None => Vec::new(),
        };
        let mut rows = body(reader, &scope, &query.body, &order);
        let mut limits = expression::parts(reader, &scope, &query.limit_clause);
        limits.extend(expression::parts(reader, &scope, &query.fetch));
        if query.limit_clause.is_some() || query.fetch.is_some() {
            rows.close(reader, "LIMIT");
            rows.is_one_row = false;
        }
        reader.text.is_unclear |= !query.locks.is_empty()
            || !query.pipe_operators.is_empty()
            || query.for_clause.is_some()
            || query.settings.is_some()
            || query.format_clause.is_some();
        rows.needing(reader, limits)
    });
    read.unwrap_or_else(Rows::blurred)
}

pub fn unclear(reader: &mut Reader) -> Rows {
    reader.text.is_unclear = true;
    Rows::blurred(reader.graph.computed(Vec::new()))
}

fn with_common_tables(reader: &mut Reader, scope: &Scope, with: &With) -> Scope {
    let all: Rc<[Rc<Cte>]> = with.cte_tables.iter().cloned().map(Rc::new).collect();
    all.iter().fold(scope.clone(), |scope, definition| {
        let name = reader.account(&definition.alias.name);
        reader.text.common_tables.push(name.clone());
        let siblings = with.recursive.then(|| all.clone());
        scope.with(Level::With(CommonTable { name, definition: Some(definition.clone()), siblings }))
    })
}

/// Each use of a common table is read anew, as each has pins of its own. `scope` is that of its definition.
pub fn common_table(reader: &mut Reader, table: &CommonTable, scope: &Scope) -> Rows {
    let Some(definition) = &table.definition else { return Rows::blurred(reader.graph.computed(Vec::new())) };
    let mut scope = scope.clone();
    for sibling in table.siblings.iter().flat_map(|siblings| siblings.iter()) {
        let name = text::name(&sibling.alias.name);
        let definition = (name != table.name).then(|| sibling.clone());
        scope = scope.with(Level::With(CommonTable { name, definition, ..table.clone() }));
    }
    let mut rows = query(reader, &scope, &definition.query);
    for (place, column) in definition.alias.columns.iter().enumerate() {
        let name = reader.account(&column.name);
        rows.names.get_mut(place).into_iter().for_each(|known| *known = Some(name.clone()));
    }
    if table.siblings.is_none() {
        return rows;
    }
    rows.close(reader, "WITH RECURSIVE");
    let everything = rows.everything();
    rows.needing(reader, everything)
}

fn body(reader: &mut Reader, scope: &Scope, body: &SetExpr, order: &[&Expr]) -> Rows {
    let rows = match body {
        SetExpr::Select(found) => {
            let outer = (std::mem::take(&mut reader.select), reader.text.quote.clone());
            let rows = select(reader, scope, found, order);
            (reader.select, reader.text.quote) = outer;
            return rows;
        }
        // Postgres moves an ORDER BY into the brackets, where it can name columns that are not among the outputs.
        SetExpr::Query(_) if !order.is_empty() => unclear(reader),
        SetExpr::Query(inner) => query(reader, scope, inner),
        SetExpr::SetOperation { left, op, set_quantifier, right } => {
            let sides =
                [left, right].map(|side| reader.deeper(|reader| self::body(reader, scope, side, &[])));
            let keeps_all = *op == SetOperator::Union && *set_quantifier == SetQuantifier::All;
            combined(reader, sides.map(|side| side.unwrap_or_else(Rows::blurred)).into(), keeps_all)
        }
        SetExpr::Values(values) => {
            let mut rows = Vec::new();
            for row in &values.rows {
                let cells = expression::all(reader, scope, &row.content).into_iter().enumerate();
                let columns =
                    cells.map(|(place, node)| (Some(format!("column{}", place + 1)), node)).collect();
                rows.push(Rows::of_values(columns, reader.graph.computed(Vec::new())));
            }
            combined(reader, rows, true)
        }
        _ => unclear(reader),
    };
    let needs = if order.is_empty() { Vec::new() } else { rows.everything() };
    rows.needing(reader, needs)
}

/// The rows of a set operation. A test of a column commutes with each of them.
fn combined(reader: &mut Reader, parts: Vec<Rows>, keeps_all: bool) -> Rows {
    let names = parts.first().map(|first| first.names.clone()).unwrap_or_default();
    let are_alike = parts.iter().all(|part| !part.arms.is_empty() && part.names.len() == names.len());
    let needed = |part: &Rows| if keeps_all && are_alike { vec![part.rows] } else { part.everything() };
    let rows = Rows::blurred(reader.graph.computed(parts.iter().flat_map(needed).collect()));
    if are_alike {
        Rows { names, arms: parts.into_iter().flat_map(|part| part.arms).collect(), ..rows }
    } else {
        rows
    }
}

fn is_postgres(select: &Select) -> bool {
    let has_other_clause = select.top.is_some()
        || select.into.is_some()
        || select.exclude.is_some()
        || select.prewhere.is_some()
        || select.qualify.is_some()
        || !select.lateral_views.is_empty()
        || !select.connect_by.is_empty()
        || !select.cluster_by.is_empty()
        || !select.distribute_by.is_empty()
        || !select.sort_by.is_empty();
    !has_other_clause && select.flavor == SelectFlavor::Standard
}

fn select(reader: &mut Reader, outer: &Scope, select: &Select, order: &[&Expr]) -> Rows {
    let GroupByExpr::Expressions(groups, modifiers) = &select.group_by else { return unclear(reader) };
    reader.text.is_unclear |= !is_postgres(select) || !modifiers.is_empty();
    if !select.from.is_empty() {
        let from = select.from.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let test = select.selection.as_ref().map(|test| format!(" WHERE {test}")).unwrap_or_default();
        reader.text.quote = text::quote(&format!("FROM {from}{test}")).into();
    }
    let from::Joined { names, items, mut needs, mut conditions, .. } =
        from::clause(reader, outer, &select.from);
    let scope = &outer.with_names(names.clone());
    reader.select.items.clone_from(&items);
    if let Some(test) = &select.selection {
        let test = expression(reader, scope, test);
        reader.graph.add_filter(&items, test);
        needs.push(test);
        conditions.push(test);
    }

    let (aggregates, set_calls, guards) = (reader.aggregates, reader.set_calls, reader.guards);
    let (columns, is_whole) = projection(reader, scope, &names, &select.projection, &mut needs);
    let has_guard = reader.guards > guards;
    let mut named = |exprs: &mut dyn Iterator<Item = &Expr>| -> Vec<Option<NodeId>> {
        exprs.map(|expr| output_or_input(reader, scope, &columns, expr, &mut needs)).collect()
    };
    let keys = named(&mut groups.iter());
    named(&mut order.iter().copied());
    let distinct_on =
        if let Some(Distinct::On(keys)) = &select.distinct { Some(named(&mut keys.iter())) } else { None };
    needs.extend(expression::parts(reader, scope, &select.having));
    needs.extend(expression::parts(reader, scope, &select.named_window));
    if select.distinct == Some(Distinct::Distinct) || !is_whole || has_guard {
        needs.extend(columns.iter().map(|(_, node)| node));
    }
    if !is_whole {
        return Rows::blurred(reader.graph.computed(needs));
    }
    // An aggregate gives a row even where none met the conditions.
    if reader.aggregates > aggregates || !groups.is_empty() || select.having.is_some() {
        conditions.clear();
    }

    let is_key = |node: &NodeId| distinct_on.as_ref().is_none_or(|keys| keys.contains(&Some(*node)));
    let outputs = columns.iter().map(|(_, node)| Output { node: *node, takes_pins: is_key(node) }).collect();
    let has_sets = groups.iter().any(|key| {
        let is_call = matches!(key, Expr::Function(_))
            && ["rollup", "cube"].contains(&&*column_name(key).unwrap_or_default());
        is_call || matches!(key, Expr::GroupingSets(_) | Expr::Cube(_) | Expr::Rollup(_) | Expr::Tuple(_))
    });
    let is_aggregated = reader.select.has_own_aggregate || !groups.is_empty();
    let place_of = |key: &Option<NodeId>| columns.iter().position(|(_, node)| Some(*node) == *key);
    let key = keys.iter().map(place_of).collect::<Option<Vec<_>>>();
    let key = key.filter(|_| is_aggregated && !has_sets && reader.set_calls == set_calls);
    if distinct_on.is_some() {
        blame(reader, &items, "DISTINCT ON");
    }
    let mut rows = Rows {
        names: columns.into_iter().map(|(name, _)| name).collect(),
        arms: vec![Arm { items, outputs, conditions }],
        rows: reader.graph.computed(needs),
        is_one_row: key.is_some() && groups.is_empty() && select.having.is_none(),
        key,
    };
    if has_sets || reader.select.has_window {
        rows.close(reader, if has_sets { "grouping sets" } else { "window function" });
    }
    rows
}

/// The outputs, and whether those are all. One that can multiply the rows is added to `needs`.
fn projection(
    reader: &mut Reader,
    scope: &Scope,
    names: &Names,
    items: &[SelectItem],
    needs: &mut Vec<NodeId>,
) -> (Vec<(Option<String>, NodeId)>, bool) {
    let (mut columns, mut is_whole) = (Vec::new(), true);
    for item in items {
        let (name, expr) = match item {
            SelectItem::UnnamedExpr(expr) => (column_name(expr), expr),
            SelectItem::ExprWithAlias { expr, alias } => (Some(reader.account(alias)), expr),
            _ => {
                let starred = starred(reader, scope, names, item);
                reader.text.is_unclear |= starred.is_none();
                let starred = starred.unwrap_or_default();
                columns.extend(starred.columns.into_iter().map(|(name, node)| (Some(name), node)));
                if starred.is_open {
                    needs.extend(starred.items.iter().map(|item| item.whole_row));
                    is_whole = false;
                }
                continue;
            }
        };
        let set_calls = reader.set_calls;
        let node = expression(reader, scope, expr);
        if reader.set_calls > set_calls {
            needs.push(node);
        }
        // `(row).*` is several columns.
        is_whole &= !expr.to_string().trim_end_matches(')').ends_with(".*") || name.is_some();
        columns.push((name, node));
    }
    (columns, is_whole)
}

/// What `*` or `name.*` stands for.
fn starred(reader: &mut Reader, scope: &Scope, names: &Names, item: &SelectItem) -> Option<Names> {
    match item {
        SelectItem::Wildcard(options) if options.to_string().is_empty() => Some(names.clone()),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
            let [ObjectNamePart::Identifier(ident)] = &name.0[..] else { return None };
            let name = reader.account(ident);
            let is_sure = options.to_string().is_empty() && reader.context.variables.get(&name).is_none();
            Some(scope.item(&name).filter(|_| is_sure)?.clone().into())
        }
        _ => None,
    }
}

/// The name that Postgres gives an output that has no alias, where that is sure.
fn column_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(last) => Some(text::name(last)),
        Expr::CompoundIdentifier(idents) => idents.last().map(text::name),
        Expr::Function(function) => function.name.0.last()?.as_ident().map(text::name),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => column_name(inner),
        _ => None,
    }
}

/// An item of GROUP BY, ORDER BY or DISTINCT ON, which may name an output. All that it could mean is added to
/// `needs`. It gives the node if there is only one.
fn output_or_input(
    reader: &mut Reader,
    scope: &Scope,
    columns: &[(Option<String>, NodeId)],
    mut expr: &Expr,
    needs: &mut Vec<NodeId>,
) -> Option<NodeId> {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    let mut meant = Vec::new();
    match expr {
        Expr::Value(value) if matches!(value.value, Value::Number(..)) => {
            let place = value.to_string().parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            meant.extend(place.and_then(|place| columns.get(place)).map(|(_, node)| *node));
        }
        Expr::Identifier(ident) => {
            let name = text::name(ident);
            let named = columns.iter().filter(|(known, _)| known.as_ref().is_none_or(|known| *known == name));
            meant.extend(named.map(|(_, node)| *node));
            meant.push(expression(reader, scope, expr));
        }
        // The items of grouping sets may name outputs too.
        Expr::GroupingSets(_) | Expr::Cube(_) | Expr::Rollup(_) | Expr::Tuple(_) => {
            meant.extend(columns.iter().map(|(_, node)| *node));
            meant.push(expression(reader, scope, expr));
        }
        _ => meant.push(expression(reader, scope, expr)),
    }
    needs.extend(&meant);
    meant.first().copied().filter(|first| meant.iter().all(|other| other == first))
}
