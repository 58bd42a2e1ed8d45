//! A circuit breaker: after a few failures in a row, callers stop waiting for a dependency.
//!
//! No request serves as the probe. A background task closes the breaker, so while it is open
//! nobody waits.

use std::fmt::Display;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use metrics::Gauge;
use parking_lot::Mutex;

const FAILURES_TO_OPEN: u32 = 3;
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

pub struct Breaker {
    name: String,
    failures: AtomicU32,
    /// Why it is open; `None` while it is closed.
    cause: Mutex<Option<String>>,
    gauge: Gauge,
}

impl Breaker {
    pub fn new(name: impl Into<String>, gauge: Gauge) -> Self {
        gauge.set(0);
        Self { name: name.into(), failures: AtomicU32::new(0), cause: Mutex::new(None), gauge }
    }

    pub fn is_open(&self) -> bool {
        self.cause.lock().is_some()
    }

    pub fn cause(&self) -> Option<String> {
        self.cause.lock().clone()
    }

    pub fn succeeded(&self) {
        self.failures.store(0, Relaxed);
    }

    pub fn failed(&self, cause: &impl Display) {
        if self.failures.fetch_add(1, Relaxed) + 1 >= FAILURES_TO_OPEN {
            self.open(cause);
        }
    }

    pub fn open(&self, cause: &impl Display) {
        let mut open = self.cause.lock();
        if open.is_none() {
            let cause = open.insert(cause.to_string());
            tracing::warn!(dependency = self.name, cause = cause.as_str(), "breaker opened");
            self.gauge.set(1);
        }
    }

    /// Runs `probe` at intervals while the breaker is open, and closes it on a success. Never returns.
    pub async fn heal<F: Future<Output = bool>>(&self, probe: impl Fn() -> F) {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            if self.is_open() && probe().await {
                self.succeeded();
                let mut open = self.cause.lock();
                *open = None;
                tracing::info!(dependency = self.name, "breaker closed");
            }
            // Each time, as a breaker shares its gauge with the one that a reload puts in its place.
            self.gauge.set(u8::from(self.is_open()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_in_a_row_open_it() {
        let breaker = Breaker::new("store", Gauge::noop());
        for _ in 0..10 {
            breaker.failed(&"once");
            breaker.failed(&"twice");
            breaker.succeeded();
        }
        assert!(!breaker.is_open());
        (0..FAILURES_TO_OPEN).for_each(|_| breaker.failed(&"refused"));
        assert_eq!(breaker.cause().as_deref(), Some("refused"));
    }
}
