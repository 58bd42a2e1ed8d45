//! Filters, checked against their columns and put in canonical form.

use serde::Serialize;

use super::syntax::{self, Filter, Operation};
use super::{Field, Table, ValueKind};
use crate::limits::{LONGEST_PATTERN, LONGEST_TEXT_KEY, MOST_VALUES};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Condition {
    Test { column: String, test: Test },
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Test {
    Compare(Comparison, String),
    /// The column is an array, and these are the elements of the other.
    CompareArray(Comparison, Vec<String>),
    /// There are none, or at least two.
    In(Vec<String>),
    Is(Truth),
    Search {
        search: Search,
        /// `None` is the database's default.
        language: Option<String>,
        words: String,
    },
    /// The column's text is exactly one of these.
    SpelledAs(Vec<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    Like,
    LikeIgnoringCase,
    Contains,
    Overlaps,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Truth {
    Null,
    True,
    False,
}

/// How the words of a text search are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Search {
    Operators,
    Plain,
    Phrase,
    Web,
}

impl Condition {
    /// Fails with a sentence that says what is wrong, and what is allowed.
    pub(super) fn of(filter: Filter, table: &Table) -> Result<Self, String> {
        match filter {
            Filter::Test { column, operation } => {
                let declared = &table.resource.filter;
                let Some(field) = table.field(&column).filter(|_| declared.contains(&column)) else {
                    let (name, allowed) = (&table.resource.name, super::bind::listed(declared));
                    return Err(format!("{name} has no filter \"{column:.64}\". It has {allowed}"));
                };
                let is_negated = operation.is_negated;
                Ok(Self::of_operation(operation, field, table)?.negated_if(is_negated))
            }
            Filter::Group { is_negated, is_or, parts } => {
                let parts = parts.into_iter().map(|part| Self::of(part, table)).collect::<Result<_, _>>()?;
                Ok(Self::group(parts, is_or).negated_if(is_negated))
            }
        }
    }

    fn of_operation(operation: Operation, field: &Field, table: &Table) -> Result<Self, String> {
        let Operation { operator, modifier, values, .. } = operation;
        let (column, kind) = (&field.name, &field.kind);
        if !kind.operators().contains(&operator.as_str()) {
            return Err(format!(
                "{column} has no operator \"{operator:.20}\". It has {}",
                kind.operators().join(", ")
            ));
        }
        if let Some(modifier) = modifier.as_ref().filter(|_| !operator.ends_with("fts")) {
            return Err(format!("{operator}({modifier:.20}) is not offered: use in, or a group with or"));
        }
        let check = |kind: &ValueKind, value: &String| {
            kind.check(value).map_err(|expected| {
                format!("\"{value:.40}\" is no value of {column}, which takes {expected}")
            })
        };
        let check_all = |kind: &ValueKind, values: &[String]| match values.len() {
            0..=MOST_VALUES => values.iter().map(|value| check(kind, value)).collect::<Result<Vec<_>, _>>(),
            _ => Err(format!("a filter takes at most {MOST_VALUES} values")),
        };
        let first = values.first().cloned().unwrap_or_default();
        if (operator.ends_with("like") || operator.ends_with("fts")) && first.len() > LONGEST_PATTERN {
            return Err(format!("{operator} takes at most {LONGEST_PATTERN} bytes"));
        }
        let test = match (operator.as_str(), kind) {
            ("in", _) => Test::one_of(check_all(kind, &values)?),
            ("is", _) => return Self::of_truth(&first, field),
            (_, ValueKind::Tsvector) => Test::Search {
                search: Search::named(&operator),
                language: modifier.map(|named| language(&named, table)).transpose()?,
                words: check(kind, &first)?,
            },
            ("like" | "ilike", _) => {
                Test::Compare(Comparison::named(&operator), pattern(&check(kind, &first)?)?)
            }
            (_, ValueKind::Array(element)) => {
                let elements = syntax::array(&first)
                    .ok_or_else(|| format!("{column} takes an array such as {{a,\"b,c\"}}, without NULL"))?;
                Test::CompareArray(Comparison::named(&operator), check_all(element, &elements)?)
            }
            _ => Test::Compare(Comparison::named(&operator), check(kind, &first)?),
        };
        Ok(Self::Test { column: column.clone(), test })
    }

    fn of_truth(word: &str, field: &Field) -> Result<Self, String> {
        let (truth, is_negated) = match (word.to_ascii_lowercase().as_str(), &field.kind) {
            ("null", _) | ("unknown", ValueKind::Boolean) => (Truth::Null, false),
            ("not_null", _) => (Truth::Null, true),
            ("true", ValueKind::Boolean) => (Truth::True, false),
            ("false", ValueKind::Boolean) => (Truth::False, false),
            _ => return Err("is takes null or not_null, and on a boolean also true, false or unknown".into()),
        };
        Ok(Self::Test { column: field.name.clone(), test: Test::Is(truth) }.negated_if(is_negated))
    }

    /// What holds exactly for the rows whose `owner`, as text, is one of `owners`.
    pub(super) fn owned_by(table: &Table, owners: &[String]) -> Vec<Self> {
        let Some(field) = table.resource.owner.as_deref().and_then(|owner| table.field(owner)) else {
            return vec![Self::Any(Vec::new())];
        };
        // The subject `01` is not user 1.
        let is_spelled_so = |owner: &&String| field.kind.check(owner).as_ref() == Ok(*owner);
        let equal = || Test::one_of(owners.iter().filter(is_spelled_so).cloned().collect());
        let tests = match field.kind {
            ValueKind::Key(_) | ValueKind::Text { is_padded: false, .. } if field.has_one_spelling => {
                vec![equal()]
            }
            // The first lets Postgres use an index.
            ValueKind::Text { .. } => vec![equal(), Test::SpelledAs(owners.to_vec())],
            _ => vec![Test::SpelledAs(owners.to_vec())],
        };
        tests.into_iter().map(|test| Self::Test { column: field.name.clone(), test }).collect()
    }

    /// `conditions`, all of which must hold, without their nesting and in one order.
    pub(super) fn flattened(conditions: Vec<Self>) -> Vec<Self> {
        match Self::group(conditions, false) {
            Self::All(parts) => parts,
            only => vec![only],
        }
    }

    fn group(parts: Vec<Self>, is_or: bool) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            match part {
                Self::Any(inner) if is_or => flat.extend(inner),
                Self::All(inner) if !is_or => flat.extend(inner),
                other => flat.push(other),
            }
        }
        flat.sort();
        flat.dedup();
        match <[Self; 1]>::try_from(flat) {
            Ok([only]) => only,
            Err(parts) if is_or => Self::Any(parts),
            Err(parts) => Self::All(parts),
        }
    }

    fn negated_if(self, is_negated: bool) -> Self {
        match self {
            _ if !is_negated => self,
            Self::Not(inner) => *inner,
            other => Self::Not(other.into()),
        }
    }

    /// Each test in it, with its column.
    pub(super) fn tests(&self) -> Vec<(&str, &Test)> {
        match self {
            Self::Test { column, test } => vec![(column, test)],
            Self::Not(inner) => inner.tests(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::tests).collect(),
        }
    }

    /// If it holds only for rows that have one of some values in a column, and a trigger logs those just so:
    /// that column, and the values.
    pub(super) fn pin<'a>(&'a self, table: &'a Table) -> Option<(&'a Field, &'a [String])> {
        let Self::Test { column, test } = self else { return None };
        let values = match test {
            Test::Compare(Comparison::Equal, value) => std::slice::from_ref(value),
            Test::In(values) => values,
            _ => return None,
        };
        let are_logged_whole = values.iter().all(|value| value.len() <= LONGEST_TEXT_KEY);
        table
            .field(column)
            .filter(|field| field.has_one_spelling && are_logged_whole)
            .map(|field| (field, values))
    }
}

