//! Reads the body of a user's function, with its parameters bound to the arguments of one call.

use std::rc::Rc;

use sqlparser::tokenizer::Token;

use super::call::{self, Argument};
use super::names::{Scope, Variables};
use super::query::{self, Rows};
use super::{Context, Reader, compare, types};
use crate::analysis::facts::{Family, FunctionFacts, ParameterFacts, TypeFacts, ValueType};
use crate::analysis::graph::{NodeId, Reason};
use crate::analysis::plpgsql::{self, Body};
use crate::analysis::text::{self, Tokens};

/// A function that sets one of these reads text, rows or times in another way than Levee's lookups do.
const DECISIVE_SETTINGS: &[&str] = &[
    "role",
    "session_authorization",
    "timezone",
    "intervalstyle",
    "datestyle",
    "standard_conforming_strings",
    "transform_null_equals",
];

pub struct Called {
    pub rows: Rows,
    /// Its result is its one column, and no composite.
    pub is_scalar: bool,
}

pub fn is_readable(function: &FunctionFacts) -> bool {
    !function.is_builtin && !function.is_aggregate && ["sql", "plpgsql"].contains(&function.language.as_str())
}

/// Without `arguments`, it is read for any.
pub fn read(reader: &mut Reader, function: &FunctionFacts, arguments: Option<&[Argument]>) -> Called {
    let mut context = Context {
        place: format!("the function {}.{}", function.schema, function.name).into(),
        is_printed: function.is_printed,
        // The catalog calls every aggregate IMMUTABLE, whatever its parts are.
        is_immutable: reader.context.is_immutable || function.is_immutable && !function.is_aggregate,
        ..reader.context.clone()
    };
    let mut needs = Vec::new();
    context.role = function.definer.as_deref().map_or(context.role, Into::into);
    context.table_role = context.role.clone();
    reader.objects.insert(function.oid);
    let users = reader.facts.users.as_ref();
    for setting in &function.settings {
        match setting.split_once('=').map(|(name, value)| (name.to_ascii_lowercase(), value)) {
            Some((name, path)) if name == "search_path" => context.search_path = path.into(),
            Some((name, value))
                if DECISIVE_SETTINGS.contains(&&*name)
                    || users.map_or(name == "row_security" && value != "off", |users| users.gives(&name)) =>
            {
                let quote = format!("SET {setting}");
                needs
                    .push(reader.within(context.clone(), |reader| reader.unwatched(Reason::Setting, &quote)));
            }
            _ => {}
        }
    }
    let declared_types =
        function.parameters.iter().map(|parameter| &parameter.data_type).chain([&function.result]);
    needs.extend(declared_types.map(|data_type| types::checks(reader, data_type)));
    // The collation of any argument becomes that of every text in the function.
    let is_plain = |node: NodeId| reader.graph[node].value_type.is_some() || types::is_untyped(reader, node);
    let has_plain_texts = arguments.is_some_and(|arguments| {
        arguments.iter().all(|argument| is_plain(argument.node))
            || !function.inputs().any(|it| may_be_text(&it.data_type))
    });
    let is_collated = |node: NodeId| {
        !reader.graph[node].is_given && reader.graph.family(node).is_none_or(|it| it == Family::Text)
    };
    context.has_default_collation &= arguments.is_some_and(|all| !all.iter().any(|it| is_collated(it.node)));
    let values = parameters(reader, function, arguments, has_plain_texts, &mut needs);
    context.variables = Variables {
        values: Rc::new(values),
        qualifiers: [function.name.clone()].into(),
        may_win: function.language == "plpgsql",
    };
    let counts = (reader.aggregates, reader.set_calls);
    let rows = reader.within(context, |reader| match function.language.as_str() {
        _ if function.is_aggregate => {
            let parts = function.parts.iter().map(|part| call::hidden(reader, part)).collect();
            Rows::blurred(reader.graph.computed(parts))
        }
        "sql" => reader.read(&function.body, |reader, tokens| sql(reader, function, tokens)),
        "plpgsql" => reader.read(&function.body, |reader, tokens| match plpgsql::split(tokens) {
            Ok(body) => procedural(reader, function, &body, has_plain_texts),
            Err(statement) => {
                // Its words still count, as `depends_on` speaks only for the tables that they hide.
                let words: Vec<_> = tokens.iter().filter(|token| !text::is(token, "into")).cloned().collect();
                let unreadable = reader.unwatched(Reason::Unreadable, &text::quote_tokens(statement));
                reader.statement(&words, &Scope::default(), Vec::new()).needing(reader, vec![unreadable])
            }
        }),
        // An IMMUTABLE wrapper is the usual way to vouch for an extension's function, such as `unaccent`.
        "c" | "internal" if reader.context.is_immutable => {
            reader.has_trusted_code |= !function.is_immutable;
            Rows::blurred(reader.graph.computed(Vec::new()))
        }
        language if function.is_immutable => {
            reader.has_trusted_code = true;
            // If it did read who the user is, a plan would carry that to the next user.
            reader.has_misdeclared_code |= users.is_some() && !["c", "internal"].contains(&language);
            Rows::blurred(reader.graph.computed(Vec::new()))
        }
        language => Rows::blurred(reader.unwatched(Reason::Unreadable, &format!("LANGUAGE {language}"))),
    });
    (reader.aggregates, reader.set_calls) = counts;
    let rows = rows.needing(reader, needs);
    let mut called = declared(reader, function, rows, has_plain_texts);
    if !function.returns_set {
        called.rows.close(reader, "function without SETOF");
    }
    // In a FROM it gives a row of NULLs where its query has none, and none where it is STRICT and gets a NULL.
    Called { rows: Rows { key: None, is_one_row: false, ..called.rows }, ..called }
}

