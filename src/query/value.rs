//! Checks a filter's value against its column's type, and gives it one spelling.
//!
//! Postgres would take `now` for a time, and then a list would change while no row does. And an error
//! that arises only for some rows would tell a client about rows that it may not read.

use jiff::tz::Offset;
use serde_json::value::RawValue;

use crate::model::{BadKey, KeyKind, WrittenTime};

/// Postgres takes more, but each unit of an exponent costs it a digit.
const LARGEST_EXPONENT: u16 = 1000;
const MOST_DIGITS: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ValueKind {
    /// An integer, a UUID, a date or an enum.
    Key(KeyKind),
    Text {
        /// Whether `like` works on it.
        has_patterns: bool,
        /// It is a `char(n)`, whose equality ignores trailing spaces.
        is_padded: bool,
    },
    Boolean,
    Decimal,
    Float,
    Time,
    Timestamp,
    ZonedTimestamp,
    Jsonb,
    /// It has no equality, and keeps its text as it was written.
    Json,
    Tsvector,
    /// A range or a multirange.
    Range,
    Array(Box<ValueKind>),
    /// It can be compared, and only Postgres can tell whether a value is valid.
    Other,
    /// It can only be tested for NULL.
    Opaque,
}

impl ValueKind {
    pub const TEXT: Self = Self::Text { has_patterns: true, is_padded: false };

    /// The canonical spelling of `text`, or else what the value must be.
    pub(super) fn check(&self, text: &str) -> Result<String, String> {
        self.canonical(text).map_err(|expected| {
            let with_plus = text.rsplit_once(' ').map(|(before, after)| format!("{before}+{after}"));
            match with_plus.is_some_and(|text| self.canonical(&text).is_ok()) {
                true => format!("{expected}. A + in a URL means a space, so write it as %2B"),
                false => expected,
            }
        })
    }

    fn canonical(&self, text: &str) -> Result<String, String> {
        // Clients write `in.(1, 2)`.
        let text = match self {
            Self::Key(KeyKind::Integer { .. }) | Self::Decimal | Self::Float => text.trim_matches(' '),
            _ => text,
        };
        let is_infinite = ["infinity", "-infinity"].contains(&text);
        let (checked, expected) = match self {
            _ if text.contains('\0') => (None, "text without NUL"),
            Self::Key(KeyKind::Date) | Self::Timestamp | Self::ZonedTimestamp if is_infinite => {
                return Ok(text.into());
            }
            Self::Key(kind) => return kind.parse(text.as_bytes()).map(String::from).map_err(expected_key),
            Self::Boolean => (boolean(text), "true or false"),
            Self::Decimal | Self::Float => (number(text), "a number"),
            Self::Time => (time(text), "an ISO 8601 time without an offset, such as 10:30:00"),
            Self::Timestamp => (
                timestamp(text, false),
                "an ISO 8601 date and time without an offset, such as 2024-03-04T10:30:00",
            ),
            Self::ZonedTimestamp => {
                (timestamp(text, true), "an ISO 8601 date and time, such as 2024-03-04T10:30:00Z")
            }
            Self::Jsonb => {
                (serde_json::from_str::<&RawValue>(text).ok().map(|json| json.get().into()), "JSON")
            }
            _ => return Ok(text.into()),
        };
        checked.ok_or_else(|| expected.into())
    }

    /// Whether Postgres takes every value that passes [`Self::check`].
    pub fn is_fully_checked(&self) -> bool {
        match self {
            Self::Array(element) => element.is_fully_checked(),
            Self::Float
            | Self::Jsonb
            | Self::Json
            | Self::Tsvector
            | Self::Range
            | Self::Other
            | Self::Opaque => false,
            _ => true,
        }
    }

    /// The operators that a filter on it may use.
    pub fn operators(&self) -> Vec<&'static str> {
        const COMPARISONS: &[&str] = &["eq", "neq", "gt", "gte", "lt", "lte", "isdistinct"];
        const PATTERNS: &[&str] = &["like", "ilike", "match", "imatch"];
        const SEARCHES: &[&str] = &["fts", "plfts", "phfts", "wfts"];
        let groups: &[&[&str]] = match self {
            Self::Text { has_patterns: true, .. } => &[COMPARISONS, &["in"], PATTERNS, SEARCHES],
            Self::Jsonb => &[COMPARISONS, &["in", "cs", "cd"], SEARCHES],
            Self::Array(_) => &[COMPARISONS, &["cs", "cd", "ov"]],
            Self::Range => &[COMPARISONS, &["in", "cs", "cd", "ov", "sl", "sr", "nxl", "nxr", "adj"]],
            Self::Tsvector | Self::Json => &[SEARCHES],
            Self::Opaque => &[],
            _ => &[COMPARISONS, &["in"]],
        };
        groups.concat().into_iter().chain(["is"]).collect()
    }
}

fn expected_key(flaw: BadKey) -> String {
    flaw.to_string().trim_start_matches("the id must be ").into()
}

/// As Postgres prints it.
fn boolean(text: &str) -> Option<String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" => Some("t".into()),
        "false" | "f" => Some("f".into()),
        _ => None,
    }
}

/// Without the zeros that say nothing.
fn number(text: &str) -> Option<String> {
    if text == "NaN" {
        return Some(text.into());
    }
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent =
        exponent.parse::<i16>().ok().filter(|exponent| exponent.unsigned_abs() <= LARGEST_EXPONENT)?;
    let unsigned = digits.strip_prefix(['-', '+']).unwrap_or(digits);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let all_digits = [whole, fraction].concat();
    if !(1..=MOST_DIGITS).contains(&all_digits.len()) || !all_digits.bytes().all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    let sign = if digits.starts_with('-') { "-" } else { "" };
    Some(format!("{sign}0{}.{}e{exponent}", whole.trim_start_matches('0'), fraction.trim_end_matches('0')))
}

fn time(text: &str) -> Option<String> {
    let (time, _) = WrittenTime::without_date(text).filter(|written| !written.has_offset())?.time()?;
    Some(time.to_string())
}

/// In UTC, in which rows are shown too. A date alone is its midnight.
fn timestamp(text: &str, is_zoned: bool) -> Option<String> {
    let written = WrittenTime::with_date(text)?;
    let (time, offset) = written.time()?;
    // Postgres would drop the offset without a word.
    if !is_zoned && offset != Offset::UTC {
        return None;
    }
    let local = written.date()?.to_datetime(time);
    let utc = local.checked_sub(offset.duration_since(Offset::UTC)).ok().filter(|utc| utc.year() > 0)?;
    Some(if is_zoned { format!("{utc}Z") } else { utc.to_string() })
}
