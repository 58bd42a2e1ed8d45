//! Stamps, and the one rule that says whether something stamped is unchanged. `cache/judge.rs` applies it.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The count of transactions that a snapshot sees as finished: a clock that all instances share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
pub struct Position(pub u64);

/// A time on Postgres's clock, in microseconds of Unix time. No gateway's clock is ever compared with it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub i64);

/// Names one history of the database and one definition of a resource in it. Zero names none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Epoch(pub u64);

/// What the feed knew before a query was sent. The query saw at least that much.
///
/// The default stamp meets no need.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    pub epoch: Epoch,
    pub position: Position,
}

/// The oldest stamp that reflects every known change to some tags.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Need {
    pub epoch: Epoch,
    pub position: Position,
}

impl Moment {
    pub const NEVER: Self = Self(i64::MAX);
}

impl Epoch {
    /// The epoch of an entry that is made from two resources.
    pub fn with(self, other: Self) -> Self {
        Self(xxh3_64_with_seed(&other.0.to_be_bytes(), self.0).max(1))
    }
}

impl Need {
    /// The rule. It judges local entries, Redis entries, loads in flight and the gate alike.
    ///
    /// ```text
    /// load starts, stamp 100 ── reads v1 ──────────────── stores v1@100 ── refused: 100 < 101
    ///                      commit v2 ── poll: ledger[k] = 101
    /// ```
    pub fn accepts(self, stamp: Stamp) -> bool {
        stamp.epoch == self.epoch && stamp.position >= self.position
    }
}
