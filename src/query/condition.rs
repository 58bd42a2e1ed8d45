//! Filters in canonical form. `bind/filter.rs` makes them from a request.

use serde::Serialize;

use super::{Field, Operand, Table, ValueKind};
use crate::limits::LONGEST_TEXT_KEY;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Condition {
    Test {
        operand: Operand,
        test: Test,
    },
    /// The row has at least one row of the embedded node at this place.
    Embeds(usize),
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
    Matches,
    MatchesIgnoringCase,
    Contains,
    IsContained,
    Overlaps,
    IsLeftOf,
    IsRightOf,
    EndsNoLater,
    StartsNoEarlier,
    IsAdjacent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Truth {
    Null,
    /// A composite that has only some NULL fields is neither this nor `Null`.
    NotNull,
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
        tests.into_iter().map(|test| Self::Test { operand: Operand::of_column(&field.name), test }).collect()
    }

    /// `conditions`, all of which must hold, without their nesting and in one order.
    pub(super) fn flattened(conditions: Vec<Self>) -> Vec<Self> {
        match Self::group(conditions, false) {
            Self::All(parts) => parts,
            only => vec![only],
        }
    }

    pub(super) fn group(parts: Vec<Self>, is_or: bool) -> Self {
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

    pub(super) fn negated_if(self, is_negated: bool) -> Self {
        match self {
            _ if !is_negated => self,
            Self::Not(inner) => *inner,
            other => Self::Not(other.into()),
        }
    }

    /// Each test in it, of a column or of an embedding.
    pub(super) fn tests(&self) -> Vec<&Self> {
        match self {
            Self::Test { .. } | Self::Embeds(_) => vec![self],
            Self::Not(inner) => inner.tests(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::tests).collect(),
        }
    }

    /// Whether Postgres can fail on some values, as on a `\u0000` in `json`. An error would tell of that row, so such a
    /// condition must meet no row that its reader may not see.
    pub fn may_fail(&self, table: &Table) -> bool {
        self.tests().into_iter().any(|condition| {
            let Self::Test { operand, test } = condition else { return false };
            let kind = table.field(&operand.column).map(|field| &field.kind);
            match test {
                _ if !operand.steps.is_empty() && kind != Some(&ValueKind::Jsonb) => true,
                Test::Search { .. } => kind != Some(&ValueKind::Tsvector),
                Test::Compare(comparison, _) => comparison.takes_regex(),
                _ => false,
            }
        })
    }

    /// If it holds only for rows that have one of some values in a column, and a trigger logs those just so:
    /// that column, and the values.
    pub(super) fn pin<'a>(&self, table: &'a Table) -> Option<(&'a Field, &[String])> {
        let Self::Test { operand, test } = self else { return None };
        let values = match test {
            Test::Compare(Comparison::Equal, value) => std::slice::from_ref(value),
            Test::In(values) => values,
            _ => return None,
        };
        let are_logged_whole = values.iter().all(|value| value.len() <= LONGEST_TEXT_KEY);
        table
            .field(operand.whole_column()?)
            .filter(|field| field.has_one_spelling && are_logged_whole)
            .map(|field| (field, values))
    }
}

impl Test {
    /// With one value it is an equality, for which an index can also give the order.
    pub(super) fn one_of(mut values: Vec<String>) -> Self {
        values.sort();
        values.dedup();
        match <[String; 1]>::try_from(values) {
            Ok([only]) => Self::Compare(Comparison::Equal, only),
            Err(values) => Self::In(values),
        }
    }
}

impl Comparison {
    /// Each with its operator.
    pub(super) const NAMES: [(&str, Self); 18] = [
        ("eq", Self::Equal),
        ("neq", Self::NotEqual),
        ("gt", Self::Greater),
        ("gte", Self::GreaterOrEqual),
        ("lt", Self::Less),
        ("lte", Self::LessOrEqual),
        ("like", Self::Like),
        ("ilike", Self::LikeIgnoringCase),
        ("match", Self::Matches),
        ("imatch", Self::MatchesIgnoringCase),
        ("cs", Self::Contains),
        ("cd", Self::IsContained),
        ("ov", Self::Overlaps),
        ("sl", Self::IsLeftOf),
        ("sr", Self::IsRightOf),
        ("nxr", Self::EndsNoLater),
        ("nxl", Self::StartsNoEarlier),
        ("adj", Self::IsAdjacent),
    ];

    /// Its other side is text, whatever the column's type.
    pub fn takes_pattern(self) -> bool {
        matches!(self, Self::Like | Self::LikeIgnoringCase) || self.takes_regex()
    }

    pub fn takes_regex(self) -> bool {
        matches!(self, Self::Matches | Self::MatchesIgnoringCase)
    }
}
