//! Keys that this instance knows more of than its polls do, as it wrote or read them since. They are
//! held until a poll that was sent after that succeeds.

use std::collections::HashSet;
use std::sync::Arc;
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

    /// What is still held after a poll that was sent at `sent`.
    pub fn after_poll(self: &Arc<Self>, sent: Instant) -> Arc<Self> {
        let has_seen_all = self.state.read().last_commit.is_some_and(|committed| committed < sent);
        if has_seen_all { Arc::default() } else { self.clone() }
    }
}
