//! The origin of queries: each waits for a connection, and is sent by itself.
//!
//! Unlike rows, each has a task of its own. So a slow one delays no other.

use std::sync::Arc;
use std::time::Instant;

use super::batch::{Batch, failure_of};
use super::populate::{Finding, ending, populate, stamp, tell_feed};
use super::replica::ChosenReplica;
use super::{Load, LoadResult};
use crate::admission::Ticket;
use crate::analysis::Watched;
use crate::cache::churn::OwnLoad;
use crate::cache::entry::{self, unix_millis};
use crate::cache::{Entry, Failure, Subject};
use crate::postgres::{self, Answered, Queried, Shape, Trust};
use crate::query::{Query, Unanswerable};

struct LoadTimes {
    sent_at: Instant,
    /// The answer reflects every commit before this.
    proven_at: Instant,
}

/// The task ends by itself, as each of its steps has a timeout.
pub fn spawn(batch: &Batch, load: Load) {
    let (loader, state, lock) = (batch.loader.clone(), batch.state.clone(), batch.lock.clone());
    if let Subject::Query(query) = load.subject.clone() {
        tokio::spawn(async move { run(Batch { lock, ..Batch::new(&loader, state) }, load, &query).await });
    }
}

async fn run(batch: Batch<'_>, load: Load, query: &Query) {
    let (loader, cache) = (batch.loader, &batch.loader.cache);
    let shapes = match shapes(&batch, query) {
        Ok(shapes) => shapes,
        Err(failure) => return batch.fail(vec![load], failure).await,
    };
    let earlier = cache.local.recheck(batch.resource.id, &query.key);
    let asked_at = Instant::now();
    if let Some((answered, watched)) = try_replica(&batch, &load, query, &shapes).await {
        cache.shapes.note_time(batch.resource, &load.subject, asked_at.elapsed());
        // A replica's load proves nothing of its own age.
        let times = LoadTimes { sent_at: asked_at, proven_at: batch.state.proven_at };
        return populate_query(&batch, load, answered, watched, times, earlier).await;
    }
    let Ok(ticket) = cache.queries.admit(loader.charge(query, load.client), &shapes).await else {
        loader.meters.refusals.increment(1);
        return batch.fail(vec![load], Failure::Overloaded).await;
    };
    // A later state gives a later stamp.
    let batch = &Batch { lock: batch.lock, ..Batch::new(loader, cache.feed.kept_state()) };
    let sent_at = Instant::now();
    let answered = send(batch, &ticket, query, &load.subject).await;
    drop(ticket);
    cache.shapes.note_time(batch.resource, &load.subject, sent_at.elapsed());
    match answered {
        Ok((answered, watched)) => {
            populate_query(batch, load, answered, watched, LoadTimes { sent_at, proven_at: sent_at }, earlier)
                .await
        }
        // Postgres has answered, so whatever either tier still has is known to be old.
        Err(failure)
            if failure.is_of_request() || matches!(failure, Failure::Ambiguous | Failure::Redefined) =>
        {
            tell_feed(batch, std::slice::from_ref(&load), Trust::Current);
            cache.local.remove(batch.resource.id, &query.key);
            batch.unlock(std::slice::from_ref(&load)).await;
            loader.finish(load, LoadResult::failed(failure));
        }
        Err(failure) => batch.fail(vec![load], failure).await,
    }
}

async fn try_replica(
    batch: &Batch<'_>,
    load: &Load,
    query: &Query,
    shapes: &[Arc<Shape>],
) -> Option<(Answered, Option<Watched>)> {
    let replica =
        ChosenReplica::for_subject(batch, &load.subject).filter(|replica| replica.may_answer(load))?;
    let (queries, followed) = (&replica.watch.replica.queries, replica.followed());
    let found = replica.unless_lost(async {
        let ticket = queries.admit(batch.loader.charge(query, load.client), shapes).await.ok()?;
        batch.has_memory().await.then_some(())?;
        batch.loader.meters.queries.increment(1);
        let Ok(Queried::Answered(answered)) = queries.run(&ticket, query, shapes, followed.incarnation).await
        else {
            return None;
        };
        let watched = queries.watch(&ticket, query, shapes, &answered.answer.shown, followed).await;
        Some((Answered { position: batch.state.position(), ..answered }, watched))
    });
    let found = found.await.filter(|(answered, watched)| {
        let (tags, _) = ending(answered.answer.tags.clone(), watched.clone());
        answered.trust == Trust::Current
            && answered.is_as_inspected
            && replica.is_current(&load.subject, &tags)
    });
    replica.watch.count(found.is_some().into(), found.is_none().into());
    found
}