fn may_be_text(data_type: &TypeFacts) -> bool {
    let is_other = |base: &str| {
        ["numeric", "float4", "float8", "json", "jsonb", "interval", "timestamp"].contains(&base)
    };
    data_type.value_type().is_none_or(|it| it.family == Family::Text)
        && !data_type.base.as_deref().is_some_and(is_other)
}

fn known_type(value_type: Option<ValueType>, has_plain_texts: bool) -> Option<ValueType> {
    value_type.filter(|it| has_plain_texts || it.family != Family::Text)
}

/// `rows` with the columns that the function declares. The one column of a scalar has an empty name, unless it is an
/// output parameter.
pub fn declared(reader: &mut Reader, function: &FunctionFacts, rows: Rows, has_plain_texts: bool) -> Called {
    let outputs: Vec<_> = function.parameters.iter().filter(|parameter| parameter.is_output).collect();
    let composite =
        function.result_relation.as_ref().map(|name| reader.named(name).and_then(|it| it.relation.clone()));
    let columns: Vec<_> = match (composite, &outputs[..]) {
        (Some(Some(relation)), _) => {
            reader.objects.insert(relation.oid);
            relation.columns.iter().map(|column| (column.name.clone(), column.value_type())).collect()
        }
        (None, []) if !function.has_pseudo_result => vec![(String::new(), function.result.value_type())],
        (None, [only]) if !function.has_pseudo_result => {
            vec![(only.name.clone(), only.data_type.value_type())]
        }
        (None, [_, _, ..]) if outputs.iter().all(|output| !output.name.is_empty()) => {
            outputs.iter().map(|output| (output.name.clone(), output.data_type.value_type())).collect()
        }
        _ => {
            return Called {
                rows: Rows::blurred(reader.graph.computed(rows.everything())),
                is_scalar: false,
            };
        }
    };
    let is_scalar = function.result_relation.is_none() && columns.len() == 1;
    let columns =
        columns.into_iter().map(|(name, value_type)| (name, known_type(value_type, has_plain_texts)));
    Called { rows: rows.declared(reader, columns.collect()), is_scalar }
}

pub fn default(reader: &mut Reader, function: &FunctionFacts, input: &ParameterFacts) -> Option<NodeId> {
    let place = format!("a default of the function {}.{}", function.schema, function.name);
    let value = reader.printed_value(place, input.default.as_ref()?);
    Some(types::convert(reader, value, input.data_type.value_type()))
}

/// Each parameter by its name and by its number. SQL numbers only the inputs.
fn parameters(
    reader: &mut Reader,
    function: &FunctionFacts,
    arguments: Option<&[Argument]>,
    has_plain_texts: bool,
    needs: &mut Vec<NodeId>,
) -> Vec<(String, NodeId)> {
    let mut by_place = arguments.into_iter().flatten().filter(|argument| argument.name.is_none());
    let mut values = Vec::new();
    let numbered =
        function.parameters.iter().filter(|parameter| parameter.is_input || function.language != "sql");
    for (place, parameter) in numbered.enumerate() {
        let is_named = |argument: &&Argument| argument.name.as_ref() == Some(&parameter.name);
        let given = parameter.is_input.then(|| by_place.next().or_else(|| arguments?.iter().find(is_named)));
        let default = if matches!(given, Some(None)) { default(reader, function, parameter) } else { None };
        needs.extend(default);
        let value = given.flatten().map(|argument| argument.node).or(default);
        let node = match value.filter(|_| arguments.is_some() && !parameter.is_variadic) {
            Some(value) => {
                types::convert(reader, value, known_type(parameter.data_type.value_type(), has_plain_texts))
            }
            None => reader.graph.computed(Vec::new()),
        };
        needs.extend(parameter.is_output.then_some(node));
        values.extend([(parameter.name.clone(), node), (format!("${}", place + 1), node)]);
    }
    values
}

