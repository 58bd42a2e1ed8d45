//! Which loads a replica may answer.
//!
//! A replica has every commit up to some poll. If nothing that an entry depends on has changed since that poll, the
//! replica's answer is the primary's, however far it lags. So the entry gets the batch's stamp like any other. The rule
//! is asked twice: with the tags that are known before the load, which saves one in vain, and with all of them after it.
//!
//! Whatever a replica does not answer in this way goes to the primary, which also decides every error.

use std::time::Instant;

use super::Load;
use super::batch::Batch;
use crate::cache::Subject;
use crate::cache::judge::TagsOf;
use crate::feed::{Progress, ReplicaWatch};
use crate::model::{Stamp, Tag};
use crate::postgres::Followed;

pub struct ChosenReplica<'a> {
    pub watch: &'a ReplicaWatch,
    progress: Progress,
    batch: &'a Batch<'a>,
}

impl<'a> ChosenReplica<'a> {
    /// One that has the catalog that `subject` was inspected in, as the floor rises with any change to that.
    pub fn for_subject(batch: &'a Batch<'a>, subject: &Subject) -> Option<Self> {
        let (feed, state) = (&batch.loader.cache.feed, &batch.state);
        if feed.replicas.is_empty()
            || !feed.vouches(state, Instant::now())
            || !only_rows_decide(batch, subject)
        {
            return None;
        }
        let floor = state.least_need(subject.resources(batch.resource))?.position;
        feed.choose_replica(state, |it| it.planned_from >= floor).map(|(watch, progress)| Self {
            watch,
            progress,
            batch,
        })
    }

    /// Whether nothing that is known so far keeps it from answering `load`.
    pub fn may_answer(&self, load: &Load) -> bool {
        let earlier = self.batch.loader.cache.local.recheck(self.batch.resource.id, load.key());
        let need = self
            .batch
            .judge(&load.subject)
            .need(earlier.as_deref().map_or(TagsOf::EveryEntry, TagsOf::Entry));
        !load.needs_primary && need.is_some_and(|need| need.position <= self.progress.reached)
    }

    /// Whether no change to one of `tags` lies beyond what it has reached.
    pub fn is_current(&self, subject: &Subject, tags: &[Tag]) -> bool {
        let (state, resources) = (&self.batch.state, subject.resources(self.batch.resource));
        let reached = |stamp: Stamp| Stamp { position: self.progress.reached, ..stamp };
        state.stamp(resources).is_some_and(|stamp| state.accepts(resources, tags, reached(stamp)))
    }

    /// In place of the primary's incarnation, it has what the replica calls itself.
    pub fn followed(&self) -> Followed<'_> {
        Followed { incarnation: Some(&self.progress.server), ..self.batch.followed() }
    }

    /// The result of `work`, unless the replica falls silent first. Slow work would be as slow on the primary.
    pub async fn unless_lost<T>(&self, work: impl Future<Output = Option<T>>) -> Option<T> {
        tokio::select! {
            biased;
            found = work => found,
            () = self.watch.lost(&self.batch.loader.cache.feed) => None,
        }
    }
}

/// The feed cannot say whether a replica has what no trigger reports, and a replica has a clock of its own.
fn only_rows_decide(batch: &Batch<'_>, subject: &Subject) -> bool {
    let query = if let Subject::Query(query) = subject { Some(query) } else { None };
    let reads_clock = |id| {
        let Some(shape) = batch.state.shape(id) else { return true };
        query.map_or(&shape.dependencies, |query| shape.dependencies.of(query)).reads_clock
    };
    let is_provisional =
        query.and_then(|query| query.identity.as_ref()).is_some_and(|identity| identity.is_provisional);
    !is_provisional
        && subject.freshness(batch.resource).polls_show_all()
        && !batch.is_unwatched(subject)
        && !subject.resources(batch.resource).iter().copied().any(reads_clock)
}
