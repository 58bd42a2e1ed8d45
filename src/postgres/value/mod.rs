//! From a column's value in JSON to the text that its type reads. No I/O happens here.
//!
//! One rule holds at any depth of arrays, domains, ranges and composite types: a value of which
//! Postgres would silently guess or drop a part is refused. What Postgres refuses by itself is left
//! to it. Whatever a read renders passes, and means the same under any session's settings.

mod form;
mod interval;
mod json;
mod literal;
mod time;
mod types;
mod words;

pub use self::form::ValueForm;
pub use self::json::{Members, whole};
pub(super) use self::json::{is_same, merge};
pub(super) use self::time::Temporal;
pub(super) use self::types::{CatalogType, Types};

/// Why a value is refused, in words that follow its column's name.
pub type ValueFlaw = String;

/// The names of the fields that lead into a composite value, outermost first.
pub type FieldPath = Vec<String>;

/// How a column appears in JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueSpelling {
    Json,
    /// It is listed in `as_string`, so a string holds the type's own text.
    Text,
}

#[derive(Debug, Default)]
pub struct Literal {
    /// `None` for NULL.
    pub(super) text: Option<String>,
    pub(super) findings: ValueFindings,
}

/// What a value holds that cannot be judged from that value alone.
#[derive(Debug, Default)]
pub struct ValueFindings {
    /// The amounts of `money`. Only Postgres knows how its locale reads them.
    pub(super) amounts: Vec<String>,
    /// The sum of its numbers' exponents, without their signs. Postgres prints a digit for each.
    pub(super) exponents: u64,
}

impl Literal {
    /// A value as Postgres has printed it.
    pub fn printed(text: &str) -> Self {
        Self { text: Some(text.into()), findings: ValueFindings::default() }
    }
}
