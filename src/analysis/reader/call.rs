//! Reads calls: which functions a name may mean, and what Postgres's own depend on.

use std::sync::Arc;

use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName, TableAlias,
};

use super::body::{self, Called};
use super::expression::{self, expression};
use super::names::Scope;
use super::query::{self, Rows};
use super::{Context, Reader, compare, from, setting, types};
use crate::analysis::facts::{Family, FunctionFacts, Name};
use crate::analysis::graph::{Kind, NodeId, Operation, Reason};
use crate::analysis::text;
use crate::limits::DEEPEST_CALL;

/// Postgres does not mark these IMMUTABLE, as they go by a type's output or by settings that Levee fixes.
const STEADY: &[&str] = &[
    "array_to_json",
    "array_to_string",
    "concat",
    "concat_ws",
    "convert",
    "convert_from",
    "convert_to",
    "date",
    "date_add",
    "date_part",
    "date_subtract",
    "date_trunc",
    "extract",
    "format",
    "generate_series",
    "length",
    "make_timestamptz",
    "money",
    "numeric",
    "overlaps",
    "quote_literal",
    "quote_nullable",
    "row_to_json",
    "time",
    "timestamp",
    "timestamptz",
    "timetz",
    "timezone",
    "to_char",
    "to_date",
    "to_json",
    "to_jsonb",
    "to_number",
    "to_timestamp",
];
/// The same for the names that start so.
const STEADY_STARTS: &[&str] = &[
    "json_agg",
    "jsonb_agg",
    "json_build_",
    "jsonb_build_",
    "json_object_agg",
    "jsonb_object_agg",
    "json_populate_",
    "jsonb_populate_",
    "json_to_record",
    "jsonb_to_record",
    "jsonb_path_",
];
/// With a timestamp and no precision, each is no earlier than the start of the transaction.
const CLOCKS: &[&str] = &["now", "current_timestamp", "transaction_timestamp", "statement_timestamp"];

/// A function whose body is being read.
#[derive(PartialEq)]
pub struct OpenCall {
    oid: i64,
    search_path: Arc<str>,
    role: Arc<str>,
    /// It is read for any arguments, so it stands for all deeper calls.
    is_general: bool,
}

pub struct Argument {
    pub name: Option<String>,
    pub node: NodeId,
}

fn arguments(reader: &mut Reader, scope: &Scope, written: &[FunctionArg]) -> Vec<Argument> {
    let mut arguments = Vec::new();
    for argument in written {
        let (name, value) = match argument {
            FunctionArg::Unnamed(value) => (None, value),
            FunctionArg::Named { name, arg, .. }
            | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg, .. }
                if argument.to_string().starts_with(&format!("{name} =>"))
                    || argument.to_string().starts_with(&format!("{name} :=")) =>
            {
                (Some(reader.account(name)), arg)
            }
            _ => {
                reader.text.is_unclear = true;
                continue;
            }
        };
        let node = match value {
            FunctionArgExpr::Expr(expr) => expression(reader, scope, expr),
            FunctionArgExpr::Wildcard => continue,
            FunctionArgExpr::QualifiedWildcard(table) => {
                let name = from::qualified_name(reader, table).filter(|(schema, _)| schema.is_none());
                match name.and_then(|(_, name)| scope.item(&name)) {
                    Some(item) => item.whole_row,
                    None => query::unclear(reader).rows,
                }
            }
            FunctionArgExpr::WildcardWithOptions(_) => query::unclear(reader).rows,
        };
        // The parser takes `name := value` for an operator in some places.
        reader.text.is_unclear |= name.is_none() && value.to_string().contains(":=");
        arguments.push(Argument { name, node });
    }
    arguments
}

/// The functions that `name` may mean with these `arguments`. If there are none, its words are left to the scan.
fn overloads(
    reader: &mut Reader,
    name: &ObjectName,
    arguments: &[Argument],
) -> (String, Vec<Arc<FunctionFacts>>) {
    let words: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().map(text::name)).collect();
    let (last, schema) = (words.last().cloned().unwrap_or_default(), words.iter().rev().nth(1));
    let candidates = reader.candidates(schema.map(String::as_str), &last);
    let functions = candidates.iter().flat_map(|named| &named.functions);
    let found: Vec<_> =
        functions.filter(|it| it.is_builtin || it.is_aggregate || fits(it, arguments)).cloned().collect();
    // A call may also be a cast to a domain of that name.
    let may_be_cast =
        candidates.iter().any(|named| named.data_type.as_ref().is_some_and(|it| !it.checks.is_empty()));
    if !found.is_empty() && !may_be_cast {
        from::qualified_name(reader, name);
    }
    (last, found)
}

