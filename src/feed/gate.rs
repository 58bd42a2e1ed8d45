//! The Bloom gate: a filter of every key that exists, which answers 404 for the rest.
//!
//! It takes the feed's keys from before its scan begins, so a row is either found by the scan or
//! reported by a poll. Like an entry it has a stamp, and is dropped when the rule refuses that.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastbloom::AtomicBloomFilter;

use crate::model::{Stamp, Tag};

const FALSE_POSITIVES: f64 = 0.001;

pub struct Gate {
    pub stamp: Stamp,
    filter: AtomicBloomFilter,
    capacity: usize,
    keys: AtomicUsize,
}

impl Gate {
    pub fn new(stamp: Stamp, capacity: usize) -> Self {
        // The seed is unused: keys arrive hashed.
        let filter = AtomicBloomFilter::with_false_pos(FALSE_POSITIVES).seed(&0).expected_items(capacity);
        Self { stamp, filter, capacity, keys: AtomicUsize::new(0) }
    }

    pub fn insert(&self, key: Tag) {
        if !self.filter.insert_hash(key.0) {
            self.keys.fetch_add(1, Relaxed);
        }
    }

    pub fn may_contain(&self, key: Tag) -> bool {
        self.filter.contains_hash(key.0)
    }

    /// It is still right, but lets more junk through than it should.
    pub fn is_saturated(&self) -> bool {
        self.keys.load(Relaxed) > self.capacity
    }

    pub fn bytes(&self) -> usize {
        self.filter.num_bits() / 8
    }
}