impl Test {
    /// With one value it is an equality, for which an index can also give the order.
    fn one_of(mut values: Vec<String>) -> Self {
        values.sort();
        values.dedup();
        match <[String; 1]>::try_from(values) {
            Ok([only]) => Self::Compare(Comparison::Equal, only),
            Err(values) => Self::In(values),
        }
    }
}

impl Comparison {
    fn named(operator: &str) -> Self {
        match operator {
            "neq" => Self::NotEqual,
            "gt" => Self::Greater,
            "gte" => Self::GreaterOrEqual,
            "lt" => Self::Less,
            "lte" => Self::LessOrEqual,
            "like" => Self::Like,
            "ilike" => Self::LikeIgnoringCase,
            "cs" => Self::Contains,
            "ov" => Self::Overlaps,
            _ => Self::Equal,
        }
    }
}

impl Search {
    fn named(operator: &str) -> Self {
        match operator {
            "plfts" => Self::Plain,
            "phfts" => Self::Phrase,
            "wfts" => Self::Web,
            _ => Self::Operators,
        }
    }
}

/// Postgres refuses a backslash at the end only once some row's text has matched all before it.
fn pattern(text: &str) -> Result<String, String> {
    let backslashes = text.len() - text.trim_end_matches('\\').len();
    if backslashes % 2 == 1 {
        return Err("a pattern cannot end with a single backslash: write two".into());
    }
    Ok(text.replace('*', "%"))
}

fn language(named: &str, table: &Table) -> Result<String, String> {
    table.languages.iter().find(|known| named.eq_ignore_ascii_case(known)).cloned().ok_or_else(|| {
        format!(
            "there is no text search configuration \"{named:.64}\". There are {}",
            table.languages.join(", ")
        )
    })
}