fn fits(function: &FunctionFacts, arguments: &[Argument]) -> bool {
    let by_place = arguments.iter().filter(|argument| argument.name.is_none()).count();
    let is_named = |name: &String| arguments.iter().any(|argument| argument.name.as_ref() == Some(name));
    let later: Vec<_> = function.inputs().skip(by_place).collect();
    let takes_all = by_place <= function.inputs().count()
        && later.iter().filter(|input| is_named(&input.name)).count() == arguments.len() - by_place;
    let lacks_none = later.iter().all(|input| input.default.is_some() || is_named(&input.name));
    function.inputs().any(|input| input.is_variadic) || takes_all && lacks_none
}

pub fn in_expression(reader: &mut Reader, scope: &Scope, function: &Function) -> NodeId {
    let (mut needs, mut given) = (expression::parts(reader, scope, &function.within_group), Vec::new());
    needs.extend(expression::parts(reader, scope, &function.filter));
    needs.extend(expression::parts(reader, scope, &function.over));
    reader.select.has_window |= function.over.is_some();
    match &function.args {
        FunctionArguments::None => {}
        FunctionArguments::List(list) => {
            given = arguments(reader, scope, &list.args);
            needs.extend(expression::parts(reader, scope, &list.clauses));
        }
        FunctionArguments::Subquery(subquery) => {
            reader.text.is_unclear |= !function.name.to_string().eq_ignore_ascii_case("array");
            let rows = query::query(reader, scope, subquery);
            let element = query::value(reader, &rows);
            return types::regroup(reader, element, true);
        }
    }
    let nodes: Vec<_> = given.iter().map(|argument| argument.node).collect();
    match (function.name.to_string().to_ascii_lowercase().as_str(), &nodes[..]) {
        ("coalesce", _) => return types::one_of(reader, &nodes, needs),
        ("nullif", [first, _]) if types::unify(reader, &nodes).0.is_some() => {
            let compared =
                if setting::has_no_members(&reader.graph, nodes[1]) { Vec::new() } else { nodes.clone() };
            return types::one_of(reader, &[*first], compared);
        }
        ("nullif" | "greatest" | "least" | "row", _) => return reader.graph.computed(nodes),
        ("current_timestamp", []) => {
            from::qualified_name(reader, &function.name);
            return compare::clock(reader, None, "current_timestamp");
        }
        _ => {}
    }
    let (name, found) = overloads(reader, &function.name, &given);
    note_kind(reader, function, &found, &nodes);
    if let Some(known) = known_builtin(reader, &name, &found, &nodes).filter(|_| needs.is_empty()) {
        return known;
    }
    match call(reader, &found, &given) {
        Called { rows, is_scalar: true } if needs.is_empty() => query::value(reader, &rows),
        Called { rows, .. } => reader.graph.computed([needs, rows.everything()].concat()),
    }
}

/// Notes whether a call can change how many rows its SELECT has.
fn note_kind(reader: &mut Reader, call: &Function, found: &[Arc<FunctionFacts>], arguments: &[NodeId]) {
    // SQL has aggregates that are no functions, such as `json_arrayagg`.
    reader.aggregates += usize::from(found.is_empty() || found.iter().any(|function| function.is_aggregate));
    reader.set_calls += usize::from(found.iter().any(|function| function.returns_set));
    // An aggregate of nothing but outer columns belongs to the outer query.
    let is_own =
        |node: &NodeId| reader.graph.item_of(*node).is_some_and(|item| reader.select.items.contains(&item));
    let reads_own_column =
        arguments.iter().any(|node| is_own(node) || reader.graph[*node].needs.iter().any(is_own));
    let is_aggregate =
        !found.is_empty() && found.iter().all(|function| function.is_aggregate) && call.over.is_none();
    reader.select.has_own_aggregate |=
        is_aggregate && (reads_own_column || arguments.is_empty() && call.filter.is_none());
}

