//! The most read keys of public resources, from a sample of the reads.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::key::Key;
use crate::resource::{Access, Resource};

const ONE_IN: u32 = 64;
const MOST_KEYS: usize = 1024;
/// Every so often each count is halved, so a steady key's count tends to twice one period's samples.
const HALF_LIFE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct HotKeys(Mutex<HashMap<(usize, Key), u32>>);

impl HotKeys {
    pub fn sample(&self, resource: &Resource, key: &Key) {
        if resource.read == Access::Public && fastrand::u32(..ONE_IN) == 0 {
            let mut counts = self.0.lock();
            if counts.len() >= MOST_KEYS {
                // Misra and Gries: all pay one, which keeps any key with a large share of the reads.
                counts.retain(|_, count| {
                    *count -= 1;
                    *count > 0
                });
            }
            *counts.entry((resource.index, key.clone())).or_default() += 1;
        }
    }

    /// Resource, key and estimated recent reads of the hottest.
    pub fn top(&self, most: usize) -> Vec<(usize, Key, u64)> {
        let estimate = |((resource, key), count): (&(usize, Key), &u32)| {
            (*resource, key.clone(), u64::from(*count) * u64::from(ONE_IN))
        };
        let mut all: Vec<_> = self.0.lock().iter().map(estimate).collect();
        all.sort_by_key(|(.., reads)| std::cmp::Reverse(*reads));
        all.truncate(most);
        all
    }

    pub async fn fade(&self) {
        loop {
            tokio::time::sleep(HALF_LIFE).await;
            self.0.lock().retain(|_, count| {
                *count /= 2;
                *count > 0
            });
        }
    }
}
