//! Why entries were dropped: counted for the metrics, and remembered for a while for `levee explain` and `/status`.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use metrics::counter;
use parking_lot::Mutex;

use super::{FeedState, Inspected};
use crate::model::{ResourceId, Tag};
use crate::postgres::{Affected, Changes, Logged, Source, SourceId};
use crate::telemetry::metrics::INVALIDATIONS;

const MOST_BYTES: usize = 4 << 20;
/// What a poll, or a change, takes here beside its values.
const OVERHEAD: usize = 128;

/// These stand in the place of a table's name.
const PURGE: &str = "(purge)";
const RESET: &str = "(reset)";

#[derive(Default)]
pub struct History(Mutex<Polls>);

#[derive(Default)]
struct Polls {
    /// The newest first.
    kept: VecDeque<Arc<Polled>>,
    bytes: usize,
}

struct Polled {
    at: Instant,
    changes: Changes,
    /// The resources whose entries were all dropped, though no change to their rows was listed.
    reset: Vec<ResourceId>,
    bytes: usize,
}

/// What last dropped an entry.
pub struct Dropped {
    pub at: Instant,
    pub cause: DropCause,
}

#[derive(PartialEq)]
pub enum DropCause {
    /// An insert or a delete where no column is named. Otherwise an update of one or more of them.
    Change {
        table: String,
        columns: Vec<String>,
    },
    /// More rows changed at once than are listed.
    ManyChanges {
        table: String,
    },
    Purge,
    /// The catalog changed, Postgres restarted, or changes could not be listed.
    Reset,
}

impl History {
    /// Notes the `changes` of the poll that led from `before` to `now`.
    pub(super) fn note(&self, before: &FeedState, now: &FeedState, changes: Changes) {
        let mut reset = Vec::new();
        for inspected in now.resources() {
            let (id, name) = (inspected.resource.id, &inspected.resource.name);
            let count = |table: String, changes: usize| {
                counter!(INVALIDATIONS, "resource" => name.clone(), "table" => table)
                    .increment(changes as u64);
            };
            for (source, logged) in changes.by_source(&inspected.plan.interests) {
                let table = table_of(inspected, source).map(|source| source.trigger.table.to_string());
                count(table.unwrap_or(PURGE.into()), logged.len());
            }
            let (earlier, later) = (before.least_need(&[id]), now.least_need(&[id]));
            let has_new_epoch = earlier.map(|need| need.epoch) != later.map(|need| need.epoch);
            let is_unlisted = matches!(changes, Changes::Unknown);
            if earlier.is_some() && (has_new_epoch || is_unlisted) {
                count(RESET.into(), 1);
                reset.push(id);
            }
        }
        if !changes.is_empty() || !reset.is_empty() {
            self.keep(now.polled_at, changes.within(MOST_BYTES / OVERHEAD / 4), reset);
        }
    }

    fn keep(&self, at: Instant, changes: Changes, reset: Vec<ResourceId>) {
        let bytes = OVERHEAD + changes.rows().map(|logged| OVERHEAD + logged.size()).sum::<usize>();
        let mut polls = self.0.lock();
        polls.bytes += bytes;
        polls.kept.push_front(Arc::new(Polled { at, changes, reset, bytes }));
        while polls.bytes > MOST_BYTES {
            polls.bytes -= polls.kept.pop_back().map_or(0, |oldest| oldest.bytes);
        }
    }

    /// The latest change that is remembered from before `until`, of those that drop an entry of `resources` with
    /// these `tags`.
    pub fn last_drop(
        &self,
        state: &FeedState,
        resources: &[ResourceId],
        tags: &[Tag],
        until: Instant,
    ) -> Option<Dropped> {
        let (polls, tags) = (self.0.lock().kept.clone(), &tags.iter().copied().collect());
        let concerned: Vec<_> =
            state.resources().filter(|one| resources.contains(&one.resource.id)).collect();
        polls.iter().skip_while(|poll| poll.at > until).find_map(|poll| {
            let cause = concerned.iter().find_map(|inspected| poll.cause(inspected, tags))?;
            Some(Dropped { at: poll.at, cause })
        })
    }
}

impl Polled {
    fn cause(&self, inspected: &Inspected, tags: &HashSet<Tag>) -> Option<DropCause> {
        let (resource, interests) = (&inspected.resource, &inspected.plan.interests);
        if self.reset.contains(&resource.id) {
            return Some(DropCause::Reset);
        }
        let depends_on_all = tags.contains(&resource.tags.any_row());
        let drops_it = |source: SourceId, logged: &Logged| {
            let mut drops_it = depends_on_all;
            let own = interests.iter().filter(|interest| interest.source == source);
            logged.for_each_affected(own, |affected| {
                drops_it |= match affected {
                    Affected::Key(key) => tags.contains(&resource.tags.key(&key)),
                    Affected::Tag(tag) => tags.contains(&tag),
                    Affected::Everything => true,
                };
            });
            drops_it
        };
        self.changes.by_source(interests).into_iter().find_map(|(source, logged)| {
            let logged = logged.into_iter().find(|logged| drops_it(source, logged))?;
            let Some(source) = table_of(inspected, source) else { return Some(DropCause::Purge) };
            let table = source.trigger.table.to_string();
            Some(match logged {
                Logged::Row { changed, .. } => {
                    DropCause::Change { table, columns: source.trigger.columns_of(*changed) }
                }
                Logged::All => DropCause::ManyChanges { table },
            })
        })
    }
}

/// `None` for the resource's purges.
fn table_of(inspected: &Inspected, id: SourceId) -> Option<&Source> {
    inspected.plan.sources.iter().find(|source| source.trigger.source() == id || source.announcements() == id)
}