/// The few of Postgres's own functions whose values are followed.
fn known_builtin(
    reader: &mut Reader,
    name: &str,
    found: &[Arc<FunctionFacts>],
    arguments: &[NodeId],
) -> Option<NodeId> {
    if found.is_empty() || !found.iter().all(|function| function.is_builtin) {
        return None;
    }
    let (operation, only) = match (name, arguments) {
        (_, []) if CLOCKS.contains(&name) => return Some(compare::clock(reader, None, &format!("{name}()"))),
        ("current_setting", _) => return setting::call(reader, arguments),
        ("unnest", [array]) => return Some(types::regroup(reader, *array, false)),
        ("age", [_, _]) => return Some(reader.graph.computed(arguments.to_vec())),
        ("lower", [only]) => (Operation::Lower, *only),
        ("upper", [only]) => (Operation::Upper, *only),
        ("btrim", [only]) => (Operation::Trim, *only),
        _ => return None,
    };
    // A column may have another collation than the one under which a lookup would evaluate this.
    let (argument, text) = (&reader.graph[only], Some(Family::Text.scalar()));
    let is_known = argument.is_given && argument.value_type == text && reader.context.has_default_collation;
    is_known.then(|| reader.graph.add(Kind::Applied(operation, only), text, vec![only]))
}

/// Its rows, and the name that they have without an alias.
pub fn in_from(
    reader: &mut Reader,
    scope: &Scope,
    name: &ObjectName,
    written: &[FunctionArg],
    alias: Option<&TableAlias>,
) -> (Rows, String) {
    let given = arguments(reader, scope, written);
    let (name, found) = overloads(reader, name, &given);
    if name == "unnest" && found.iter().all(|function| function.is_builtin) {
        return (unnest(reader, given.iter().map(|argument| argument.node).collect(), alias), name);
    }
    reader.text.is_unclear |= found.is_empty();
    let Called { mut rows, is_scalar } = call(reader, &found, &given);
    if is_scalar && rows.names == [Some(String::new())] {
        rows.names = vec![Some(from::column_of_function(&name, alias))];
    }
    (rows, name)
}

pub fn unnest(reader: &mut Reader, arrays: Vec<NodeId>, alias: Option<&TableAlias>) -> Rows {
    let rows = reader.graph.computed(arrays.clone());
    match arrays[..] {
        // An array of another type may hold composites, which become several columns.
        [only] if reader.graph[only].value_type.is_some() => {
            let name = from::column_of_function("unnest", alias);
            Rows::of_values(vec![(Some(name), types::regroup(reader, only, false))], rows)
        }
        _ => Rows::blurred(rows),
    }
}

/// Every function that could be meant is read, as the types of the arguments are not known.
fn call(reader: &mut Reader, found: &[Arc<FunctionFacts>], arguments: &[Argument]) -> Called {
    let mut needs = Vec::new();
    let mut calls: Vec<_> = found.iter().map(|function| one(reader, function, Some(arguments))).collect();
    let called = match (calls.pop(), &calls[..]) {
        (Some(only), []) => only,
        (last, _) => {
            calls.extend(last);
            needs.extend(calls.iter().flat_map(|called| called.rows.everything()));
            let (all, has_one_value) =
                (reader.graph.computed(needs.clone()), |it: &Called| it.rows.names == [Some(String::new())]);
            let is_scalar = !calls.is_empty() && calls.iter().all(has_one_value);
            let rows = if is_scalar {
                Rows::of_values(vec![(Some(String::new()), all)], all)
            } else {
                Rows::blurred(all)
            };
            Called { rows, is_scalar }
        }
    };
    // A body that is read needs the clock only where it uses that.
    let is_read =
        matches!(found, [only] if body::is_readable(only) && only.inputs().all(|it| !it.is_variadic));
    let nodes = arguments.iter().map(|argument| argument.node);
    needs.extend(nodes.filter(|node| !is_read || !compare::is_clock(reader, *node)));
    Called { rows: called.rows.needing(reader, needs), ..called }
}

