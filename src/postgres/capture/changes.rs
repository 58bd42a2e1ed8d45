//! What a poll or a transaction says has changed.

use sqlx::Row;
use sqlx::postgres::PgRow;

use super::SourceId;
use crate::model::Key;
use crate::postgres::Error;

#[derive(Debug, Clone, Default)]
pub enum Changes {
    Listed(Vec<Logged>),
    /// They are too many or too old to list, so anything may have changed.
    #[default]
    Unknown,
}

/// A row of the log.
#[derive(Debug, Clone)]
pub struct Logged {
    pub source: SourceId,
    pub keys: Keys,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Keys {
    One(Key),
    All,
}

impl Changes {
    pub const NONE: Self = Self::Listed(Vec::new());

    /// From the arrays `sources` and `keys`, which are NULL where the changes are unknown.
    pub(in crate::postgres) fn from_row(row: &PgRow) -> Result<Self, Error> {
        let sources: Option<Vec<i64>> = row.try_get("sources")?;
        let keys: Option<Vec<Option<String>>> = row.try_get("keys")?;
        let (Some(sources), Some(keys)) = (sources, keys) else { return Ok(Self::Unknown) };
        let logged = |(source, key): (i64, Option<String>)| Logged {
            source: SourceId(source),
            keys: key.map_or(Keys::All, |key| Keys::One(key.into())),
        };
        Ok(Self::Listed(sources.into_iter().zip(keys).map(logged).collect()))
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Listed(logged) if logged.is_empty())
    }

    /// The keys that changed in any of `sources`.
    pub fn of<'a>(&'a self, sources: &'a [SourceId]) -> impl Iterator<Item = &'a Keys> {
        let (listed, all) = match self {
            Self::Listed(logged) => (logged.as_slice(), None),
            Self::Unknown => (&[][..], Some(&Keys::All)),
        };
        listed.iter().filter(|logged| sources.contains(&logged.source)).map(|logged| &logged.keys).chain(all)
    }

    pub fn add(&mut self, more: Self) {
        match (&mut *self, more) {
            (Self::Listed(logged), Self::Listed(more)) => logged.extend(more),
            _ => *self = Self::Unknown,
        }
    }
}
