//! Reads expressions. One that is not known here needs all of its parts, and says nothing of its value.

use std::ops::ControlFlow;

use sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, DataType, Expr, InTarget, Query, UnaryOperator, Value,
    ValueWithSpan, Visit, Visitor,
};

use super::names::{self, Scope};
use super::{Reader, call, compare, query, setting, types};
use crate::analysis::facts::Family;
use crate::analysis::graph::{Kind, NodeId, Operation, Reason};
use crate::analysis::text;

pub fn expression(reader: &mut Reader, scope: &Scope, expr: &Expr) -> NodeId {
    reader.deeper(|reader| read(reader, scope, expr)).unwrap_or_else(|too_large| too_large)
}

pub fn all(reader: &mut Reader, scope: &Scope, exprs: &[Expr]) -> Vec<NodeId> {
    exprs.iter().map(|expr| expression(reader, scope, expr)).collect()
}

/// What an operator takes that binds tighter than AND. If the parser has put an AND there, it has misread.
pub fn operand(reader: &mut Reader, scope: &Scope, expr: &Expr) -> NodeId {
    reader.text.is_unclear |=
        matches!(expr, Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. });
    expression(reader, scope, expr)
}

fn read(reader: &mut Reader, scope: &Scope, expr: &Expr) -> NodeId {
    let boolean = Some(Family::Boolean.scalar());
    match expr {
        Expr::Identifier(ident) => names::resolve(reader, scope, std::slice::from_ref(ident)),
        Expr::CompoundIdentifier(idents) => names::resolve(reader, scope, idents),
        Expr::CompoundFieldAccess { root, access_chain } => access(reader, scope, root, access_chain),
        Expr::Nested(inner) => expression(reader, scope, inner),
        Expr::Value(value) => literal(reader, value),
        Expr::TypedString(typed) => {
            let value = literal(reader, &typed.value);
            cast(reader, value, &typed.data_type)
        }
        Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None } => {
            let value = expression(reader, scope, expr);
            cast(reader, value, data_type)
        }
        Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
            let parts: Vec<_> =
                chained(expr, op).into_iter().map(|part| expression(reader, scope, part)).collect();
            let kind =
                if *op == BinaryOperator::And { Kind::All(parts.clone()) } else { Kind::Any(parts.clone()) };
            reader.graph.add(kind, boolean, parts)
        }
        Expr::BinaryOp { left, op, right } => binary(reader, scope, left, op, right),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } if matches!(**inner, Expr::Value(_)) => {
            integer(reader, &expr.to_string()).unwrap_or_else(|| unknown(reader, scope, expr))
        }
        Expr::IsTrue(inner) => {
            let inner = operand(reader, scope, inner);
            reader.graph.add(Kind::All(vec![inner]), boolean, vec![inner])
        }
        Expr::IsNull(inner) => {
            let inner = operand(reader, scope, inner);
            reader.graph.add(Kind::IsNull(inner), boolean, vec![inner])
        }
        Expr::Between { expr, low, high, .. } => {
            let [tested, low, high] = [expr, low, high].map(|part| operand(reader, scope, part));
            let ends = vec![compare::order(reader, tested, low), compare::order(reader, tested, high)];
            reader.graph.add(Kind::Computed, boolean, ends)
        }
        Expr::In { expr, target: InTarget::List(list), negated: false, .. } => {
            let (tested, list) = (operand(reader, scope, expr), all(reader, scope, list));
            compare::in_list(reader, tested, &list)
        }
        Expr::In { expr, target: InTarget::Subquery(subquery), negated: false, .. } => {
            compare::in_subquery(reader, scope, expr, subquery)
        }
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => match &**right {
            Expr::Subquery(subquery) => compare::in_subquery(reader, scope, left, subquery),
            _ => {
                let (tested, array) = (operand(reader, scope, left), expression(reader, scope, right));
                let element = types::regroup(reader, array, false);
                compare::in_list(reader, tested, &[element])
            }
        },
        Expr::Exists { subquery, negated } => {
            let rows = query::query(reader, scope, subquery);
            let conditions = if *negated { Vec::new() } else { rows.conditions() };
            reader.graph.add(Kind::OneOf { values: vec![rows.rows], conditions }, boolean, vec![rows.rows])
        }
        Expr::Subquery(subquery) => {
            let rows = query::query(reader, scope, subquery);
            query::value(reader, &rows)
        }
        Expr::Array(array) => {
            let elements = all(reader, scope, &array.elem);
            let element = types::one_of(reader, &elements, Vec::new());
            types::regroup(reader, element, true)
        }
        Expr::Case { operand: tested, conditions, else_result, .. } => {
            let mut needs = parts(reader, scope, tested);
            needs.extend(conditions.iter().map(|when| expression(reader, scope, &when.condition)));
            let results = conditions.iter().map(|when| &when.result).chain(else_result.as_deref());
            let results: Vec<_> = results.map(|result| expression(reader, scope, result)).collect();
            types::one_of(reader, &results, needs)
        }
        Expr::Function(function) => call::in_expression(reader, scope, function),
        _ => unknown(reader, scope, expr),
    }
}

/// The parts of `a AND b AND c`, without recursion.
fn chained<'a>(mut expr: &'a Expr, wanted: &BinaryOperator) -> Vec<&'a Expr> {
    let mut parts = Vec::new();
    while let Expr::BinaryOp { left, op, right } = expr
        && op == wanted
    {
        parts.push(&**right);
        expr = left;
    }
    parts.push(expr);
    parts.reverse();
    parts
}

