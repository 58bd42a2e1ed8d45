//! Spells the *shape* of a query: its URL without anything that a client made up.
//!
//! Every name in it comes from the configuration or the catalog. Values, aliases, JSON keys and page sizes are left
//! out, and each part is sorted, so requests that differ only in those have one outline.

use std::collections::BTreeSet;

use super::{Argument, Comparison, Condition, Document, Form, Node, Operand, Sort, Test};

/// Stands for whatever a client wrote there.
const BLANK: &str = "…";
/// A longer outline is cut off.
const MOST_BYTES: usize = 400;

pub(super) fn of(document: &Document) -> String {
    let (table, mut parameters) = (&document.tables[0], Vec::new());
    let mut outline = format!("/{}", table.resource.path());
    match document.form {
        Form::Row => outline += "/{id}",
        Form::Batch => parameters.push(format!("ids={BLANK}")),
        Form::Pass => return outline + " (the check of a user's right)",
        Form::List | Form::OnlyMatch | Form::Result => {}
    }
    let declared = table.signature.iter().flat_map(|signature| &signature.parameters);
    let given = declared.zip(&document.arguments).filter(|(_, argument)| **argument != Argument::LeftOut);
    parameters.extend(given.map(|(parameter, _)| format!("{}={BLANK}", parameter.name)));
    parameters.extend(rows(document, document.root(), ""));
    parameters.extend(Some(select(document, 0)).filter(|it| it != "*").map(|it| format!("select={it}")));
    let embedded = document.nodes.iter().skip(1);
    let of_embedded = |node| rows(document, node, &format!("{}.", name(document, node)));
    parameters.extend(BTreeSet::from_iter(embedded.flat_map(of_embedded)));
    if !parameters.is_empty() {
        outline = format!("{outline}?{}", parameters.join("&"));
    }
    if document.is_counted {
        outline += " (counted)";
    }
    match outline.char_indices().find(|(place, _)| *place >= MOST_BYTES) {
        Some((end, _)) => [&outline[..end], BLANK].concat(),
        None => outline,
    }
}

fn name<'a>(document: &'a Document, node: &Node) -> &'a str {
    &document.table(node).resource.name
}

fn select(document: &Document, place: usize) -> String {
    let node = &document.nodes[place];
    let mut columns = BTreeSet::from_iter(node.columns.iter().map(operand));
    if columns.iter().eq(BTreeSet::from_iter(&document.table(node).resource.columns)) {
        columns = ["*".into()].into();
    }
    let is_child = |other: &Node| other.join.as_ref().is_some_and(|join| join.parent == place);
    let children = document.nodes.iter().enumerate().filter(|(_, other)| is_child(other));
    let embedded = children.map(|(at, child)| format!("{}({})", name(document, child), select(document, at)));
    Vec::from_iter(columns.into_iter().chain(BTreeSet::from_iter(embedded))).join(",")
}

/// The parameters that choose the rows of `node`, and their order.
fn rows(document: &Document, node: &Node, prefix: &str) -> Vec<String> {
    let filters = node.conditions.iter().map(|condition| filter(document, condition, "=", ""));
    let mut parameters = Vec::from_iter(BTreeSet::from_iter(filters));
    let key = &document.table(node).resource.key;
    let is_implied =
        |sort: &Sort| sort.embedded.is_none() && !sort.is_descending && key.contains(&sort.operand.column);
    if let Some(last) = node.order.iter().rposition(|sort| !is_implied(sort)) {
        let sorts = Vec::from_iter(node.order[..=last].iter().map(|sort| order(document, sort)));
        parameters.push(format!("order={}", sorts.join(",")));
    }
    parameters.extend((node.offset > 0).then(|| format!("offset={BLANK}")));
    parameters.into_iter().map(|parameter| format!("{prefix}{parameter}")).collect()
}

fn order(document: &Document, sort: &Sort) -> String {
    let (column, direction) = (operand(&sort.operand), if sort.is_descending { ".desc" } else { "" });
    match sort.embedded {
        Some(child) => format!("{}({column}){direction}", name(document, &document.nodes[child])),
        None => column + direction,
    }
}

/// `equals` follows its name, and `not` is empty unless it is negated.
fn filter(document: &Document, condition: &Condition, equals: &str, not: &str) -> String {
    let opposite = if not.is_empty() { "not." } else { "" };
    let group = |word: &str, parts: &[Condition]| {
        let parts = BTreeSet::from_iter(parts.iter().map(|part| filter(document, part, ".", "")));
        format!("{not}{word}{}({})", equals.trim_matches('.'), Vec::from_iter(parts).join(","))
    };
    match condition {
        Condition::Test { operand: tested, test } => {
            format!("{}{equals}{not}{}.{BLANK}", operand(tested), operator(test))
        }
        Condition::Embeds(child) => {
            format!("{}{equals}{opposite}is.null", name(document, &document.nodes[*child]))
        }
        Condition::Not(inner) => filter(document, inner, equals, opposite),
        Condition::All(parts) => group("and", parts),
        Condition::Any(parts) => group("or", parts),
    }
}

fn operand(operand: &Operand) -> String {
    operand.whole_column().cloned().unwrap_or_else(|| format!("{}->{BLANK}", operand.column))
}

fn operator(test: &Test) -> &'static str {
    let comparison = match test {
        Test::Compare(comparison, _) | Test::CompareArray(comparison, _) => comparison,
        Test::In(_) | Test::SpelledAs(_) => return "in",
        Test::Is(_) => return "is",
        Test::Search { .. } => return "fts",
    };
    Comparison::NAMES.iter().find(|(_, named)| named == comparison).map_or(BLANK, |(name, _)| name)
}
