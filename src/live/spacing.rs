//! How long a watcher waits before it loads again. No I/O, and no clock.

use std::time::{Duration, Instant};

/// A change that comes this soon after a load is taken for one of many.
const SOON: Duration = Duration::from_millis(100);
const LEAST_SPACING: Duration = Duration::from_millis(40);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Spacing {
    loaded_at: Option<Instant>,
    spacing: Duration,
    retry: Duration,
}

impl Spacing {
    pub fn loaded(&mut self, now: Instant) {
        (self.loaded_at, self.retry) = (Some(now), Duration::ZERO);
    }

    /// The pause after a change that became known at `now`. A single change is loaded at once. While they
    /// keep coming, the loads space out up to `most`.
    pub fn after_change(&mut self, now: Instant, most: Duration) -> Duration {
        let quiet = self.loaded_at.map_or(SOON, |loaded_at| now.saturating_duration_since(loaded_at));
        self.spacing =
            if quiet < SOON { (2 * self.spacing).max(LEAST_SPACING).min(most) } else { Duration::ZERO };
        self.spacing.saturating_sub(quiet)
    }

    /// The longest pause after a load that failed.
    pub fn after_failure(&mut self) -> Duration {
        self.retry = (2 * self.retry).clamp(FIRST_RETRY, SLOWEST_RETRY);
        self.retry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loads_space_out_only_while_changes_keep_coming() {
        let (mut spacing, mut now, millis) = (Spacing::default(), Instant::now(), Duration::from_millis);
        let mut pause_after = |quiet| {
            spacing.loaded(now);
            let pause = spacing.after_change(now + millis(quiet), millis(500));
            now += millis(quiet) + pause;
            pause.as_millis()
        };
        assert_eq!([900, 20, 0, 0, 0, 0, 0, 100].map(&mut pause_after), [0, 20, 80, 160, 320, 500, 500, 0]);
    }
}
