//! Checks a filter against its column, and makes its [`Condition`]. Each failure is a sentence that says what is allowed.

use super::listed;
use crate::analysis::names_the_clock;
use crate::limits::{LONGEST_PATTERN, MOST_REGEX_REPEATS, MOST_VALUES};
use crate::query::syntax::{self, Filter, Operation};
use crate::query::{Comparison, Condition, Operand, Search, Table, Test, Truth, ValueKind};

/// The operators that take `(any)` or `(all)`.
const QUANTIFIED: [&str; 9] = ["eq", "gt", "gte", "lt", "lte", "like", "ilike", "match", "imatch"];

/// What one filter tests.
struct Tested<'a> {
    operand: &'a Operand,
    kind: &'a ValueKind,
    table: &'a Table,
}

/// `embedded` gives the node that the rows of `table` show under a name.
pub(super) fn condition(
    filter: Filter,
    table: &Table,
    embedded: &dyn Fn(&str) -> Option<usize>,
) -> Result<Condition, String> {
    let (operand, operation) = match filter {
        Filter::Test { operand, operation } => (operand, operation),
        Filter::Group { is_negated, is_or, parts } => {
            let parts = parts.into_iter().map(|part| condition(part, table, embedded));
            return Ok(Condition::group(parts.collect::<Result<_, _>>()?, is_or).negated_if(is_negated));
        }
    };
    // A test for NULL is of the embedding that has its name, even where a column has that too.
    let is_null_test = operation.operator == "is" && operation.values[0].eq_ignore_ascii_case("null");
    let child = operand.whole_column().and_then(|name| embedded(name));
    if let Some(child) = child.filter(|_| is_null_test && operation.modifier.is_none()) {
        return Ok(Condition::Embeds(child).negated_if(!operation.is_negated));
    }
    let (column, resource) = (&operand.column, &table.resource);
    let Some(field) = table.field(column).filter(|_| resource.filter.contains(column)) else {
        return Err(match child {
            Some(_) => format!(
                "an embedding takes only is.null and not.is.null. To filter its rows, write {column}.column"
            ),
            None => format!(
                "{} has no filter \"{column:.64}\". It has {}",
                resource.name,
                listed(&resource.filter)
            ),
        });
    };
    if !operand.steps.is_empty() && !resource.columns.contains(column) {
        return Err(format!("{column} is not served, so no path leads into it"));
    }
    let tested = Tested { operand: &operand, kind: operand.kind(&field.kind), table };
    Ok(tested.operation(&operation)?.negated_if(operation.is_negated))
}

