//! Which shapes of read missed in the last minute, why, and how long Postgres took for them.
//!
//! A shape is a URL without its values (`query/outline.rs`). Only misses and loads are noted, so a hit costs nothing.
//! Clients can invent shapes without end. When the table is full, it keeps those that miss most and those that cost
//! most, and forgets the rest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Entry, Subject};
use crate::config::ResourceConfig;
use crate::feed::{DropCause, Feed};
use crate::model::{ResourceId, Tag};

const MOST_SHAPES: usize = 128;
/// A full table keeps this many by each measure.
const KEPT_SHAPES: usize = 32;
const SLICE: Duration = Duration::from_secs(5);
const SPAN: Duration = Duration::from_mins(1);
/// A shape remembers this many of its dropped entries, each at least [`DROP_SPACING`] after the last.
const MOST_DROPS: usize = 4;
const DROP_SPACING: Duration = Duration::from_secs(1);

/// Why a read went to Postgres. The last three are loads behind a reply, for which no read waited.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LoadCause {
    Cold,
    Changed,
    Evicted,
    TooLarge,
    /// Postgres's time has passed the end of its entry.
    Clock,
    Unwatched,
    /// It has `capture = false`, and its entry is past its TTL.
    Uncaptured,
    Unchecked,
    /// Postgres found fault with the request.
    Refused,
    Failed,
    Churning,
    /// It is unwatched, and near the bound.
    Outlived,
    Expired,
}