async fn send(
    batch: &Batch<'_>,
    ticket: &Arc<Ticket>,
    query: &Query,
    subject: &Subject,
) -> Result<(Answered, Option<Watched>), Failure> {
    let (loader, shapes) = (batch.loader, shapes(batch, query)?);
    if loader.is_blocked() {
        return Err(Failure::Postgres);
    }
    // The queries that had their turns first may have used up the budget.
    if !batch.has_memory().await {
        return Err(Failure::Memory);
    }
    loader.meters.queries.increment(1);
    match loader.cache.queries.run(ticket, query, &shapes, batch.state.incarnation()).await {
        Ok(Queried::Answered(answered)) if batch.is_unwatched(subject) => Ok((answered, None)),
        Ok(Queried::Answered(answered)) => {
            let shown = &answered.answer.shown;
            let watched = loader.cache.queries.watch(ticket, query, &shapes, shown, batch.followed()).await;
            Ok((answered, watched))
        }
        Ok(Queried::FunctionFailed(detail)) => Err(Failure::Function(detail.into())),
        Ok(Queried::Denied(detail)) => {
            let anonymous =
                batch.resource.policies.as_ref().and_then(|policies| policies.anonymous_role.as_ref());
            let is_anonymous = query.identity.as_ref().map(|identity| &identity.role) == anonymous;
            Err(Failure::Denied { detail: detail.into(), is_anonymous })
        }
        Ok(Queried::Redefined) => Err(Failure::Redefined),
        Ok(Queried::Unanswerable(Unanswerable::TooLarge)) => Err(Failure::TooLarge),
        Ok(Queried::Unanswerable(Unanswerable::Ambiguous)) => Err(Failure::Ambiguous),
        Ok(Queried::Unanswerable(Unanswerable::CutShort)) => Err(Failure::CutShort),
        Ok(Queried::BadValue { column }) => Err(Failure::BadValue(column.into())),
        Err(error) => {
            loader.meters.errors.increment(1);
            tracing::debug!(resource = batch.resource.name, cause = error.to_string(), "a query failed");
            if matches!(error, postgres::Error::Sql(_)) && !error.is_timeout() {
                query.document.resources.iter().for_each(|id| loader.cache.feed.check_soon(*id));
            }
            Err(failure_of(&error))
        }
    }
}

/// The shapes of the query's tables, unless one is no longer defined as it was when the query was read.
fn shapes(batch: &Batch<'_>, query: &Query) -> Result<Vec<Arc<Shape>>, Failure> {
    let mut shapes = Vec::new();
    for table in &query.document.tables {
        let shape = batch.state.shape(table.resource.id).ok_or(Failure::Schema)?;
        if shape.table.definition != table.definition {
            return Err(Failure::Redefined);
        }
        shapes.push(shape.clone());
    }
    Ok(shapes)
}

async fn populate_query(
    batch: &Batch<'_>,
    load: Load,
    answered: Answered,
    watched: Option<Watched>,
    LoadTimes { sent_at, proven_at }: LoadTimes,
    earlier: Option<Arc<Entry>>,
) {
    let Answered { trust, is_as_inspected, position, answer } = answered;
    let (cache, subject) = (&batch.loader.cache, &load.subject);
    batch.loader.meters.rows.increment(answer.rows as u64);
    batch.loader.meters.duration.record(sent_at.elapsed());

    let stamped = stamp(batch, subject, trust, is_as_inspected);
    let policy = subject.policy(batch.resource);
    let is_unwatched = batch.is_unwatched(subject);
    let tags = match subject {
        Subject::Query(query) if is_unwatched => query.document.purge_tags.clone(),
        _ => answer.tags,
    };
    let (record, mut life) = entry::record(
        load.key(),
        answer.row,
        ending(tags, watched),
        stamped.unwrap_or_default(),
        policy,
        unix_millis(),
    );
    if earlier.is_none() {
        // Clients can make up queries without end, so one stays in Redis no longer than an absence at first.
        life = life.min(entry::life_of_absence(policy));
    }
    let superseded = earlier.filter(|earlier| !batch.judge(subject).is_unchanged(earlier));
    let superseded = superseded.as_deref().and_then(Entry::own_load);
    let was_slow = sent_at.elapsed() > cache.timeout / 20;
    let own_load = || match trust {
        Trust::Current if is_unwatched => Some(OwnLoad::unwatched(sent_at, was_slow, cache.feed.max_lag())),
        Trust::Current => Some(OwnLoad::new(proven_at, was_slow, superseded, cache.feed.max_lag())),
        Trust::OtherPrimary | Trust::ReadOnly => None,
    };
    let finding = Finding::new(record, life, stamped, policy);
    populate(batch, vec![load], vec![finding], trust, position, own_load).await;
}
