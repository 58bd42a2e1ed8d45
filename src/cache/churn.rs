//! Keeps a query that changes all the time from being reloaded after every poll. No I/O, and no clock.
//!
//! An entry's own load proves it fresh for `feed.max_lag` from when that was sent, whatever has changed
//! since. An entry takes this slack only if it replaced one that a change had made old:
//!
//! ```text
//! load ── change ── reload at once ── change ── served as it is, and reloaded behind the reply ── …
//! ```
//!
//! Each such reload waits twice as long as the last, up to seven eighths of `feed.max_lag`. The last eighth
//! is for the reload itself. So a query is loaded about as often as a cache with that TTL would load it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::Entry;
use super::judge::{Judge, TagsOf};
use crate::model::Position;

/// How this instance loaded an entry.
#[derive(Debug)]
pub struct OwnLoad {
    pub sent_at: Instant,
    /// Its reloads wait behind those of quick queries.
    pub was_slow: bool,
    /// It is all that vouches for its entry.
    pub is_unwatched: bool,
    /// How long after `sent_at` a change is reloaded. `None` is at once, while the read waits.
    spacing: Option<Duration>,
    is_reload_claimed: AtomicBool,
}

impl OwnLoad {
    /// `superseded` is the load of the entry that this one replaces, if a change made that old.
    pub fn new(sent_at: Instant, was_slow: bool, superseded: Option<&Self>, max_lag: Duration) -> Self {
        let lasted = superseded.map(|earlier| sent_at.saturating_duration_since(earlier.sent_at));
        Self {
            sent_at,
            was_slow,
            is_unwatched: false,
            spacing: lasted.map(|lasted| (2 * lasted).min(max_lag * 7 / 8)),
            is_reload_claimed: AtomicBool::new(false),
        }
    }

    /// No change to its entry is known, so that is reloaded as seldom as the bound allows.
    pub fn unwatched(sent_at: Instant, was_slow: bool, max_lag: Duration) -> Self {
        Self {
            is_unwatched: true,
            spacing: Some(max_lag * 7 / 8),
            ..Self::new(sent_at, was_slow, None, max_lag)
        }
    }

    pub fn replaced_a_changed_entry(&self) -> bool {
        self.spacing.is_some()
    }

    /// True for one caller, once the next load is due.
    pub fn claims_reload(&self, now: Instant) -> bool {
        let is_due = self.spacing.is_some_and(|spacing| now >= self.sent_at + spacing);
        is_due && !self.is_reload_claimed.load(Relaxed) && !self.is_reload_claimed.swap(true, Relaxed)
    }
}

/// Whether a change has made `entry` old, and the entry that replaces it will most likely be old soon too.
///
/// That is so if it did not last. Where it is seldom read, nobody saw how long it lasted. But a read
/// that comes at any time finds a recent change only if there are many.
pub fn is_churning(judge: Judge, entry: &Entry, now: Instant, max_lag: Duration) -> bool {
    let Some(own_load) = entry.own_load().filter(|_| judge.subject.may_churn() && !judge.is_unchanged(entry))
    else {
        return false;
    };
    let Some(last_change) = judge.need(TagsOf::Entry(entry)).map(|need| need.position) else { return false };
    let checked_at = Position(entry.checked_at().map_or(0, |position| position.load(Relaxed)));
    let (last_seen_current, a_moment_ago) =
        (entry.stamp.position.max(checked_at), judge.state.earlier_position());
    now < own_load.sent_at + 2 * max_lag || (last_seen_current < a_moment_ago && a_moment_ago < last_change)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reloads_space_out_while_changes_keep_coming_and_each_is_due_within_the_bound() {
        let (start, max_lag, millis) = (Instant::now(), Duration::from_secs(1), Duration::from_millis);
        let first = OwnLoad::new(start, false, None, max_lag);
        assert!(!first.replaced_a_changed_entry());

        let (mut load, mut sent) =
            (OwnLoad::new(start + millis(20), false, Some(&first), max_lag), Vec::new());
        for now in (20..2200).map(millis) {
            assert!(load.replaced_a_changed_entry() && start + now < load.sent_at + max_lag);
            if load.claims_reload(start + now) {
                assert!(!load.claims_reload(start + now));
                load = OwnLoad::new(start + now, false, Some(&load), max_lag);
                sent.push(now.as_millis());
            }
        }
        assert_eq!(sent, [60, 140, 300, 620, 1260, 2135]);
    }
}
