//! The most read keys of one resource in the last minute.
//!
//! Time is cut into slices. The first reads of each slice are all counted, so the figures are exact
//! while traffic is low. After that the sample thins by half again and again, and each read in it
//! stands for as many as were passed over. So under load hardly any read takes the lock, and a
//! slice's table grows only with the logarithm of its reads.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

const SLICE: Duration = Duration::from_secs(5);
/// With the current one, they make a minute.
const PAST_SLICES: usize = 11;
/// After this many samples, the sample thins by half.
const SAMPLES_PER_STEP: u32 = 1024;
/// A slice that has ended keeps this many of its keys.
const KEPT_KEYS: usize = 100;
/// A slice takes no new keys once those that it has are this long together. Clients choose them.
const MOST_KEY_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct HotKeys {
    /// How often the sample has been halved in this slice. It changes only under the lock.
    halvings: AtomicU32,
    slices: Mutex<Slices>,
}

#[derive(Default)]
struct Slices {
    current: HashMap<Box<str>, u64>,
    samples: u32,
    key_bytes: usize,
    /// The newest first.
    past: VecDeque<Vec<(Box<str>, u64)>>,
}

impl HotKeys {
    pub fn note(&self, key: &str) {
        let one_in = 1 << self.halvings.load(Relaxed);
        if fastrand::u64(..) & (one_in - 1) != 0 {
            return;
        }
        let mut slices = self.slices.lock();
        if let Some(reads) = slices.current.get_mut(key) {
            *reads += one_in;
        } else if slices.key_bytes < MOST_KEY_BYTES {
            slices.key_bytes += key.len();
            slices.current.insert(key.into(), one_in);
        }
        slices.samples += 1;
        self.halvings.store((slices.samples / SAMPLES_PER_STEP).min(u32::BITS), Relaxed);
    }

    /// The `most` hottest keys with their reads, the hottest first.
    pub fn hottest(&self, most: usize) -> Vec<(Box<str>, u64)> {
        let (mut counts, past) = {
            let slices = self.slices.lock();
            (slices.current.clone(), slices.past.clone())
        };
        for (key, reads) in past.into_iter().flatten() {
            *counts.entry(key).or_default() += reads;
        }
        top(counts, most)
    }

    pub async fn keep_slicing(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SLICE).await;
            self.end_slice();
        }
    }

    fn end_slice(&self) {
        let ended = {
            let mut slices = self.slices.lock();
            (slices.samples, slices.key_bytes) = (0, 0);
            self.halvings.store(0, Relaxed);
            std::mem::take(&mut slices.current)
        };
        let kept = top(ended, KEPT_KEYS);
        let mut slices = self.slices.lock();
        slices.past.push_front(kept);
        slices.past.truncate(PAST_SLICES);
    }
}

fn top(counts: HashMap<Box<str>, u64>, most: usize) -> Vec<(Box<str>, u64)> {
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_unstable_by(|(key, reads), (other_key, other_reads)| {
        (Reverse(reads), key).cmp(&(Reverse(other_reads), other_key))
    });
    counts.truncate(most);
    counts.shrink_to_fit();
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_load_few_reads_take_the_lock_and_the_estimate_is_close() {
        fastrand::seed(1);
        let (keys, hot) = (HotKeys::default(), "hot");
        for n in 0..1_000_000 {
            keys.note(&if n % 10 == 0 { hot.into() } else { n.to_string() });
        }
        assert!(keys.slices.lock().samples < 11_000);
        let (key, reads) = keys.hottest(1).remove(0);
        assert!(&*key == hot && reads.abs_diff(100_000) < 20_000, "{key:?} has {reads}");
    }

    #[test]
    fn a_read_counts_for_a_minute_and_no_longer() {
        let (keys, key) = (HotKeys::default(), "7");
        keys.note(key);
        (0..PAST_SLICES).for_each(|_| keys.end_slice());
        assert_eq!(keys.hottest(5), [(key.into(), 1)]);
        keys.end_slice();
        assert_eq!(keys.hottest(5), []);
    }
}