fn binary(reader: &mut Reader, scope: &Scope, left: &Expr, op: &BinaryOperator, right: &Expr) -> NodeId {
    use BinaryOperator::{Arrow, Eq, Gt, GtEq, LongArrow, Lt, LtEq, Minus, Plus};
    let (first, second) = (operand(reader, scope, left), operand(reader, scope, right));
    let known = match op {
        Eq => Some(compare::equality(reader, first, second)),
        Lt | LtEq | Gt | GtEq => Some(compare::order(reader, first, second)),
        Arrow => setting::member(reader, first, second, Family::Json),
        LongArrow => setting::member(reader, first, second, Family::Text),
        Plus | Minus => compare::shifted_clock(reader, first, right, *op == Minus)
            .or_else(|| sum(reader, first, second, *op == Minus)),
        _ => None,
    };
    known.unwrap_or_else(|| reader.graph.computed(vec![first, second]))
}

fn sum(reader: &mut Reader, first: NodeId, second: NodeId, is_subtracted: bool) -> Option<NodeId> {
    let (graph, integer) = (&mut reader.graph, Some(Family::Integer.scalar()));
    let Kind::Literal(Some(text)) = &graph[second].kind else { return None };
    let amount = text.parse::<i64>().ok()?.checked_mul(if is_subtracted { -1 } else { 1 })?;
    let is_known =
        graph[first].is_given && [first, second].iter().all(|node| graph[*node].value_type == integer);
    is_known.then(|| graph.add(Kind::Applied(Operation::Add(amount), first), integer, vec![first]))
}

fn integer(reader: &mut Reader, text: &str) -> Option<NodeId> {
    let kind = Kind::Literal(Some(Family::Integer.printed(text)?));
    Some(reader.graph.add(kind, Some(Family::Integer.scalar()), Vec::new()))
}

fn literal(reader: &mut Reader, value: &ValueWithSpan) -> NodeId {
    let (text, family) = match &value.value {
        Value::SingleQuotedString(text) => (Some(text.clone()), None),
        Value::DollarQuotedString(quoted) => (Some(quoted.value.clone()), None),
        Value::Boolean(truth) => (Family::Boolean.printed(&truth.to_string()), Some(Family::Boolean)),
        Value::Null => (None, None),
        other => {
            let known = match other {
                Value::Number(digits, _) => integer(reader, digits),
                Value::Placeholder(number) => reader.context.variables.get(number),
                _ => None,
            };
            known.inspect(|_| reader.account_span(value.span));
            return known.unwrap_or_else(|| reader.graph.computed(Vec::new()));
        }
    };
    reader.account_span(value.span);
    let clock = text.as_deref().filter(|text| text::names_the_clock(text));
    let needs = Vec::from_iter(clock.map(|_| reader.unwatched(Reason::Clock, &value.to_string())));
    reader.graph.add(Kind::Literal(text), family.map(Family::scalar), needs)
}

/// The words of the type are left to the scan, which follows the checks of a domain.
fn cast(reader: &mut Reader, value: NodeId, data_type: &DataType) -> NodeId {
    let (wanted, _) = types::named(reader, &text::tokens(&data_type.to_string()).unwrap_or_default());
    types::convert(reader, value, wanted)
}

/// A subscript or a field. The names of fields are left to the scan, as each may be a function's.
fn access(reader: &mut Reader, scope: &Scope, root: &Expr, mut chain: &[AccessExpr]) -> NodeId {
    let mut needs = match root {
        Expr::Identifier(first) => {
            let mut idents = vec![first.clone()];
            while let [AccessExpr::Dot(Expr::Identifier(next)), rest @ ..] = chain {
                idents.push(next.clone());
                chain = rest;
            }
            vec![names::resolve(reader, scope, &idents)]
        }
        _ => vec![expression(reader, scope, root)],
    };
    for step in chain {
        match step {
            AccessExpr::Subscript(subscript) => needs.extend(parts(reader, scope, subscript)),
            AccessExpr::Dot(field) => reader.text.is_unclear |= !matches!(field, Expr::Identifier(_)),
        }
    }
    reader.graph.computed(needs)
}

fn unknown(reader: &mut Reader, scope: &Scope, expr: &Expr) -> NodeId {
    let has_brackets = matches!(expr, Expr::Tuple(_) | Expr::In { .. });
    let mut children = Children { reader, scope, depth: 0, are_operands: !has_brackets, found: Vec::new() };
    let _ = expr.visit(&mut children);
    let needs = children.found;
    reader.graph.computed(needs)
}

/// The expressions and the subqueries in some clause.
pub fn parts(reader: &mut Reader, scope: &Scope, clause: &impl Visit) -> Vec<NodeId> {
    let mut children = Children { reader, scope, depth: 1, are_operands: false, found: Vec::new() };
    let _ = clause.visit(&mut children);
    children.found
}

/// Reads whatever stands at the depth 1.
struct Children<'a, 'f> {
    reader: &'a mut Reader<'f>,
    scope: &'a Scope,
    depth: usize,
    are_operands: bool,
    found: Vec<NodeId>,
}

impl Visitor for Children<'_, '_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if self.depth == 1 {
            let read = if self.are_operands { operand } else { expression };
            self.found.push(read(self.reader, self.scope, expr));
        }
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, subquery: &Query) -> ControlFlow<()> {
        if self.depth == 1 {
            self.found.extend(query::query(self.reader, self.scope, subquery).everything());
        }
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}
