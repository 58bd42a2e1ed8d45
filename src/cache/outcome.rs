//! Every way in which a read can end. Its headers and metrics follow from this.

use std::sync::Arc;

use super::Entry;
use crate::limits::{MOST_GROUPS, MOST_REPLY_BYTES, MOST_ROWS};

#[derive(Debug, Clone)]
pub enum Outcome {
    Local(Arc<Entry>),
    Redis(Arc<Entry>),
    /// The gate knows that there is no such row.
    Bloom,
    Postgres(Arc<Entry>, Miss),
    /// From Postgres, by a load that another read had asked for.
    Collapsed(Arc<Entry>, Miss),
    /// The load failed. This entry is not known to be old, but may be.
    Unverified(Arc<Entry>),
    /// The load failed, and the resource's `fallback` stands in.
    Fallback,
    Unavailable(Failure),
}

/// Why memory had no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    /// It has none, though it has room.
    Cold,
    /// A change has made its entry old.
    Changed,
    /// It has none, and is full.
    Evicted,
    /// The feed cannot vouch, an unwatched entry is past the bound, or one without capture is past its TTL.
    Unchecked,
}

/// What a read would find in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Cached,
    /// It keeps changing, and is served from its last load within the bound.
    Churning,
    /// The gate knows that there is no such row.
    Absent,
    Missing(Miss),
}

impl Miss {
    /// The values of the label `why`, in the order of the variants.
    pub const NAMES: [&str; 4] = ["cold", "changed", "evicted", "unchecked"];
}

impl Standing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cached => "cached",
            Self::Churning => "churning",
            Self::Absent => "absent",
            Self::Missing(miss) => Miss::NAMES[miss as usize],
        }
    }
}

/// Why a load failed. The texts reach clients, so they quote nothing that Postgres said, apart from what a
/// function raises and which right a user lacks.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(
        "more is being loaded than Postgres can take, or than one table or client may ask for at once; try again shortly"
    )]
    Overloaded,
    #[error("Postgres did not answer in time; try again shortly")]
    Timeout,
    #[error("Postgres could not answer; try again shortly")]
    Postgres,
    #[error("Postgres is read-only, so it may no longer be the primary; try again shortly")]
    ReadOnly,
    #[error("replies that clients have yet to take use all of server.buffer_size; try again shortly")]
    Memory,
    #[error(
        "this resource no longer matches the database's schema; the gateway's log and /status give the cause"
    )]
    Schema,
    #[error("the schema or a policy has just changed; try again shortly")]
    Redefined,
    #[error("{detail}")]
    Denied { detail: Arc<str>, is_anonymous: bool },
    #[error("several rows have this id; the resource's key must be unique")]
    Ambiguous,
    #[error(
        "the reply would hold more than {MOST_ROWS} rows or {} MiB: give the list, or its embedded lists, a lower limit",
        MOST_REPLY_BYTES >> 20
    )]
    TooLarge,
    #[error(
        "a list in this reply has more than max_rows, and PostgREST would not stop there: give it a limit"
    )]
    CutShort,
    #[error("{0}: Postgres cannot read the value of this filter or argument")]
    BadValue(Arc<str>),
    #[error("{0}")]
    Function(Arc<str>),
    #[error("this user is in more than {MOST_GROUPS} groups, which is the most that a scope holds")]
    TooManyGroups,
}

impl Failure {
    /// Postgres has answered, and the request has to change for that to succeed.
    pub fn is_of_request(&self) -> bool {
        matches!(
            self,
            Self::TooLarge | Self::CutShort | Self::BadValue(_) | Self::Function(_) | Self::Denied { .. }
        )
    }
}

impl Outcome {
    /// The values of the label `source`, in the order of [`Self::source`].
    pub const SOURCES: [&str; 8] =
        ["local", "redis", "bloom", "postgres", "collapsed", "unverified", "fallback", "unavailable"];

    /// Its place in [`Self::SOURCES`], which runs from the cheapest answer to the worst.
    pub fn source(&self) -> usize {
        match self {
            Self::Local(_) => 0,
            Self::Redis(_) => 1,
            Self::Bloom => 2,
            Self::Postgres(..) => 3,
            Self::Collapsed(..) => 4,
            Self::Unverified(_) => 5,
            Self::Fallback => 6,
            Self::Unavailable(_) => 7,
        }
    }

    pub fn entry(&self) -> Option<&Arc<Entry>> {
        match self {
            Self::Local(entry)
            | Self::Redis(entry)
            | Self::Postgres(entry, _)
            | Self::Collapsed(entry, _)
            | Self::Unverified(entry) => Some(entry),
            Self::Bloom | Self::Fallback | Self::Unavailable(_) => None,
        }
    }

    pub fn into_entry(self) -> Option<Arc<Entry>> {
        match self {
            Self::Local(entry)
            | Self::Redis(entry)
            | Self::Postgres(entry, _)
            | Self::Collapsed(entry, _)
            | Self::Unverified(entry) => Some(entry),
            Self::Bloom | Self::Fallback | Self::Unavailable(_) => None,
        }
    }
}