#[derive(Default)]
pub struct Shapes(Mutex<HashMap<ShapeKey, Recent>>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct ShapeKey {
    resource: ResourceId,
    /// `None` for rows by their ids.
    outline: Option<Arc<str>>,
    is_per_user: bool,
}

struct Recent {
    /// The resources that it is made from.
    resources: Arc<[ResourceId]>,
    /// The oldest first, each with its start.
    slices: VecDeque<(Instant, Tally)>,
    drops: VecDeque<Arc<DroppedEntry>>,
}

#[derive(Default)]
pub struct Tally {
    pub causes: BTreeMap<LoadCause, u64>,
    pub postgres_time: Duration,
}

/// Finding the change that dropped it takes a search of the feed's history, so that is left until someone asks.
struct DroppedEntry {
    at: Instant,
    tags: Box<[Tag]>,
    cause: OnceLock<Option<DropCause>>,
}

/// The last minute of one shape.
pub struct ShapeReport {
    /// The first is the one that the path names.
    pub resources: Arc<[ResourceId]>,
    /// `None` for rows by their ids.
    pub outline: Option<Arc<str>>,
    pub is_per_user: bool,
    pub tally: Tally,
    drops: Vec<Arc<DroppedEntry>>,
}

impl LoadCause {
    pub fn is_miss(self) -> bool {
        !matches!(self, Self::Churning | Self::Outlived | Self::Expired)
    }
}

impl Shapes {
    /// `old` is the entry that memory had.
    pub(super) fn note(
        &self,
        own: &ResourceConfig,
        subject: &Subject,
        cause: LoadCause,
        old: Option<&Entry>,
    ) {
        self.with(own, subject, |recent, now| {
            *recent.tally_at(now).causes.entry(cause).or_default() += 1;
            let is_due = recent.drops.back().is_none_or(|last| now >= last.at + DROP_SPACING);
            if is_due && matches!(cause, LoadCause::Changed | LoadCause::Churning) {
                let dropped = DroppedEntry { at: now, tags: subject.tags(own, old), cause: OnceLock::new() };
                recent.drops.drain(..(recent.drops.len() + 1).saturating_sub(MOST_DROPS));
                recent.drops.push_back(Arc::new(dropped));
            }
        });
    }

    /// Postgres took `time` over a load of `subject`, whether or not that succeeded.
    pub(super) fn note_time(&self, own: &ResourceConfig, subject: &Subject, time: Duration) {
        self.with(own, subject, |recent, now| recent.tally_at(now).postgres_time += time);
    }

    pub fn report(&self) -> Vec<ShapeReport> {
        let (mut shapes, now) = (self.0.lock(), Instant::now());
        shapes.retain(|_, recent| recent.slices.back().is_some_and(|(start, _)| now < *start + SPAN));
        let report = |(key, recent): (&ShapeKey, &Recent)| ShapeReport {
            resources: recent.resources.clone(),
            outline: key.outline.clone(),
            is_per_user: key.is_per_user,
            tally: recent.total(now),
            drops: recent.drops.iter().filter(|dropped| now < dropped.at + SPAN).cloned().collect(),
        };
        shapes.iter().map(report).collect()
    }

    fn with(&self, own: &ResourceConfig, subject: &Subject, change: impl FnOnce(&mut Recent, Instant)) {
        let (outline, is_per_user) = match subject {
            Subject::Row(_) => (None, false),
            Subject::Query(query) => (Some(query.document.outline().clone()), query.is_scoped()),
        };
        let key = ShapeKey { resource: own.id, outline, is_per_user };
        let (mut shapes, now) = (self.0.lock(), Instant::now());
        if shapes.len() >= MOST_SHAPES && !shapes.contains_key(&key) {
            keep_the_worst(&mut shapes, now);
        }
        let recent = shapes.entry(key).or_insert_with(|| Recent {
            resources: subject.resources(own).into(),
            slices: VecDeque::new(),
            drops: VecDeque::new(),
        });
        change(recent, now);
    }
}

fn keep_the_worst(shapes: &mut HashMap<ShapeKey, Recent>, now: Instant) {
    let mut all = Vec::from_iter(shapes.iter().map(|(key, recent)| (key.clone(), recent.total(now))));
    all.sort_by_cached_key(|(_, tally)| Reverse(tally.misses()));
    let mut kept: HashSet<_> = all.iter().take(KEPT_SHAPES).map(|(key, _)| key.clone()).collect();
    all.sort_by_key(|(_, tally)| Reverse(tally.postgres_time));
    kept.extend(all.into_iter().take(KEPT_SHAPES).map(|(key, _)| key));
    shapes.retain(|key, _| kept.contains(key));
}

impl Recent {
    fn tally_at(&mut self, now: Instant) -> &mut Tally {
        if self.slices.back().is_none_or(|(start, _)| now >= *start + SLICE) {
            self.slices.retain(|(start, _)| now < *start + SPAN);
            self.slices.push_back((now, Tally::default()));
        }
        let last = self.slices.len() - 1;
        &mut self.slices[last].1
    }

    fn total(&self, now: Instant) -> Tally {
        let mut total = Tally::default();
        for (_, tally) in self.slices.iter().filter(|(start, _)| now < *start + SPAN) {
            total.postgres_time += tally.postgres_time;
            tally.causes.iter().for_each(|(cause, count)| *total.causes.entry(*cause).or_default() += count);
        }
        total
    }
}

impl Tally {
    pub fn misses(&self) -> u64 {
        self.causes.iter().filter(|(cause, _)| cause.is_miss()).map(|(_, count)| count).sum()
    }
}

impl ShapeReport {
    /// What dropped a sample of its entries, the latest first. This may take milliseconds.
    pub fn drop_causes(&self, feed: &Feed) -> Vec<&DropCause> {
        let (state, mut causes) = (feed.kept_state(), Vec::new());
        for DroppedEntry { at, tags, cause } in self.drops.iter().rev().map(|dropped| &**dropped) {
            let find = || Some(feed.history.last_drop(&state, &self.resources, tags, *at)?.cause);
            causes.extend(cause.get_or_init(find).as_ref().filter(|cause| !causes.contains(cause)));
        }
        causes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Key;

    #[test]
    fn a_flood_of_shapes_stays_bounded_and_displaces_neither_the_most_missed_nor_the_costliest() {
        let (shapes, row) = (Shapes::default(), Subject::Row(Key::printed("1")));
        let (missed, costly) = (ResourceConfig::default(), ResourceConfig::default());
        (0..2).for_each(|_| shapes.note(&missed, &row, LoadCause::Cold, None));
        shapes.note_time(&costly, &row, Duration::from_secs(1));
        for _ in 0..10 * MOST_SHAPES {
            shapes.note(&ResourceConfig::default(), &row, LoadCause::Cold, None);
            assert!(shapes.0.lock().len() <= MOST_SHAPES);
        }
        let kept = Vec::from_iter(shapes.report().into_iter().map(|shape| shape.resources[0]));
        assert!(kept.contains(&missed.id) && kept.contains(&costly.id));
    }

    #[test]
    fn a_miss_counts_for_a_minute_and_no_longer() {
        let mut recent = Recent { resources: [].into(), slices: VecDeque::new(), drops: VecDeque::new() };
        let start = Instant::now();
        for second in 0..600 {
            *recent
                .tally_at(start + Duration::from_secs(second))
                .causes
                .entry(LoadCause::Cold)
                .or_default() += 1;
        }
        assert_eq!(recent.slices.len(), 12);
        assert_eq!([599, 660].map(|at| recent.total(start + Duration::from_secs(at)).misses()), [60, 0]);
    }
}
