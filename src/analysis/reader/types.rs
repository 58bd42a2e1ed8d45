//! The types of values. A value stays known only through a conversion that keeps its printed form.

use sqlparser::tokenizer::Token;

use super::Reader;
use crate::analysis::facts::{Family, TypeFacts, ValueType};
use crate::analysis::graph::{Kind, NodeId, Operation, Reason};
use crate::analysis::text::{self, Tokens};

/// A node that needs all that a conversion to this type may read.
pub fn checks(reader: &mut Reader, data_type: &TypeFacts) -> NodeId {
    reader.objects.insert(data_type.oid);
    let mut needs = Vec::new();
    match data_type.base.as_deref() {
        Some("regconfig" | "regdictionary") => reader.uses_text_search = true,
        Some(base) if base.starts_with("reg") => needs.push(reader.unwatched(Reason::System, base)),
        _ => {}
    }
    for check in &data_type.checks {
        needs.push(reader.printed_value("the check of a domain".into(), check));
    }
    reader.graph.computed(needs)
}

/// The type that `tokens` name, as in a cast or a declaration. It gives the facts of each that could be meant too.
pub fn named<'a>(reader: &mut Reader<'a>, tokens: &Tokens) -> (Option<ValueType>, Vec<&'a TypeFacts>) {
    let is_bracket = |token: &Token| matches!(token, Token::LBracket | Token::RBracket);
    let end = tokens.iter().rposition(|token| !is_bracket(&token.token)).map_or(0, |last| last + 1);
    let (is_array, tokens) = (end < tokens.len(), &tokens[..end]);
    let family = match text::quote_tokens(tokens).to_ascii_lowercase().as_str() {
        "int" | "integer" | "bigint" | "smallint" => Some(Family::Integer),
        "varchar" | "character varying" => Some(Family::Text),
        "boolean" => Some(Family::Boolean),
        "timestamp with time zone" => Some(Family::Moment),
        _ => None,
    };
    if let Some(family) = family {
        return (Some(ValueType { family, is_array }), Vec::new());
    }
    let words: Vec<_> = tokens.iter().filter_map(text::word).collect();
    let is_of_column = tokens.iter().any(|token| token.token == Token::Mod);
    let (names, column) = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [ref table @ .., column, "type"] if is_of_column => (table.to_vec(), Some(column)),
        [ref table @ .., "rowtype"] if is_of_column => (table.to_vec(), None),
        ref names => (names.to_vec(), None),
    };
    let is_qualified = tokens.get(1).is_some_and(|token| token.token == Token::Period);
    let candidates = match names[..] {
        [schema, name, ..] if is_qualified => reader.candidates(Some(schema), name),
        [name, ..] => reader.candidates(None, name),
        [] => Vec::new(),
    };
    let relations = candidates.iter().filter_map(|named| named.relation.as_ref());
    reader.objects.extend(relations.clone().map(|relation| relation.oid));
    let Some(column) = column else {
        let found: Vec<_> = candidates.iter().filter_map(|named| named.data_type.as_ref()).collect();
        let is_plain = tokens.len() == if is_qualified { 3 } else { 1 };
        let value_type = if let ([only], true) = (&found[..], is_plain) { only.value_type() } else { None };
        return (value_type.map(|it| ValueType { is_array: it.is_array || is_array, ..it }), found);
    };
    let columns: Vec<_> =
        relations.flat_map(|relation| &relation.columns).filter(|it| it.name == column).collect();
    // A text column may have a length, and a time may be rounded.
    let value_type = if let [only] = columns[..] { only.value_type() } else { None };
    let value_type =
        value_type.filter(|it| ![Family::Text, Family::Moment].contains(&it.family) && !is_array);
    (value_type, columns.iter().map(|column| &column.data_type).collect())
}

/// Whether it is a string or a NULL that takes its type from where it stands.
pub fn is_untyped(reader: &Reader, node: NodeId) -> bool {
    matches!(reader.graph[node].kind, Kind::Literal(_)) && reader.graph[node].value_type.is_none()
}

/// `node` as a value of the type `wanted`.
pub fn convert(reader: &mut Reader, node: NodeId, wanted: Option<ValueType>) -> NodeId {
    let Some(wanted) = wanted else { return reader.graph.computed(vec![node]) };
    let (from, is_given) = (reader.graph[node].value_type, reader.graph[node].is_given);
    let from = from.filter(|from| from.is_array == wanted.is_array).map(|from| from.family);
    let mut needs = vec![node];
    let kind = match (&reader.graph[node].kind, from, wanted.family) {
        (Kind::Literal(None), ..) => Kind::Literal(None),
        (Kind::Literal(Some(text)), None, family) if is_untyped(reader, node) && !wanted.is_array => {
            // A label is no time, whatever it says.
            if matches!(family, Family::Enum(_)) {
                needs.clear();
            }
            family.printed(text).map_or(Kind::Computed, |printed| Kind::Literal(Some(printed)))
        }
        (_, Some(from), to) if from == to => Kind::Same(node),
        (_, Some(Family::Integer | Family::Uuid | Family::Enum(_)), Family::Text) => Kind::Same(node),
        (_, Some(Family::Text), Family::Integer) if is_given => Kind::Applied(Operation::ToInteger, node),
        (_, Some(Family::Text), Family::Uuid) if is_given => Kind::Applied(Operation::ToUuid, node),
        (_, Some(Family::Text), Family::Json) => Kind::Parsed(node),
        _ => Kind::Computed,
    };
    // A cast keeps the collation, which may be blind to case.
    let is_doubtful = matches!(kind, Kind::Computed) && wanted.family == Family::Text;
    reader.graph.add(kind, Some(wanted).filter(|_| !is_doubtful), needs)
}

/// The type that `nodes` have in common, and each of them with it.
pub fn unify(reader: &mut Reader, nodes: &[NodeId]) -> (Option<ValueType>, Vec<NodeId>) {
    let mut typed =
        nodes.iter().filter(|node| !is_untyped(reader, **node)).map(|node| reader.graph[*node].value_type);
    let first = typed.next().unwrap_or(Some(Family::Text.scalar()));
    let common = first.filter(|_| typed.all(|other| other == first));
    let with_type =
        |node: &NodeId| if is_untyped(reader, *node) { convert(reader, *node, common) } else { *node };
    (common, nodes.iter().map(with_type).collect())
}

/// A value that is one of `values`, or NULL.
pub fn one_of(reader: &mut Reader, values: &[NodeId], mut needs: Vec<NodeId>) -> NodeId {
    let (value_type, values) = unify(reader, values);
    needs.extend(&values);
    reader.graph.add(Kind::OneOf { values, conditions: Vec::new() }, value_type, needs)
}

/// An array of the value `node` if it `is_array`, and otherwise an element of the array `node`.
pub fn regroup(reader: &mut Reader, node: NodeId, is_array: bool) -> NodeId {
    let value_type = reader.graph[node].value_type.filter(|it| it.is_array != is_array);
    let kind = Kind::OneOf { values: vec![node], conditions: Vec::new() };
    reader.graph.add(kind, value_type.map(|it| ValueType { is_array, ..it }), vec![node])
}
