//! Which entry answers a user under `read = "policy"`: the one that all with the same pass share, or their own.

use std::sync::Arc;

use axum::http::request::Parts;

use super::call::ReadCall;
use super::parsed::Parsed;
use super::posted::PostedArguments;
use crate::cache::{Failure, Subject};
use crate::config::ResourceConfig;
use crate::http::access::{Halt, Requester};
use crate::http::identity::Sender;
use crate::http::problem::Problem;
use crate::membership::Right;
use crate::model::{Consistency, Scope};
use crate::query::Query;

/// `query` is the one that Levee's own role would load, and the user has this `role`.
pub fn users_query(
    call: ReadCall,
    head: &Parts,
    requester: &Requester,
    (role, consistency): (&str, Consistency),
    parsed: &Parsed,
    query: Arc<Query>,
) -> Result<Arc<Query>, Halt> {
    let (resource, state) = (call.resource, call.resource.feed.state());
    let (Some(policies), Some(plan)) = (&resource.config.policies, parsed.by_role.get(role)) else {
        return Err(Failure::Schema.into());
    };
    // A stream keeps no method.
    let method =
        if head.extensions.get::<PostedArguments>().is_some() { "POST" } else { head.method.as_str() };
    let sender =
        Sender { role, user: requester.user(), headers: &head.headers, resource: &resource.config, method };
    // The plan was made for this very state, unless the catalog has changed since.
    let is_current = parsed.is_current(&state) && state.least_need(&query.document.resources).is_some();
    let identity = sender.identity(policies, is_current.then_some(&plan.settings));

    // A shared entry is loaded without the policies, so the feed must vouch that they are the ones that were inspected.
    if let Some(pass) = plan.pass.as_ref().filter(|_| is_current && resource.cache.bounded(&state).is_vouched)
    {
        let (cache, subject) = (resource.cache.clone(), Subject::Query(pass.as_user(identity.clone())));
        let right = Right { cache, subject, consistency, client: requester.client(call.client) };
        if requester.scope_of(right, &state)? == Scope::All {
            return Ok(query);
        }
    }
    Ok(query.as_user(identity))
}

/// The refusal of a `role` that has no right to any of the resource with this `config`.
pub fn denial(call: ReadCall, config: &ResourceConfig, role: Option<&str>) -> Option<Problem> {
    let state = call.resource.feed.state();
    state.shape(config.id)?.table.roles.get(role?).filter(|rules| !rules.may_read)?;
    let is_anonymous = config.policies.as_ref()?.anonymous_role.as_deref() == role;
    Some(
        Failure::Denied { detail: format!("permission denied for {}", config.name).into(), is_anonymous }
            .into(),
    )
}
