//! Paces a job that deletes what is old, a batch at a time.
//!
//! A batch that times out is undone, and its work is lost. Sent again as it was, it would fail for ever while the
//! backlog grew. So each timeout makes the batches smaller, and they grow again only while they are quick.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::Error;

/// A run begins no batch after this long, so that other upkeep gets its turn.
const RUN_TIME: Duration = Duration::from_secs(10);
/// Enough to bring a batch of 10,000 down to one.
const MOST_HALVINGS: u32 = 14;

#[derive(Default)]
pub struct Sweep {
    halvings: AtomicU32,
}

/// How much of a full batch to take.
#[derive(Clone, Copy)]
pub struct Portion {
    halvings: u32,
}

impl Portion {
    pub fn of(self, full: i32) -> i32 {
        (full >> self.halvings).max(1)
    }
}

impl Sweep {
    /// Runs batches for as long as each says that more is left, until one fails or the time is up. A batch is quick
    /// if it takes under a quarter of `timeout`.
    pub async fn run<F>(&self, timeout: Duration, batch: impl Fn(Portion) -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<bool, Error>>,
    {
        let started = Instant::now();
        while started.elapsed() < RUN_TIME {
            let (halvings, sent) = (self.halvings.load(Relaxed), Instant::now());
            let is_more_left = batch(Portion { halvings }).await.inspect_err(|error| {
                if error.is_out_of_time() {
                    self.halvings.store((halvings + 2).min(MOST_HALVINGS), Relaxed);
                }
            })?;
            if !is_more_left {
                break;
            }
            if sent.elapsed() < timeout / 4 {
                self.halvings.store(halvings.saturating_sub(1), Relaxed);
            }
        }
        Ok(())
    }
}
