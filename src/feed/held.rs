//! Keys that this instance has written while it could not poll. No entry is served for them, even
//! marked, until a poll sent after the write succeeds.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::RwLock;

use crate::key::KeyHash;

/// Past this many, whole resources are held.
const MOST_KEYS: usize = 100_000;

#[derive(Default)]
pub struct Held {
    /// Spares every read the lock while nothing is held.
    any: AtomicBool,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    /// `None` holds every key of the resource.
    keys: HashSet<(usize, Option<KeyHash>)>,
    last_commit: Option<Instant>,
}

impl Held {
    pub fn insert(&self, resource: usize, key: Option<KeyHash>, committed: Instant) {
        let mut state = self.state.write();
        let key = key.filter(|_| state.keys.len() < MOST_KEYS);
        state.keys.insert((resource, key));
        state.last_commit = state.last_commit.max(Some(committed));
        self.any.store(true, Ordering::Release);
    }

    pub fn contains(&self, resource: usize, key: KeyHash) -> bool {
        self.any.load(Ordering::Acquire) && {
            let keys = &self.state.read().keys;
            keys.contains(&(resource, Some(key))) || keys.contains(&(resource, None))
        }
    }

    /// Whether a poll sent at `sent` has seen every write that is held here.
    pub fn is_released_by(&self, sent: Instant) -> bool {
        self.state.read().last_commit.is_some_and(|committed| committed < sent)
    }
}
