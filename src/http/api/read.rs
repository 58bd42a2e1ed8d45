//! `GET` and `HEAD` of a row, a batch or a list.
//!
//! ```text
//! request → resolve → plan → cache.get → outcome → respond
//! ```

use axum::http::request::Parts;

use super::batch;
use super::call::{KeptCall, ReadCall};
use super::reply::{Reply, later, now, or_problem};
use super::resolve::{Entries, ReadPlan, Subjects, resolve};
use super::respond::respond;
use crate::admission::BUDGET;
use crate::cache::{Failure, Lookup, Outcome, Subject, Terms};
use crate::http::access::{Halt, Requester};
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::model::Consistency;

/// A query that starts a load counts as this many requests.
pub const MISS_COST: usize = 10;

pub fn handle(call: ReadCall, read: Read, head: Parts) -> Reply {
    match resolve(call, &read, &head, &mut Requester::new(call.state, &head.headers), Entries::Any) {
        Ok(plan) if plan.consistency == Consistency::Bounded => {
            or_problem(get(call, plan, None, head, Some(read)))
        }
        Err(Halt::Refused(problem)) => or_problem(Err(problem)),
        Ok(_) | Err(Halt::Token | Halt::Right(_)) => after_waiting(call.keep(), read, head, true),
    }
}

/// It has to wait for its token, for its groups or its pass, or for a poll.
fn after_waiting(kept: KeptCall, read: Read, head: Parts, may_retry: bool) -> Reply {
    later(async move {
        let call = kept.call();
        let mut requester = Requester::new(call.state, &head.headers);
        let step = |requester: &mut Requester| resolve(call, &read, &head, requester, Entries::Any);
        let mut plan = requester.settle(step).await?;
        let mut terms = None;
        if let Some(subject) = plan.subjects.as_slice().first() {
            terms = Some(call.resource.cache.terms(subject, plan.consistency).await);
        }
        // That poll may have found other policies than those by which it would share an entry.
        if plan.has_role && plan.consistency == Consistency::Strict {
            plan = requester.settle(step).await?;
        }
        let Ok(response) = get(call, plan, terms, head, may_retry.then_some(read))?.await;
        Ok(response)
    })
}

/// Without `terms`, it is a bounded read that arrives now. With `again`, it is resolved once more if its load finds that
/// the schema has just changed.
fn get(
    call: ReadCall,
    plan: ReadPlan,
    terms: Option<Terms>,
    head: Parts,
    again: Option<Read>,
) -> Result<Reply, Problem> {
    let (resource, state) = (call.resource, call.resource.feed.state());
    let terms = terms.unwrap_or_else(|| resource.cache.bounded(&state));
    let terms = Terms { takes_fallback: plan.takes_fallback, client: plan.client, ..terms };
    plan.subjects.as_slice().iter().for_each(|subject| resource.note_read(subject));

    let mut memory = None;
    let lookup = match &plan.subjects {
        Subjects::Unserved => Lookup::Ready(resource.cache.refuse(plan.takes_fallback)),
        Subjects::Batch(rows) => {
            let (lookups, resource) = (resource.cache.get_rows(&state, rows, terms), resource.clone());
            return Ok(later(async move { batch::respond(&resource, &plan, lookups, head.headers).await }));
        }
        Subjects::Row(subject) | Subjects::Query(subject, _) => {
            resource.cache.get(&state, subject, terms, || {
                if let Subject::Query(query) = subject {
                    // The price of a miss would tell a user that another's row has changed.
                    let payer = call.client.filter(|_| !plan.has_role && !query.hears_of_hidden_rows());
                    call.state.layers.limiter.charge(payer, MISS_COST)?;
                    memory = Some(BUDGET.try_reserve(query.weight()).ok_or_else(Problem::out_of_memory)?);
                }
                Ok::<_, Problem>(())
            })?
        }
    };
    if let Lookup::Ready(outcome) = lookup {
        return respond(resource, &plan, outcome, head.headers).map(now);
    }
    let kept = call.keep();
    Ok(later(async move {
        let resource = kept.call().resource;
        let outcome = resource.cache.finish(lookup).await;
        drop(memory);
        let (Outcome::Unavailable(Failure::Redefined), Some(read)) = (&outcome, again) else {
            return respond(resource, &plan, outcome, head.headers);
        };
        resource.feed.catch_up(plan.only_subject()?.resources(&resource.config)).await;
        let Ok(response) = after_waiting(kept, read, head, false).await;
        Ok(response)
    }))
}
