//! How large a resource's batches should be, and when its queue is too long. No I/O, and no clock.
//!
//! A batch that runs into `database.timeout` wastes all of its work, and so does a load that ends
//! after its reader has left. Without these limits an overloaded resource would serve nothing.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::postgres::BATCH_BYTES;

const MOST_KEYS_IN_BATCH: usize = 256;

pub struct Pace {
    timeout: Duration,
    loaders: usize,
    /// The mean size of recent rows.
    row_bytes: AtomicUsize,
    /// How many keys one query can load in an eighth of the timeout.
    keys: AtomicUsize,
    /// What a query takes however few keys it has.
    least_micros: AtomicU64,
}

impl Pace {
    pub fn new(timeout: Duration, loaders: usize) -> Self {
        Self {
            timeout,
            loaders,
            row_bytes: AtomicUsize::new(0),
            keys: AtomicUsize::new(usize::MAX),
            least_micros: AtomicU64::new(0),
        }
    }

    pub fn learn_size(&self, row_bytes: usize) {
        self.row_bytes.store(row_bytes, Relaxed);
    }

    /// Only the time above a single key's can lower the estimate: a smaller batch saves no other.
    pub fn learn_time(&self, keys: usize, took: Duration) {
        let micros = took.as_micros() as u64;
        let least = if keys == 1 { micros } else { self.least_micros.load(Relaxed).min(micros) };
        self.least_micros.store(least, Relaxed);
        let (extra, aim) = (Duration::from_micros(micros - least), self.timeout / 8);
        let fitting = |time: Duration| (keys as f64 * aim.div_duration_f64(time)) as usize;
        if extra > 2 * aim {
            self.keys.store(fitting(extra).max(1), Relaxed);
        } else {
            self.keys.fetch_max(fitting(took).max(if extra < aim / 2 { 2 * keys } else { 0 }), Relaxed);
        }
    }

    pub fn batch_size(&self) -> usize {
        (BATCH_BYTES / self.row_bytes.load(Relaxed).max(1))
            .min(self.keys.load(Relaxed))
            .clamp(1, MOST_KEYS_IN_BATCH)
    }

    /// Whether loads have begun to queue, given how long the first in the queue has waited.
    pub fn is_strained(&self, delay: Duration) -> bool {
        delay > self.timeout / 20
    }

    /// Whether a new load would wait for more than a quarter of the timeout.
    pub fn is_full(&self, delay: Duration, queued: usize) -> bool {
        delay > self.timeout / 4
            || self.is_strained(delay) && queued / (2 * self.loaders) >= self.keys.load(Relaxed)
    }

    pub fn is_too_late(&self, waited: Duration) -> bool {
        waited > self.timeout * 3 / 4
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_shrink_after_a_slow_query_and_grow_after_quick_ones() {
        let (pace, millis) = (Pace::new(Duration::from_secs(2), 5), Duration::from_millis);
        pace.learn_time(1, millis(100));
        assert_eq!(pace.batch_size(), MOST_KEYS_IN_BATCH);
        pace.learn_time(100, millis(2100));
        assert_eq!(pace.batch_size(), 12);
        assert!(
            pace.is_full(millis(200), 120)
                && !pace.is_full(millis(200), 100)
                && !pace.is_full(millis(50), 999)
        );
        pace.learn_time(12, millis(1));
        assert_eq!(pace.batch_size(), MOST_KEYS_IN_BATCH);
    }

    #[test]
    fn batches_grow_again_where_shrinking_them_saved_nothing() {
        let pace = Pace::new(Duration::from_secs(2), 5);
        for _ in 0..20 {
            pace.learn_time(pace.batch_size(), Duration::from_millis(900));
        }
        assert_eq!(pace.batch_size(), MOST_KEYS_IN_BATCH);
    }
}
