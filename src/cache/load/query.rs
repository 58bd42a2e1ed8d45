//! The last step of a query's load: its turn, its statement, and its entry.
//!
//! Unlike rows, queries go to Postgres one by one, each on a task of its own. So a slow one delays no other.

use std::sync::Arc;
use std::time::Instant;

use super::batch::{Batch, failure_of};
use super::populate::Verdict;
use super::turns::ResourceTurns;
use super::{Load, LoadResult};
use crate::admission::{Charge, Ticket};
use crate::cache::churn::OwnLoad;
use crate::cache::entry::{self, unix_millis};
use crate::cache::{Entry, Failure};
use crate::postgres::{self, Answered, Queried, Shape, Trust};
use crate::query::{Query, Unanswerable};

impl Batch<'_> {
    pub async fn load_query(self, load: Load, query: &Query, turns: &ResourceTurns) {
        let cache = &self.loader.cache;
        let earlier = cache.local.recheck(self.resource.id, &query.key);
        let Some(shapes) = self.shapes(query) else { return self.fail(vec![load], Failure::Schema).await };
        let charge = Charge::new_query(&query.document.locked, None);
        let Ok(turn) = cache.queries.admit(charge, &shapes).await else {
            self.loader.meters.refusals.increment(1);
            return self.fail(vec![load], Failure::Overloaded).await;
        };
        // A later state gives a later stamp.
        let batch = Batch { lock: self.lock, ..Batch::new(self.loader, cache.feed.kept_state()) };
        let sent_at = Instant::now();
        let answered = batch.send(&turn, query).await;
        drop(turn);
        match answered {
            Ok(answered) => batch.populate_query(load, answered, sent_at, earlier).await,
            // Postgres has answered, so whatever either tier still has is known to be old.
            Err(failure @ (Failure::TooLarge | Failure::Ambiguous | Failure::BadValue(_))) => {
                batch.tell_feed(std::slice::from_ref(&load), Trust::Current);
                cache.local.remove(self.resource.id, &query.key);
                batch.unlock(std::slice::from_ref(&load)).await;
                batch.loader.finish(load, LoadResult::failed(failure));
            }
            Err(failure) => batch.fail(vec![load], failure).await,
        }
    }

    async fn send(&self, ticket: &Arc<Ticket>, query: &Query) -> Result<Answered, Failure> {
        let (loader, shapes) = (self.loader, self.shapes(query).ok_or(Failure::Schema)?);
        if loader.is_blocked() {
            return Err(Failure::Postgres);
        }
        // The queries that had their turns first may have used up the budget.
        if !self.has_memory().await {
            return Err(Failure::Memory);
        }
        loader.meters.queries.increment(1);
        match loader.cache.queries.run(ticket, query, &shapes, self.state.incarnation()).await {
            Ok(Queried::Answered(answered)) => Ok(answered),
            Ok(Queried::Unanswerable(Unanswerable::TooLarge)) => Err(Failure::TooLarge),
            Ok(Queried::Unanswerable(Unanswerable::Ambiguous)) => Err(Failure::Ambiguous),
            Ok(Queried::BadValue { column }) => Err(Failure::BadValue(column.into())),
            Err(error) => {
                loader.meters.errors.increment(1);
                tracing::debug!(resource = self.resource.name, cause = error.to_string(), "a query failed");
                if matches!(error, postgres::Error::Sql(_)) && !error.is_timeout() {
                    query.document.resources.iter().for_each(|id| loader.cache.feed.check_soon(*id));
                }
                Err(failure_of(&error))
            }
        }
    }

    /// The shapes of the query's tables, unless one is no longer defined as it was when the query was read.
    fn shapes(&self, query: &Query) -> Option<Vec<Arc<Shape>>> {
        let mut shapes = Vec::new();
        for table in &query.document.tables {
            let shape = self.state.shape(table.resource.id)?;
            if shape.table.definition != table.definition {
                return None;
            }
            shapes.push(shape.clone());
        }
        Some(shapes)
    }

    async fn populate_query(
        &self,
        load: Load,
        answered: Answered,
        sent_at: Instant,
        earlier: Option<Arc<Entry>>,
    ) {
        let Answered { trust, is_as_inspected, position, answer } = answered;
        let (cache, subject) = (&self.loader.cache, &load.subject);
        self.loader.meters.rows.increment(answer.rows as u64);
        self.loader.meters.duration.record(sent_at.elapsed());

        let stamp = self.stamp(subject, trust, is_as_inspected);
        let policy = subject.policy(self.resource);
        let (record, mut life) = entry::record(
            load.key(),
            answer.row,
            answer.tags,
            stamp.unwrap_or_default(),
            policy,
            unix_millis(),
        );
        if earlier.is_none() {
            // Clients can make up queries without end, so one stays in Redis no longer than an absence at first.
            life = life.min(entry::life_of_absence(policy));
        }
        let superseded = earlier.filter(|earlier| !earlier.is_current(&self.state, self.resource, subject));
        let superseded = superseded.as_deref().filter(|_| subject.may_churn()).and_then(Entry::own_load);
        let was_slow = sent_at.elapsed() > cache.timeout / 20;
        let own_load = (trust == Trust::Current)
            .then(|| OwnLoad::new(sent_at, was_slow, superseded, cache.feed.max_lag()));
        let verdict = Verdict::new(record, life, stamp, policy);
        self.populate(vec![load], vec![verdict], trust, position, own_load).await;
    }
}
