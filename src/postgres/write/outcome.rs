//! How a write ends. Receipts store this, which makes it a stored format.

use serde::{Deserialize, Serialize};

use crate::model::{ETag, Key};
use crate::postgres::{Error, ErrorCause};

/// A receipt keeps a row of up to this size.
const MOST_KEPT_ROW_BYTES: usize = 2 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Applied {
    Created {
        key: Option<Key>,
        row: String,
    },
    Updated {
        key: Option<Key>,
        row: String,
    },
    /// A row was created or updated, and was too large for its receipt.
    Abridged {
        is_created: bool,
        key: Option<Key>,
        etag: ETag,
    },
    Deleted,
    /// A trigger or a rule did something in the write's place, and left no row to show.
    Diverted,
    Counted {
        value: i64,
    },
    Refused {
        reason: Refusal,
        detail: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        errors: Vec<FieldError>,
    },
}

/// What is wrong with one field of a body, in words that can follow the label of its input.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldError {
    pub field: String,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    NotFound,
    Forbidden,
    PreconditionFailed,
    Conflict,
    InvalidValue,
    NotWritable,
    Insufficient,
    IdempotencyKeyReused,
    /// The user's oldest receipt expires after this many seconds.
    TooManyReceipts {
        wait: u32,
    },
}

impl Refusal {
    /// The refusal that `error` stands for, if it is a verdict on the write itself.
    pub(super) fn of(error: &Error) -> Option<Self> {
        match error.cause() {
            ErrorCause::Value => Some(Self::InvalidValue),
            ErrorCause::Conflict => Some(Self::Conflict),
            ErrorCause::Forbidden => Some(Self::Forbidden),
            ErrorCause::Schema | ErrorCause::Server | ErrorCause::Unclear => None,
        }
    }
}

impl FieldError {
    /// That each of `columns` has the `flaw`: as one sentence, and field by field.
    pub fn describe(columns: &[&str], flaw: &str) -> (String, Vec<Self>) {
        let sentences: Vec<_> = columns.iter().map(|column| format!("column {column:?} {flaw}")).collect();
        let errors = columns.iter().map(|column| Self { field: (*column).into(), detail: flaw.into() });
        (sentences.join("; "), errors.collect())
    }
}

impl Applied {
    pub fn refused(reason: Refusal, detail: impl Into<String>) -> Self {
        Self::Refused { reason, detail: detail.into(), errors: Vec::new() }
    }

    pub(super) fn about(reason: Refusal, columns: &[&str], flaw: &str) -> Self {
        let (detail, errors) = FieldError::describe(columns, flaw);
        Self::Refused { reason, detail, errors }
    }

    /// The same refusal in other words.
    pub(super) fn with_detail(mut self, words: &str) -> Self {
        if let Self::Refused { detail, .. } = &mut self {
            *detail = words.into();
        }
        self
    }

    pub fn not_found() -> Self {
        Self::refused(Refusal::NotFound, "there is no row with this id")
    }

    pub(super) fn ambiguous() -> Self {
        Self::refused(Refusal::Conflict, "several rows have this id")
    }

    pub fn key_reused() -> Self {
        let detail = "this Idempotency-Key was used for another request: send a new one";
        Self::refused(Refusal::IdempotencyKeyReused, detail)
    }

    pub(super) fn invalid(column: &str, flaw: &str) -> Self {
        Self::about(Refusal::InvalidValue, &[column], flaw)
    }

    /// The refusal that `error` stands for. It stays an error unless it is a verdict on the write itself.
    pub(super) fn verdict(error: Error) -> Result<Self, Error> {
        match (&error, Refusal::of(&error)) {
            (Error::Sql(sql), Some(reason)) => Ok(Self::refused(reason, &sql.message)),
            _ => Err(error),
        }
    }

    /// Whether it is a refusal of a kind that [`Self::verdict`] makes of an SQL error.
    pub(super) fn may_be_an_objection(&self) -> bool {
        matches!(
            self,
            Self::Refused { reason: Refusal::InvalidValue | Refusal::Conflict | Refusal::Forbidden, .. }
        )
    }

    /// As a receipt keeps it.
    pub(super) fn abridged(&self) -> Self {
        match self {
            Self::Created { key, row } | Self::Updated { key, row } if row.len() > MOST_KEPT_ROW_BYTES => {
                let is_created = matches!(self, Self::Created { .. });
                Self::Abridged { is_created, key: key.clone(), etag: ETag::of(row.as_bytes()) }
            }
            whole => whole.clone(),
        }
    }

    /// What it was before it was abridged, if `row` is the row that it had.
    pub(super) fn restored_from(self, row: String) -> Self {
        match self {
            Self::Abridged { is_created, key, etag } if etag == ETag::of(row.as_bytes()) => {
                match is_created {
                    true => Self::Created { key, row },
                    false => Self::Updated { key, row },
                }
            }
            other => other,
        }
    }

    /// The key of the row that it wrote, if it has a row to show.
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Created { key, .. } | Self::Updated { key, .. } | Self::Abridged { key, .. } => {
                key.as_ref()
            }
            Self::Deleted | Self::Diverted | Self::Counted { .. } | Self::Refused { .. } => None,
        }
    }

    pub fn shows_a_row(&self) -> bool {
        matches!(self, Self::Created { .. } | Self::Updated { .. } | Self::Abridged { .. })
    }

    /// The size of the row that it shows.
    pub(super) fn row_bytes(&self) -> usize {
        match self {
            Self::Created { row, .. } | Self::Updated { row, .. } => row.len(),
            _ => 0,
        }
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused { .. })
    }
}
