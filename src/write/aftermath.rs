//! Makes a write known: to the log where no trigger does that, and after its commit to Redis and the feed.

use futures_util::future::join_all;

use super::Writer;
use crate::cache::SharedTier;
use crate::config::ResourceConfig;
use crate::feed::{FeedState, Inspected};
use crate::model::{Key, ResourceId};
use crate::postgres::{Announcement, Changes, Keys, Logged, Source, Target};

/// Deleting from Redis only frees memory, so a write that changed many keys deletes just these.
const MOST_DELETES: usize = 32;

impl Writer {
    /// The sources on the written table that have no trigger, so that the write must log their keys itself.
    pub(super) fn announcements(&self, target: &Target) -> Vec<Announcement> {
        let mut announcements = Vec::new();
        for inspected in self.feed.state().resources() {
            if !inspected.resource.freshness.needs_triggers() {
                announcements.extend(sources_on(inspected, target).map(|source| Announcement {
                    source: source.id,
                    column: source.column.as_ref().map(|column| column.name.clone()),
                }));
            }
        }
        announcements
    }

    /// Adds "every key" for each source on the table that logged nothing: its trigger may just have gone.
    pub(super) fn complete(&self, target: &Target, changes: Changes) -> Changes {
        let mut logged = match changes {
            Changes::Listed(logged) if !logged.is_empty() => logged,
            none_or_unknown => return none_or_unknown,
        };
        for source in self.feed.state().resources().flat_map(|inspected| sources_on(inspected, target)) {
            if logged.iter().all(|logged| logged.source != source.id) {
                logged.push(Logged { source: source.id, keys: Keys::All });
            }
        }
        Changes::Listed(logged)
    }

    /// What follows a commit: Redis forgets the keys, except those of `spared`, and this instance learns of them.
    pub(super) async fn absorb(&self, changes: Changes, spared: Option<ResourceId>) {
        let state = self.feed.kept_state();
        let mut deletes = Vec::new();
        for Inspected { resource, plan } in
            state.resources().filter(|other| Some(other.resource.id) != spared)
        {
            for keys in changes.of(&plan.listens).take(MOST_DELETES) {
                if let Keys::One(key) = keys {
                    deletes.push(self.forget(&state, resource, key));
                }
            }
        }
        tokio::join!(join_all(deletes), self.feed.absorb(&changes));
    }

    pub(super) async fn forget(&self, state: &FeedState, resource: &ResourceConfig, key: &Key) {
        if let Some(SharedTier { redis, namespace }) = SharedTier::of(self.redis.as_deref(), state, resource)
        {
            let _ = redis.forget(&namespace, key, &resource.counters).await;
        }
    }
}

/// A resource's sources on the table that `target` writes to.
fn sources_on<'a>(inspected: &'a Inspected, target: &'a Target) -> impl Iterator<Item = &'a Source> {
    let is_on_table =
        |source: &&Source| source.table.schema == target.schema && source.table.name == target.table;
    inspected.plan.sources.iter().filter(is_on_table)
}
