//! One key's load, which any number of reads may wait for.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::{Entry, Failure};
use crate::key::Key;
use crate::stamp::{Need, Stamp};

/// What a read asks of the loader.
pub struct Ask {
    pub key: Key,
    /// `None` if only a query sent from now on will do.
    pub need: Option<Need>,
    /// The expired entry that this load refreshes.
    pub replaces: Option<Arc<Entry>>,
}

pub struct Flight {
    pub key: Key,
    pub born: Instant,
    pub replaces: Option<Arc<Entry>>,
    /// It took over from a load that began too early, whose lock is not worth waiting for.
    pub overtakes: bool,
    phase: Mutex<Phase>,
    landing: SetOnce<Landing>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Nothing has been sent, so whatever it brings will be new enough for anyone who joins.
    Queued {
        is_direct: bool,
    },
    Out(Stamp),
}

#[derive(Clone)]
pub enum Landing {
    Local(Arc<Entry>),
    Redis(Arc<Entry>),
    Postgres(Arc<Entry>),
    /// With what Redis or a read-only server had for the key, not yet judged.
    Failed(Failure, Option<Arc<Entry>>),
}

/// A read's place on a flight.
pub struct Ticket {
    pub flight: Arc<Flight>,
    pub is_shared: bool,
}

impl Ask {
    pub fn new(key: &Key, need: Option<Need>) -> Self {
        Self { key: key.clone(), need, replaces: None }
    }

    pub fn refresh(key: &Key, need: Need, expired: Arc<Entry>) -> Self {
        Self { replaces: Some(expired), ..Self::new(key, Some(need)) }
    }
}

impl Flight {
    pub fn new(ask: Ask, born: Instant, overtakes: bool) -> Self {
        let phase = Phase::Queued { is_direct: ask.need.is_none() };
        Self {
            key: ask.key,
            born,
            replaces: ask.replaces,
            overtakes,
            phase: Mutex::new(phase),
            landing: SetOnce::new(),
        }
    }

    /// Whether a read with `need` may share this load. One that is out is judged by the rule:
    ///
    /// ```text
    /// load sent, stamp 100 ── reads v1 ─────────────────────────────── lands
    ///                    commit v2 ── poll 101 ── a read needs 101: it gets a load of its own
    /// ```
    pub fn join(&self, need: Option<Need>) -> bool {
        match &mut *self.phase.lock() {
            Phase::Queued { is_direct } => {
                *is_direct |= need.is_none();
                true
            }
            Phase::Out(stamp) => need.is_some_and(|need| need.accepts(*stamp)),
        }
    }

    /// Marks it as sent with `stamp`, and says whether it must skip the tiers.
    pub fn depart(&self, stamp: Stamp) -> bool {
        let before = std::mem::replace(&mut *self.phase.lock(), Phase::Out(stamp));
        matches!(before, Phase::Queued { is_direct: true })
    }

    pub fn turn_back(&self, is_direct: bool) {
        *self.phase.lock() = Phase::Queued { is_direct };
    }

    pub fn has_landed(&self) -> bool {
        self.landing.initialized()
    }

    /// Answers all who wait. Only the first call counts.
    pub fn land(&self, landing: Landing) {
        let _ = self.landing.set(landing);
    }
}

impl Ticket {
    pub fn key(&self) -> &Key {
        &self.flight.key
    }

    pub async fn landing(&self, deadline: Instant) -> Landing {
        let landing = tokio::time::timeout_at(deadline.into(), self.flight.landing.wait()).await;
        landing.map_or(Landing::Failed(Failure::Timeout, None), Landing::clone)
    }
}
