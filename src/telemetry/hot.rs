//! The most read keys of one resource, from a sample of its reads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::model::Key;

const ONE_IN: u32 = 64;
const MOST_KEYS: usize = 1024;
/// Every so often each count is halved, so a steady key's count tends to twice one period's samples.
const HALF_LIFE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct HotKeys(Mutex<HashMap<Key, u32>>);

impl HotKeys {
    pub fn sample(&self, key: &Key) {
        if fastrand::u32(..ONE_IN) != 0 {
            return;
        }
        let mut counts = self.0.lock();
        if counts.len() >= MOST_KEYS {
            // Misra and Gries: all pay one, which keeps any key with a large share of the reads.
            lower(&mut counts, |count| count - 1);
        }
        *counts.entry(key.clone()).or_default() += 1;
    }

    /// Each sampled key, with an estimate of its recent reads.
    pub fn estimates(&self) -> Vec<(Key, u64)> {
        self.0
            .lock()
            .iter()
            .map(|(key, count)| (key.clone(), u64::from(*count) * u64::from(ONE_IN)))
            .collect()
    }

    pub async fn keep_fading(self: Arc<Self>) {
        loop {
            tokio::time::sleep(HALF_LIFE).await;
            lower(&mut self.0.lock(), |count| count / 2);
        }
    }
}

/// Lowers every count, and forgets the keys that reach zero.
fn lower(counts: &mut HashMap<Key, u32>, lowered: impl Fn(u32) -> u32) {
    counts.values_mut().for_each(|count| *count = lowered(*count));
    counts.retain(|_, count| *count > 0);
}
