//! How a write ends. Receipts store this, which makes it a stored format.

use serde::{Deserialize, Serialize};

use crate::model::Key;
use crate::postgres::{Cause, Error};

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
    Deleted,
    /// A trigger or a rule did something in the write's place, and left no row to show.
    Diverted,
    Counted {
        value: i64,
    },
    Refused {
        reason: Refusal,
        detail: String,
    },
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
}

impl Applied {
    pub fn refused(reason: Refusal, detail: impl Into<String>) -> Self {
        Self::Refused { reason, detail: detail.into() }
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
        Self::refused(Refusal::InvalidValue, format!("column {column:?} {flaw}"))
    }

    /// The refusal that `error` stands for. It stays an error unless it is a verdict on the write itself.
    pub(super) fn verdict(error: Error) -> Result<Self, Error> {
        let Error::Sql(sql) = &error else { return Err(error) };
        let reason = match error.cause() {
            Cause::Value => Refusal::InvalidValue,
            Cause::Conflict => Refusal::Conflict,
            Cause::Forbidden => Refusal::Forbidden,
            Cause::Schema | Cause::Server | Cause::Unclear => return Err(error),
        };
        Ok(Self::refused(reason, &sql.message))
    }

    /// Whether it is a refusal of a kind that [`Self::verdict`] makes of an SQL error.
    pub(super) fn may_be_an_objection(&self) -> bool {
        matches!(
            self,
            Self::Refused { reason: Refusal::InvalidValue | Refusal::Conflict | Refusal::Forbidden, .. }
        )
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused { .. })
    }
}
