//! Makes a write known: to the log where no trigger does that, and after its commit to Redis and the feed.

use futures_util::future::join_all;

use super::group::MOST_IN_GROUP;
use super::{WriteError, Writer};
use crate::cache::SharedTier;
use crate::config::ResourceConfig;
use crate::feed::{FeedState, Inspected};
use crate::model::{Key, ResourceId};
use crate::postgres::{Affected, Announcement, Changes, Logged, Source, SourceId, Target};

/// A transaction that changed many keys deletes just these from Redis. That covers the old and the new key of
/// each write in a group, whose copies of counters must go. Beyond that, deleting only frees memory.
const MOST_DELETES: usize = 2 * MOST_IN_GROUP;

/// The sources on the written table that have no trigger, so that the write must log their keys itself.
pub fn announcements(writer: &Writer, target: &Target) -> Vec<Announcement> {
    let mut announcements = Vec::new();
    for inspected in writer.feed.state().resources() {
        if !inspected.resource.freshness.needs_triggers() {
            announcements.extend(sources_on(inspected, target).map(|source| Announcement {
                source: source.announcements(),
                column: source.key.as_ref().map(|key| key.iter().map(|column| column.name.clone()).collect()),
            }));
        }
    }
    announcements
}

/// What follows a write's commit: Redis forgets the keys, except those of `spared`, and this instance
/// learns of them.
pub async fn absorb(writer: &Writer, target: &Target, changes: Changes, spared: Option<ResourceId>) {
    let state = writer.feed.kept_state();
    // The write may have reached other tables through triggers and foreign keys.
    let is_written = |inspected: &&Inspected| {
        let mut tables = inspected.plan.sources.iter().map(|source| source.trigger.source());
        sources_on(inspected, target).next().is_some() || tables.any(|table| changes.lists(table))
    };
    let written = state.resources().filter(is_written);
    let written: Vec<_> = written.map(|inspected| inspected.resource.id).collect();
    let forgotten = forget_all(writer, &state, &changes, spared);
    tokio::join!(forgotten, writer.feed.absorb(&changes, &written));
}

/// Logs a purge of `key`, or without one of all keys, and then does the same for it.
pub async fn purge(writer: &Writer, resource: &ResourceConfig, key: Option<&Key>) -> Result<(), WriteError> {
    let purged = key.map_or(Logged::All, |key| Logged::key(key, resource.key.len()));
    writer.postgres.log.purge(&resource.name, &purged).await?;
    let mut changes = Changes::none();
    changes.push(SourceId::purges(&resource.name), purged);
    forget_all(writer, &writer.feed.kept_state(), &changes, None).await;
    writer.feed.absorb(&changes, &[]).await;
    Ok(())
}

async fn forget_all(writer: &Writer, state: &FeedState, changes: &Changes, spared: Option<ResourceId>) {
    let mut keys = Vec::new();
    for Inspected { resource, plan } in state.resources().filter(|other| Some(other.resource.id) != spared) {
        let most = keys.len() + MOST_DELETES;
        changes.for_each_affected(&plan.interests, |affected| match affected {
            Affected::Key(key) if keys.len() < most => keys.push((resource, key)),
            _ => {}
        });
    }
    join_all(keys.iter().map(|(resource, key)| forget(writer, state, resource, key))).await;
}

pub async fn forget(writer: &Writer, state: &FeedState, resource: &ResourceConfig, key: &Key) {
    if let Some(SharedTier { redis, namespace }) = SharedTier::of(writer.redis.as_deref(), state, resource) {
        let _ = redis.forget(&namespace, key, &resource.counters).await;
    }
}

/// A resource's sources on the table that `target` writes to.
fn sources_on<'a>(inspected: &'a Inspected, target: &'a Target) -> impl Iterator<Item = &'a Source> {
    let table = SourceId::of_table(&target.schema, &target.table);
    inspected.plan.sources.iter().filter(move |source| source.trigger.source() == table)
}