fn sql(reader: &mut Reader, function: &FunctionFacts, mut tokens: &Tokens) -> Rows {
    if function.is_printed {
        tokens = match tokens {
            [begin, _atomic, statements @ .., _end] if text::is(begin, "begin") => statements,
            _ => tokens,
        };
    }
    let mut result = Rows::blurred(reader.graph.computed(Vec::new()));
    for statement in tokens.split(|token| token.token == Token::SemiColon) {
        let Some(first) = statement.first() else { continue };
        let is_query = ["select", "with", "values", "table"].iter().any(|word| text::is(first, word));
        let rows = if text::is(first, "return") {
            reader.statement(&text::select(&statement[1..]), &Scope::default(), Vec::new())
        } else if is_query || first.token == Token::LParen {
            reader.statement(statement, &Scope::default(), Vec::new())
        } else {
            Rows::blurred(reader.unwatched(Reason::Writes, &text::quote_tokens(statement)))
        };
        result = rows.needing(reader, result.everything());
    }
    result
}

/// A variable is known only after its one assignment. Wherever that has not run, it is NULL, which equals nothing.
fn procedural(reader: &mut Reader, function: &FunctionFacts, body: &Body, has_plain_texts: bool) -> Rows {
    if body.has_handler {
        reader.context.unpinnable = Some(Reason::Handler);
    }
    let targets = body.statements.iter().flat_map(|statement| &statement.targets);
    // A name that is overwritten stands here twice, so that it never counts as set once.
    let set: Vec<_> = targets.chain(&body.overwritten).chain(&body.overwritten).collect();
    let declared = |name: &String| body.declared.iter().filter(|(known, _)| known == name).count();
    let parameters = reader.context.variables.values.clone();
    let (mut needs, mut values, unknown) = (Vec::new(), Vec::new(), reader.graph.computed(Vec::new()));
    // A parameter stands there twice, by its name and by its number.
    for names in parameters.chunks(2) {
        let is_changed = names.iter().any(|(name, _)| set.contains(&name) || declared(name) > 0);
        if is_changed {
            needs.push(names[0].1);
        }
        values.extend(
            names.iter().map(|(name, node)| (name.clone(), if is_changed { unknown } else { *node })),
        );
    }
    let others = body.declared.iter().map(|(name, _)| name).chain(set.iter().copied());
    values.extend(others.cloned().chain(["found".into()]).map(|name| (name, unknown)));
    let qualifiers = body.labels.iter().chain([&function.name]).cloned().collect();
    reader.context.variables = Variables { values: Rc::new(values), qualifiers, may_win: true };

    let mut followed = Vec::new();
    for (name, tokens) in &body.declared {
        let (value_type, candidates) = types::named(reader, tokens);
        needs.extend(candidates.into_iter().map(|data_type| types::checks(reader, data_type)));
        let is_set_once = set.iter().filter(|other| **other == name).count() == 1;
        if is_set_once && declared(name) == 1 && parameters.iter().all(|(other, _)| other != name) {
            followed.push((name, known_type(value_type, has_plain_texts)));
        }
    }
    let mut returned = Vec::new();
    for statement in &body.statements {
        let rows = reader.statement(&statement.query, &Scope::default(), Vec::new());
        let mut needed = rows.everything();
        for (place, target) in statement.targets.iter().enumerate().take(rows.names.len()) {
            let Some((_, value_type)) = followed.iter().find(|(name, _)| *name == target) else { continue };
            let value = match rows.column(place)[..] {
                // Only its uses need the clock, as nothing can have used it before.
                [only] if compare::is_clock(reader, only) && is_unused_before(body, statement, target) => {
                    needed.retain(|node| *node != only);
                    only
                }
                ref several => types::one_of(reader, several, Vec::new()),
            };
            let value = types::convert(reader, value, *value_type);
            let slots = Rc::make_mut(&mut reader.context.variables.values).iter_mut();
            slots.filter(|(name, _)| name == target).for_each(|(_, node)| *node = value);
        }
        needs.extend(needed);
        if statement.is_returned {
            let value = query::value(reader, &rows);
            returned.push(types::convert(reader, value, function.result.value_type()));
        }
    }
    let rows = reader.graph.computed(needs);
    if returned.is_empty() || function.returns_set || function.result_relation.is_some() {
        return Rows::blurred(rows);
    }
    Rows::of_values(vec![(None, types::one_of(reader, &returned, Vec::new()))], rows)
}

/// Whether no statement up to `assignment` names `variable`. In a loop, such a one would see the value.
fn is_unused_before(body: &Body, assignment: &plpgsql::Statement, variable: &str) -> bool {
    let end = body
        .statements
        .iter()
        .position(|statement| std::ptr::eq(statement, assignment))
        .map_or(0, |it| it + 1);
    let mut words =
        body.statements[..end].iter().flat_map(|statement| &statement.query).filter_map(text::word);
    words.all(|word| word != variable)
}
