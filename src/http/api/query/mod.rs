//! `GET` and `HEAD` of a query: a list, or a row or batch with a `select`.

mod parsed;
mod respond;

use std::sync::Arc;
use std::time::Instant;

use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri};

pub use self::parsed::ParsedQueries;
use self::parsed::{Parsed, Unparsed};
use self::respond::respond;
use super::asked::Target;
use super::call::ReadCall;
use super::reply::{Reply, later, now};
use super::request::consistency;
use crate::admission::BUDGET;
use crate::cache::{Lookup, Subject, Terms};
use crate::http::problem::Problem;
use crate::model::{Consistency, Scope};
use crate::query::Query;

/// A query that starts a load counts as this many requests.
pub const MISS_COST: usize = 10;

/// `scope` is the reader's in the resource that the path names.
pub fn read(call: ReadCall, scope: Scope, target: Target, head: Parts) -> Result<Reply, Problem> {
    let (arrival, state) = (Instant::now(), call.state);
    let (parsed, query) = match parse(call, target, &head.uri) {
        Ok(parsed) => parsed,
        Err(unparsed) => {
            let auth = state.auth.clone();
            return Ok(later(async move { Err(unparsed.problem_for(&auth, &head.headers).await) }));
        }
    };
    let (document, headers) = (&query.document, head.headers);
    let consistency = consistency(document.consistency, &headers)?;

    if consistency == Consistency::Bounded {
        let embedded = document
            .configs()
            .skip(1)
            .map(|config| state.known_scope(config, &headers, || Some(consistency)));
        if let Some(scopes) = [Some(scope)].into_iter().chain(embedded).collect() {
            let terms = call.resource.cache.bounded(&call.resource.feed.state(), arrival);
            return look_up(call, parsed, query.within(scopes), terms, headers);
        }
    }
    let kept = call.keep();
    Ok(later(async move {
        let call = kept.call();
        let scopes = call.state.scopes(&query.document, &headers, consistency).await?;
        let query = query.within(scopes);
        let terms = call.resource.cache.terms(&Subject::Query(query.clone()), consistency, arrival).await;
        let Ok(response) = look_up(call, parsed, query, terms, headers)?.await;
        Ok(response)
    }))
}

/// The query is that of a reader who may see every row.
pub fn parse(call: ReadCall, target: Target, uri: &Uri) -> Result<(Arc<Parsed>, Arc<Query>), Unparsed> {
    call.state.queries.parse(call.state, call.resource, target, uri)
}

fn look_up(
    call: ReadCall,
    parsed: Arc<Parsed>,
    query: Arc<Query>,
    terms: Terms,
    headers: HeaderMap,
) -> Result<Reply, Problem> {
    let (resource, subject, mut share) = (call.resource, Subject::Query(query.clone()), None);
    let pay = || {
        call.state.layers.limiter.charge(call.client, MISS_COST)?;
        share = Some(BUDGET.try_reserve(query.weight()).ok_or_else(Problem::out_of_memory)?);
        Ok::<_, Problem>(())
    };
    match resource.cache.try_lookup(&resource.feed.state(), &subject, terms, pay)? {
        Lookup::Ready(outcome) => respond(resource, &parsed, &subject, outcome, headers).map(now),
        Lookup::Pending(pending) => {
            let resource = resource.clone();
            Ok(later(async move {
                let outcome = resource.cache.wait(pending).await;
                drop(share);
                respond(&resource, &parsed, &subject, outcome, headers)
            }))
        }
    }
}