impl Tested<'_> {
    fn operation(
        &self,
        Operation { operator, modifier, values, .. }: &Operation,
    ) -> Result<Condition, String> {
        let (column, operators) = (&self.operand.column, self.kind.operators());
        if !operators.contains(&operator.as_str()) {
            return Err(format!(
                "{column} has no operator \"{operator:.20}\". It has {}",
                operators.join(", ")
            ));
        }
        let value = values.first().map_or("", String::as_str);
        match (operator.as_str(), modifier) {
            (search, language) if search.ends_with("fts") => self.search(search, language.as_deref(), value),
            (_, Some(quantifier)) => self.quantified(operator, quantifier, value),
            ("in", _) => Ok(self.passes(Test::one_of(self.check_all(self.kind, values)?))),
            ("is", _) => self.truth(value),
            ("isdistinct", _) => {
                Ok(Condition::group(vec![self.truth("null")?, self.comparison("neq", value)?], true))
            }
            _ => self.comparison(operator, value),
        }
    }

    fn passes(&self, test: Test) -> Condition {
        Condition::Test { operand: self.operand.clone(), test }
    }

    fn comparison(&self, operator: &str, value: &str) -> Result<Condition, String> {
        let comparison = comparison_named(operator);
        Ok(self.passes(match self.kind {
            ValueKind::Array(element) => {
                Test::CompareArray(comparison, self.check_all(element, &self.array(value)?)?)
            }
            _ if comparison.takes_regex() => {
                Test::Compare(comparison, regex(self.check_words(operator, value)?)?)
            }
            _ if comparison.takes_pattern() => {
                Test::Compare(comparison, pattern(&self.check_words(operator, value)?)?)
            }
            kind => Test::Compare(comparison, self.check(kind, value)?),
        }))
    }

    /// `like(any).{a*,b*}` is a group with one comparison for each value.
    fn quantified(&self, operator: &str, quantifier: &str, array: &str) -> Result<Condition, String> {
        let is_offered = QUANTIFIED.contains(&operator) && !matches!(self.kind, ValueKind::Array(_));
        if !is_offered || !["any", "all"].contains(&quantifier) {
            return Err(format!(
                "{operator}({quantifier:.20}) is not offered: (any) and (all) go with {}, on a column that is no array",
                QUANTIFIED.join(", ")
            ));
        }
        let values = self.array(array)?;
        if (operator, quantifier) == ("eq", "any") {
            return Ok(self.passes(Test::one_of(self.check_all(self.kind, &values)?)));
        }
        let parts = values.iter().map(|value| self.comparison(operator, value));
        Ok(Condition::group(parts.collect::<Result<_, _>>()?, quantifier == "any"))
    }

    fn search(&self, operator: &str, language: Option<&str>, words: &str) -> Result<Condition, String> {
        let search = match operator {
            "plfts" => Search::Plain,
            "phfts" => Search::Phrase,
            "wfts" => Search::Web,
            _ => Search::Operators,
        };
        let known = &self.table.languages;
        let find = |named: &str| {
            known.iter().find(|known| named.eq_ignore_ascii_case(known)).cloned().ok_or_else(|| {
                format!(
                    "there is no text search configuration \"{named:.64}\". There are {}",
                    known.join(", ")
                )
            })
        };
        let (language, words) = (language.map(find).transpose()?, self.check_words(operator, words)?);
        Ok(self.passes(Test::Search { search, language, words }))
    }

    fn truth(&self, word: &str) -> Result<Condition, String> {
        let (truth, is_negated) = match (word.to_ascii_lowercase().as_str(), self.kind) {
            ("null", _) | ("unknown", ValueKind::Boolean) => (Truth::Null, false),
            ("not_null", ValueKind::Opaque) => (Truth::NotNull, false),
            ("not_null", _) => (Truth::Null, true),
            ("true", ValueKind::Boolean) => (Truth::True, false),
            ("false", ValueKind::Boolean) => (Truth::False, false),
            _ => return Err("is takes null or not_null, and on a boolean also true, false or unknown".into()),
        };
        Ok(self.passes(Test::Is(truth)).negated_if(is_negated))
    }

    fn array(&self, text: &str) -> Result<Vec<String>, String> {
        let column = &self.operand.column;
        syntax::array(text)
            .ok_or_else(|| format!("{column} takes an array such as {{a,\"b,c\"}}, without NULL"))
    }

    fn check(&self, kind: &ValueKind, value: &str) -> Result<String, String> {
        // Postgres takes the quotes and backslashes out of a range before it reads the bounds.
        let checked = if *kind == ValueKind::Range && names_the_clock(&value.replace(['"', '\\'], "")) {
            Err("a range whose bounds do not depend on the clock".into())
        } else {
            kind.check(value)
        };
        let column = &self.operand.column;
        checked.map_err(|expected| format!("\"{value:.40}\" is no value of {column}, which takes {expected}"))
    }

    fn check_all(&self, kind: &ValueKind, values: &[String]) -> Result<Vec<String>, String> {
        if values.len() > MOST_VALUES {
            return Err(format!("a filter takes at most {MOST_VALUES} values"));
        }
        values.iter().map(|value| self.check(kind, value)).collect()
    }

    /// A pattern, or the words of a search.
    fn check_words(&self, operator: &str, words: &str) -> Result<String, String> {
        if words.len() > LONGEST_PATTERN {
            return Err(format!("{operator} takes at most {LONGEST_PATTERN} bytes"));
        }
        self.check(&ValueKind::TEXT, words)
    }
}

fn comparison_named(operator: &str) -> Comparison {
    Comparison::NAMES
        .iter()
        .find(|(name, _)| *name == operator)
        .map_or(Comparison::Equal, |(_, named)| *named)
}

/// Postgres refuses a backslash at the end only once some row's text has matched all before it.
fn pattern(text: &str) -> Result<String, String> {
    let backslashes = text.len() - text.trim_end_matches('\\').len();
    if backslashes % 2 == 1 {
        return Err("a pattern cannot end with a single backslash: write two".into());
    }
    Ok(text.replace('*', "%"))
}

/// Postgres writes each counted repeat out, so a short expression can take hundreds of megabytes. Any count that comes
/// after a group is taken to repeat all the others.
fn regex(text: String) -> Result<String, String> {
    let (mut sum, mut product) = (0_usize, 1_usize);
    for (place, _) in text.match_indices('{') {
        let bounds = text[place..].split('}').next().unwrap_or_default().split(',');
        let digits = bounds.map(|bound| bound.chars().filter(char::is_ascii_digit).collect::<String>());
        let count = digits.filter_map(|digits| digits.parse().ok()).fold(1, usize::max);
        sum = sum.saturating_add(count);
        if text[..place].contains(')') {
            product = product.saturating_mul(count);
        }
    }
    if sum.saturating_mul(product) > MOST_REGEX_REPEATS {
        return Err(format!(
            "its counted repeats may come to over {MOST_REGEX_REPEATS}: use + or * in place of some"
        ));
    }
    Ok(text)
}