/// Without `arguments`, it is read for any.
fn one(reader: &mut Reader, function: &Arc<FunctionFacts>, arguments: Option<&[Argument]>) -> Called {
    if function.is_builtin {
        let needs = Vec::from_iter(unsteadiness(reader, function));
        let rows = Rows::blurred(reader.graph.computed(needs));
        return body::declared(reader, function, rows, false);
    }
    let may_refuse_a_user = reader.facts.users.is_some() && function.language == "plpgsql";
    reader.guards += usize::from(function.is_volatile || may_refuse_a_user);
    let Context { search_path, role, .. } = reader.context.clone();
    let mut open = OpenCall { oid: function.oid, search_path, role, is_general: true };
    if reader.calls.contains(&open) {
        let passed = arguments.into_iter().flatten().map(|argument| argument.node).collect();
        let rows = Rows::blurred(reader.graph.computed(passed));
        return body::declared(reader, function, rows, false);
    }
    if reader.calls.len() >= DEEPEST_CALL {
        let rows = Rows::blurred(reader.unwatched(Reason::TooLarge, &format!("{}()", function.name)));
        return body::declared(reader, function, rows, false);
    }
    open.is_general = reader.calls.iter().any(|call| call.oid == function.oid);
    let (is_general, mut context) = (open.is_general, reader.context.clone());
    if is_general {
        context.unpinnable = context.unpinnable.or(Some(Reason::Recursion));
    }
    reader.calls.push(open);
    let mut called =
        reader.within(context, |reader| body::read(reader, function, arguments.filter(|_| !is_general)));
    reader.calls.pop();
    if is_general {
        let needs =
            called.rows.everything().into_iter().chain(arguments.into_iter().flatten().map(|it| it.node));
        called.rows = called.rows.needing(reader, needs.collect());
    }
    called
}

/// What one of Postgres's own functions depends on beside its arguments.
fn unsteadiness(reader: &mut Reader, function: &FunctionFacts) -> Option<NodeId> {
    let name = function.name.as_str();
    let is_text_search =
        name == "ts_headline" || name.contains("to_tsvector") || name.ends_with("to_tsquery");
    reader.uses_text_search |= is_text_search || name.starts_with("ts_");
    let is_steady = STEADY.contains(&name) || STEADY_STARTS.iter().any(|start| name.starts_with(start));
    let reason = match name {
        _ if function.is_immutable || is_steady || is_text_search => return None,
        // A user's role is in the key of their entry, and its memberships are in the epoch.
        "current_user" | "session_user" | "pg_has_role" if reader.facts.users.is_some() => {
            reader.has_misdeclared_code |= reader.context.is_immutable;
            return None;
        }
        "age" | "clock_timestamp" | "timeofday" => Reason::Clock,
        _ if CLOCKS.contains(&name) => Reason::Clock,
        "current_setting" | "set_config" => Reason::Setting,
        _ if name.contains("_to_xml") || name.starts_with("ts_") => Reason::Unreadable,
        _ => Reason::Unsteady,
    };
    Some(reader.unwatched(reason, &format!("{name}()")))
}

/// A node that needs all of these functions, for any arguments.
pub fn scanned(reader: &mut Reader, functions: &[Arc<FunctionFacts>]) -> NodeId {
    let needs = functions.iter().flat_map(|function| one(reader, function, None).rows.everything()).collect();
    reader.graph.computed(needs)
}

/// The same for a function that an operator, a cast or an aggregate calls, perhaps under a handler.
pub fn hidden(reader: &mut Reader, name: &Name) -> NodeId {
    let functions = reader.named(name).map(|named| named.functions.clone()).unwrap_or_default();
    let context = Context { unpinnable: Some(Reason::Recursion), ..reader.context.clone() };
    reader.within(context, |reader| scanned(reader, &functions))
}

/// A node that needs all of a call of `name()`.
pub fn without_arguments(reader: &mut Reader, name: &Name) -> NodeId {
    let all = reader.named(name).into_iter().flat_map(|named| &named.functions);
    let found: Vec<_> = all.filter(|function| fits(function, &[])).cloned().collect();
    let needs = call(reader, &found, &[]).rows.everything();
    reader.graph.computed(needs)
}

/// The rows of a function that is a resource. A request may leave out each argument that has a default.
pub fn served(reader: &mut Reader, function: &Arc<FunctionFacts>) -> Rows {
    reader.named(&(function.schema.clone(), function.name.clone()));
    let mut arguments = Vec::new();
    for (place, input) in function.inputs().enumerate() {
        let default = body::default(reader, function, input);
        let kind = Kind::Input { place, default };
        let node = reader.graph.add(kind, input.data_type.value_type(), Vec::from_iter(default));
        arguments.push(Argument { name: None, node });
    }
    let Called { mut rows, .. } = call(reader, std::slice::from_ref(function), &arguments);
    if rows.names == [Some(String::new())] {
        rows.names = vec![Some(function.name.clone())];
    }
    rows
}
