//! What keeps a resource's entries fresh, and how fresh a read asks them to be.

use serde::Deserialize;

/// The setting `capture`, and all that follows from it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "bool")]
pub enum Freshness {
    /// Triggers report every change. The TTL only schedules a refresh.
    #[default]
    Captured,
    /// There are no triggers. The TTL is the promise, and only writes through Levee are reported.
    Timed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Consistency {
    #[default]
    Bounded,
    Strict,
}

impl From<bool> for Freshness {
    fn from(capture: bool) -> Self {
        if capture { Self::Captured } else { Self::Timed }
    }
}

impl Freshness {
    /// Whether its tables must have Levee's trigger. If not, a write through Levee logs its own keys.
    pub fn needs_triggers(self) -> bool {
        self == Self::Captured
    }

    /// Whether a poll shows every change. Only then can a strict read be answered from a cache, a gate
    /// rule a key out, or a refresh show that a change was missed.
    pub fn polls_show_all(self) -> bool {
        self == Self::Captured
    }

    /// Whether an entry that is past its TTL is a miss.
    pub fn ends_with_ttl(self) -> bool {
        self == Self::Timed
    }
}
