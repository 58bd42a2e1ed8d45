//! The test of one column, as SQL.

use super::values::{Bindings, Bound};
use crate::postgres::{Column, Shape, quote};
use crate::query::{Comparison, Operand, Search, Test, Truth, ValueKind};

/// Whether `operand`, which is of `column`, passes `test`.
pub fn test(
    bindings: &mut Bindings,
    shape: &Shape,
    column: &Column,
    operand: &Operand,
    test: &Test,
) -> String {
    let (name, bare) = (&column.name, bindings.operand(shape.target.column(&column.name), column, operand));
    let kind = operand.kind(shape.table.field(name).map_or(&ValueKind::Opaque, |field| &field.kind));
    let (own, base) = match operand.whole_column() {
        Some(_) => (column.comparable(&bare), column.base_sql.as_str()),
        None => (bare.clone(), if operand.is_text { "text" } else { "jsonb" }),
    };
    let one = |value: &str| format!("{value}::text::{base}");
    let several = |value: &str| format!("{value}::text[]::{base}[]");
    match test {
        Test::Compare(comparison, value) => {
            if comparison.takes_regex() {
                // Postgres would otherwise find a fault in it only if there is a row to match.
                bindings.read(name, &ValueKind::Other, Bound::Text(value.clone()), &|value| {
                    format!("('' ~ {value}::text)")
                });
            }
            let value = if comparison.takes_pattern() {
                bindings.text(name, value)
            } else {
                bindings.read(name, kind, Bound::Text(value.clone()), &one)
            };
            format!("{own} {} {value}", quote::operator(base, sign(*comparison)))
        }
        Test::CompareArray(comparison, values) => {
            let values = bindings.read(name, kind, Bound::Texts(values.clone()), &several);
            format!("{own} {} {values}", sign(*comparison))
        }
        Test::In(values) => {
            let values = bindings.read(name, kind, Bound::Texts(values.clone()), &several);
            let values =
                if shape.may_hide_not_null() { format!("(SELECT {values})::{base}[]") } else { values };
            format!("{own} {} ANY ({values})", quote::operator(base, "="))
        }
        Test::Is(Truth::Null) => format!("{bare} IS NULL"),
        Test::Is(Truth::NotNull) => shape.not_null_test(format!("{bare} IS NOT NULL")),
        Test::Is(Truth::True) => format!("{bare} IS TRUE"),
        Test::Is(Truth::False) => format!("{bare} IS FALSE"),
        Test::Search { search, language, words } => {
            let language = language.as_ref().map(|name| format!("{}::regconfig, ", quote::text(name)));
            let (function, language) = (search_function(*search), language.unwrap_or_default());
            let reading = |words: &str| format!("{function}({language}{words}::text)");
            let words = bindings.read(name, &ValueKind::Tsvector, Bound::Text(words.clone()), &reading);
            let document =
                if *kind == ValueKind::Tsvector { own } else { format!("to_tsvector({language}{own})") };
            format!("{document} @@ {words}")
        }
        Test::SpelledAs(values) => {
            format!(
                "{bare}::text COLLATE \"C\" = ANY ({}::text[])",
                bindings.bind(Bound::Texts(values.clone()))
            )
        }
    }
}

fn sign(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => "=",
        Comparison::NotEqual => "<>",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Like => "~~",
        Comparison::LikeIgnoringCase => "~~*",
        Comparison::Matches => "~",
        Comparison::MatchesIgnoringCase => "~*",
        Comparison::Contains => "@>",
        Comparison::IsContained => "<@",
        Comparison::Overlaps => "&&",
        Comparison::IsLeftOf => "<<",
        Comparison::IsRightOf => ">>",
        Comparison::EndsNoLater => "&<",
        Comparison::StartsNoEarlier => "&>",
        Comparison::IsAdjacent => "-|-",
    }
}

fn search_function(search: Search) -> &'static str {
    match search {
        Search::Operators => "to_tsquery",
        Search::Plain => "plainto_tsquery",
        Search::Phrase => "phraseto_tsquery",
        Search::Web => "websearch_to_tsquery",
    }
}
