//! Which poll each replica has reached.
//!
//! ```text
//! polls:    position 100 at WAL 7000 ── position 101 at WAL 7200 ── position 104 at WAL 7900
//! replica:                                                   has replayed 7500, so it has reached 101
//! ```
//!
//! That is found out before a load is sent, so the load's snapshot has every commit up to that position.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use metrics::{Counter, counter, gauge};
use tokio::time::sleep;

use super::{Feed, FeedState};
use crate::config::Config;
use crate::model::Position;
use crate::postgres::{Incarnation, Lineage, Replayed, Replica, Unfit, WalPosition};
use crate::telemetry::metrics as names;

/// A replica that is further behind skips some polls when it catches up.
const MOST_AWAITED: usize = 10_000;
/// How often a replica is asked while there is nothing for it to reach, or it cannot be used.
const IDLE_INTERVAL: Duration = Duration::from_millis(200);
const MARK_INTERVAL: Duration = Duration::from_secs(10);

pub struct ReplicaWatch {
    pub replica: Arc<Replica>,
    /// Or why it is not used.
    progress: ArcSwap<Result<Progress, String>>,
    /// A replica that has been silent for this long is not used, which leaves the primary time to answer.
    patience: Duration,
    loads: AtomicU64,
    answered: Counter,
    passed_on: Counter,
}

#[derive(Clone)]
pub struct Progress {
    /// The primary's, in which the position counts.
    incarnation: Incarnation,
    /// A load that any other server answers is not believed.
    pub server: Incarnation,
    pub reached: Position,
    /// It had reached this before any plan that its connections keep was made. A plan outlasts some changes to the catalog.
    pub planned_from: Position,
    asked_at: Instant,
}

/// What is known of one replica within one incarnation.
struct Course {
    incarnation: Incarnation,
    primary: Lineage,
    marked_at: Instant,
    /// The polls that it has yet to reach, in order.
    awaited: VecDeque<(Position, WalPosition)>,
    /// The last that it has reached.
    reached: Option<(Position, WalPosition)>,
    planned_from: Option<Position>,
}

impl ReplicaWatch {
    pub(super) fn new(replica: &Arc<Replica>, config: &Config) -> Self {
        let loads =
            |outcome| counter!(names::REPLICA_LOADS, "replica" => replica.name.clone(), "outcome" => outcome);
        Self {
            replica: replica.clone(),
            progress: ArcSwap::from_pointee(Err("it has not been asked yet".into())),
            patience: config.database.timeout / 3,
            loads: AtomicU64::new(0),
            answered: loads("answered"),
            passed_on: loads("passed_on"),
        }
    }

    /// How far it is in the history that `state` follows, or why it is not used.
    pub fn progress(&self, state: &FeedState) -> Result<Progress, String> {
        let progress = Result::clone(&self.progress.load())?;
        if Some(&progress.incarnation) != state.incarnation() {
            return Err(Unfit::Unmarked.to_string());
        }
        if progress.asked_at.elapsed() > self.patience {
            return Err("it has not answered in time".into());
        }
        Ok(progress)
    }

    /// Completes once it is no longer used.
    pub async fn lost(&self, feed: &Feed) {
        while self.progress(&feed.state()).is_ok() {
            sleep(self.patience / 8).await;
        }
    }

    /// Counts the keys and queries that it has `answered`, and those that were `passed_on` to the primary after all.
    pub fn count(&self, answered: usize, passed_on: usize) {
        self.loads.fetch_add(answered as u64, Relaxed);
        self.answered.increment(answered as u64);
        self.passed_on.increment(passed_on as u64);
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(Relaxed)
    }

    /// Never returns.
    pub(super) async fn keep_asking(&self, feed: &Feed) {
        let mut course = None;
        loop {
            let progress = self.ask(feed, &mut course).await;
            let (name, was_used) = (self.replica.name.as_str(), self.progress.load().is_ok());
            match &progress {
                Err(cause) if was_used => {
                    tracing::warn!(replica = name, cause, "a replica is no longer used")
                }
                Ok(_) if !was_used => tracing::info!(replica = name, "a replica is in use"),
                _ => {}
            }
            self.progress.store(Arc::new(progress));
            self.pause(feed).await;
        }
    }

    /// It is short while a replica that is in use has a poll to reach.
    async fn pause(&self, feed: &Feed) {
        let until = Instant::now() + IDLE_INTERVAL.min(self.patience / 4);
        let is_behind =
            || self.progress.load().as_ref().as_ref().is_ok_and(|it| it.reached < feed.state().position());
        loop {
            sleep(feed.settings.interval / 2).await;
            if is_behind() || Instant::now() >= until {
                return;
            }
        }
    }

    async fn ask(&self, feed: &Feed, course: &mut Option<Course>) -> Result<Progress, String> {
        let state = feed.kept_state();
        let incarnation = state.incarnation().ok_or("the feed is not following the primary")?;
        let mut now = match course.take().filter(|course| course.incarnation == *incarnation) {
            Some(known) => known,
            None => {
                let primary = feed.postgres.mark(incarnation).await;
                let primary = primary.map_err(|error| format!("the primary cannot be marked: {error}"))?;
                Course {
                    incarnation: incarnation.clone(),
                    primary,
                    marked_at: Instant::now(),
                    awaited: VecDeque::new(),
                    reached: None,
                    planned_from: None,
                }
            }
        };
        now.add(&state);
        let asked_at = Instant::now();
        let replayed = self.replica.replayed(&now.primary).await;
        let reached = replayed.as_ref().ok().and_then(|replayed| now.advance(replayed.position));
        if let Some(reached) = reached
            && now.planned_from.is_none_or(|earlier| feed.state().has_floor_within(earlier, reached))
        {
            self.replica.forget_statements();
            now.planned_from = Some(reached);
        }
        let planned_from = now.planned_from.unwrap_or_default();
        // A restore, or a gateway that was behind, may have overwritten the primary's mark.
        let marks_again = matches!(replayed, Err(Unfit::Unmarked)) && now.marked_at.elapsed() > MARK_INTERVAL;
        *course = Some(now).filter(|_| !marks_again);
        let Replayed { server, .. } = replayed.map_err(|unfit| unfit.to_string())?;
        let reached =
            reached.ok_or("it has not yet replayed all that the primary had when this gateway met it")?;
        Ok(Progress { incarnation: incarnation.clone(), server, reached, planned_from, asked_at })
    }

    pub(super) fn report(&self, feed: &Feed) {
        let is_used = self.progress(&feed.state()).is_ok();
        gauge!(names::REPLICA_USED, "replica" => self.replica.name.clone()).set(u8::from(is_used));
    }
}

impl Course {
    fn add(&mut self, state: &FeedState) {
        let last = self.awaited.back().or(self.reached.as_ref());
        let is_new = last.is_none_or(|(position, _)| *position < state.position());
        if let Some(wal_end) = state.wal_end.filter(|_| is_new && self.awaited.len() < MOST_AWAITED) {
            self.awaited.push_back((state.position(), wal_end));
        }
    }

    /// The position of the last poll that lies within what is `replayed`. A standby that restarts goes back.
    fn advance(&mut self, replayed: WalPosition) -> Option<Position> {
        while let Some(poll) = self.awaited.pop_front_if(|(_, wal_end)| *wal_end <= replayed) {
            self.reached = Some(poll);
        }
        self.reached.filter(|(_, wal_end)| *wal_end <= replayed).map(|(position, _)| position)
    }
}
