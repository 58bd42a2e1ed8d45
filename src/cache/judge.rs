//! The one judge of whether an entry may be served. No I/O, and no clock.
//!
//! An entry has a *stamp*, which says what the feed knew before its load was sent, and *tags*, which name every
//! change that could alter it. A row's tag is its key. A list has the key of each row that it shows, and tags for
//! the rows that could enter it or move in it (`query/tags.rs`). There are two ways to be within the bound:
//!
//! ```text
//! has the feed seen a change to a tag, a new epoch or a higher floor since the stamp, or the clock pass the entry's end?
//!   no  ─→ has it heard from Postgres within the bound? ─yes→ Fresh
//!                                                       └no─→ Unknown: served only marked, if its load fails
//!   yes ─→ is it a list that keeps changing, whose own load was sent within the bound? ─yes→ WithinBound
//!                                                                                       └no─→ Old: never served
//! ```
//!
//! The second way is the *slack*. A strict read, a stream and a membership get none. It never overrides an epoch, a
//! floor, a purge or a write through this gateway. [`super::churn`] only decides when such a list is loaded again.
//!
//! An *unwatched* entry depends on something that no trigger reports. Only the second way is open to it, whatever it
//! is, and any write through this gateway ends it.
//!
//! The same judge sees entries from Redis, the values of streams, the gate, and the loads that a read could join.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Entry, Subject};
use crate::admission::Client;
use crate::config::ResourceConfig;
use crate::feed::FeedState;
use crate::model::{Consistency, Need, Position, ResourceId, Stamp, Tag};
use crate::postgres::Tagging;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The feed shows that nothing it depends on has changed.
    Fresh,
    /// Something has changed, or may have, but its own load was sent within the bound.
    WithinBound,
    /// No change is known, but there may have been one.
    Unknown,
    Old,
}

/// What one request may be answered with.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    pub consistency: Consistency,
    /// The feed knows every commit that the reply must reflect: its last poll was sent within the bound, or for a
    /// strict read after that arrived.
    pub is_vouched: bool,
    pub slack: Slack,
    /// The resource's `fallback` may stand in for a row.
    pub takes_fallback: bool,
    /// When the request stops waiting for a load.
    pub deadline: Instant,
    /// Whom a load that it starts counts against.
    pub client: Option<Client>,
}

#[derive(Debug, Clone, Copy)]
pub enum Slack {
    None,
    /// A load that was sent at this moment or later is within the bound.
    Since(Instant),
}

/// Judges the entries of one subject by what `state` knows. `resource` is the one that the path names.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub state: &'a FeedState,
    pub resource: &'a ResourceConfig,
    pub subject: &'a Subject,
}

impl Judge<'_> {
    /// `now` is in milliseconds of Unix time.
    pub fn verdict(self, entry: &Entry, terms: &Terms, now: u64) -> Verdict {
        if let Some(load) = entry.own_load().filter(|load| load.is_unwatched) {
            return match terms.slack {
                _ if !self.is_unchanged(entry) => Verdict::Old,
                Slack::Since(oldest) if load.sent_at >= oldest => Verdict::WithinBound,
                Slack::Since(_) | Slack::None => Verdict::Unknown,
            };
        }
        let is_provable = terms.is_vouched && !self.has_ended(entry, now);
        match (self.is_unchanged(entry), is_provable) {
            (true, true) => Verdict::Fresh,
            (true, false) => Verdict::Unknown,
            (false, true) if self.has_slack(entry, terms.slack) => Verdict::WithinBound,
            (false, _) => Verdict::Old,
        }
    }

    /// Whether no change that the feed knows of has made it old.
    pub fn is_unchanged(self, entry: &Entry) -> bool {
        let resources = self.subject.resources(self.resource);
        match entry.tags() {
            [] => is_unchanged(self.state, resources, &[self.key_tag()], entry.stamp, None),
            _ if entry.ends_at() <= self.state.clock => false,
            _ if entry
                .own_load()
                .is_some_and(|it| it.is_unwatched && self.state.has_any_write_after(it.sent_at)) =>
            {
                false
            }
            tags => is_unchanged(self.state, resources, tags, entry.stamp, entry.checked_at()),
        }
    }

    /// Whether it is past a TTL that is the promise, as it is with `capture = false`.
    pub fn has_ended(self, entry: &Entry, now: u64) -> bool {
        self.subject.freshness(self.resource).ends_with_ttl() && entry.is_expired(now, Duration::ZERO)
    }

    fn has_slack(self, entry: &Entry, slack: Slack) -> bool {
        let (Subject::Query(query), Slack::Since(oldest), Some(load)) =
            (self.subject, slack, entry.own_load())
        else {
            return false;
        };
        let (resources, purges) = (&query.document.resources, &query.document.purge_tags);
        load.replaced_a_changed_entry()
            && self.subject.may_churn()
            && load.sent_at >= oldest
            && is_unchanged(self.state, resources, purges, entry.stamp, None)
            && !self.state.was_written_after(resources, load.sent_at)
    }

    /// Whether the gate knows that there is no such row. The feed drops a gate whose stamp the rule refuses.
    pub fn is_ruled_out(self) -> bool {
        self.subject.gated_key().is_some_and(|key| self.state.rules_out(self.resource, key))
    }

    /// The oldest stamp that is unchanged for an entry with these tags. `None` while no entry will do.
    pub fn need(self, tags: TagsOf) -> Option<Need> {
        let (state, resources) = (self.state, self.subject.resources(self.resource));
        let has_key_tag = matches!(self.subject, Subject::Row(_))
            && state.plan(self.resource.id)?.tagging == Tagging::ByKey;
        match (tags, self.subject) {
            (TagsOf::Entry(entry), _) if !entry.tags().is_empty() => state.need(resources, entry.tags()),
            _ if has_key_tag => state.need(resources, &[self.key_tag()]),
            (TagsOf::EveryEntry, _) => state.need(resources, &[]),
            (_, Subject::Row(_)) => state.need(resources, &[self.resource.tags.any_row()]),
            (_, Subject::Query(query)) => state.need(resources, &query.document.widest_tags),
        }
    }

    fn key_tag(self) -> Tag {
        self.resource.tags.key(self.subject.key())
    }
}

/// A query's tags are known only once it has been loaded.
#[derive(Clone, Copy)]
pub enum TagsOf<'a> {
    Entry(&'a Entry),
    /// Those that any entry of the subject could have. A stamp that meets them is good enough.
    AnyEntry,
    /// Those that every entry of the subject has. A stamp that fails them is too old.
    EveryEntry,
}

/// The rule, for whatever has a stamp and tags.
///
/// `checked_at` is the last position at which those tags were found unchanged. Only later changes can matter, so an
/// entry with many tags looks at them once for each poll, and not for each read.
pub fn is_unchanged(
    state: &FeedState,
    resources: &[ResourceId],
    tags: &[Tag],
    stamp: Stamp,
    checked_at: Option<&AtomicU64>,
) -> bool {
    let meets = |tags, stamp| state.accepts(resources, tags, stamp);
    let Some(checked_at) = checked_at else { return meets(tags, stamp) };
    let checked = Position(checked_at.load(Relaxed));
    // A write through this gateway holds its tags before any poll has seen it.
    let is_checked = checked == state.position() && !state.holds_any();
    let since_check = Stamp { position: stamp.position.max(checked), ..stamp };
    let is_unchanged = meets(&[], stamp) && (is_checked || meets(tags, since_check));
    if is_unchanged && !is_checked {
        checked_at.fetch_max(state.position().0, Relaxed);
    }
    is_unchanged
}
