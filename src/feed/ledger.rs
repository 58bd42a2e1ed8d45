//! For each key, the position of the poll that last reported a change to it.
//!
//! It is a fixed array indexed by a hash, so its memory does not depend on the rate of change.
//! Keys that share a slot invalidate each other, which costs a reload and never a wrong answer.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::model::{KeyHash, Position, ResourceId};

/// 8 MiB. At 1,000 changes a second, a key meets another's change every 17 minutes.
pub const SLOTS: usize = 1 << 20;

pub struct Ledger(Box<[AtomicU64]>);

impl Ledger {
    /// `slots` is a power of two.
    pub fn new(slots: usize) -> Self {
        Self((0..slots).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn cleared(&self) -> Self {
        Self::new(self.0.len())
    }

    pub fn mark(&self, resource: ResourceId, key: KeyHash, position: Position) {
        self.slot(resource, key).fetch_max(position.0, Ordering::Release);
    }

    pub fn last_change(&self, resource: ResourceId, key: KeyHash) -> Position {
        Position(self.slot(resource, key).load(Ordering::Acquire))
    }

    fn slot(&self, resource: ResourceId, key: KeyHash) -> &AtomicU64 {
        &self.0[(key.0 as usize).wrapping_add(resource.number() as usize) & (self.0.len() - 1)]
    }
}
