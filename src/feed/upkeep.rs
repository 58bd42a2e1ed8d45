//! Keeps the schema `levee` and its log sound while the feed runs: repairs, and pruning.
//!
//! A restore drops Levee's objects and creates them again. It would fail on any that a gateway had
//! put back in between, so nothing is repaired while one is under way.

use std::time::Duration;

use tokio::time::sleep;

use super::Feed;
use super::install::{self, Needs, SchemaStep};
use super::retry::Retries;
use crate::postgres::{Error, SchemaState};

/// A restore creates the schema again within this time of dropping it.
const RESTORE_GAP: Duration = Duration::from_secs(2);

pub(super) async fn keep_repairing(feed: &Feed) {
    let mut retries = Retries::new(feed);
    loop {
        feed.repair_problem.note("a repair", &repair_log(feed).await);
        retries.wait().await;
    }
}

async fn repair_log(feed: &Feed) -> Result<(), Error> {
    let state = feed.kept_state();
    let needs = feed.needs.for_resources(state.resources().map(|inspected| &inspected.resource));
    match feed.poll_error() {
        Some(error) if error.is_missing_object() => repair_schema(feed, needs).await,
        Some(_) => {
            // So that an outage shows in the breaker even while nobody reads.
            feed.postgres.reads.probe().await;
            Ok(())
        }
        None if state.overflowed => {
            repair_schema(feed, needs).await?;
            feed.postgres.log.renew().await?;
            feed.poll_now.notify_one();
            Ok(())
        }
        None if needs.install.has_writes && state.installation.id.is_empty() => {
            repair_schema(feed, needs).await
        }
        None => Ok(()),
    }
}

/// Succeeds if the schema `levee` is whole. It installs one that is gone, as after the restore of a
/// dump that was made without it.
async fn repair_schema(feed: &Feed, needs: Needs) -> Result<(), Error> {
    let installer = &feed.postgres.installer;
    let mut schema = installer.schema().await?;
    if schema.state(false) == SchemaState::Absent {
        sleep(RESTORE_GAP).await;
        schema = installer.schema().await?;
    }
    if needs.step(&schema)? == SchemaStep::Use {
        return Ok(());
    }
    // A schema without a version may be a restore's, in its first or last moments.
    if schema.state(false) == SchemaState::Incomplete {
        return Err(Error::Unsuitable(format!(
            "the schema levee is incomplete or old. {}",
            install::ask_a_dba(&schema)
        )));
    }
    installer.migrate(needs.install).await.map_err(|error| install::with_advice(error, &schema))
}

pub(super) async fn keep_pruning(feed: &Feed) {
    let retention = feed.settings.retention;
    let interval = feed.settings.upkeep_interval();
    loop {
        // While polls fail, the feed's own problem says why.
        if feed.poll_error().is_none() {
            let mut pruned = feed.postgres.log.prune(retention).await;
            if !feed.state().installation.id.is_empty() {
                pruned = pruned.and(feed.postgres.writes.expire_receipts().await);
            }
            feed.prune_problem.note("pruning", &pruned);
        }
        sleep(interval).await;
    }
}
