//! Who may read and write what. Every request passes through here, hits included: nothing cached implies a right.
//!
//! | `read` | nobody | a user's JWT | a service token |
//! |---|---|---|---|
//! | `public` | all rows | all rows | all rows |
//! | `service` | 401 | 403 | all rows |
//! | `user` | 401 | all rows | all rows |
//! | `owner` | 401 | the rows of their *scope* | all rows |
//! | `policy` | what Postgres gives `anonymous_role`, or 401 | what Postgres gives their role | all rows |
//!
//! A user's scope is the value or values of a claim, or the groups that a `member` table gives those. A read needs the
//! right to each resource in it, and has a scope in each. A list or an embedding gets the scope as one more filter,
//! which is part of its entry's key. A plain row is shared by all, and is compared with the scope once it is found.
//!
//! Nothing here waits. Where a signature must be checked or a user's groups loaded, a method stops with a [`Halt`].
//! [`Requester::settle`] gets what is missing and tries again. So a hit needs no task, and the rules are written once.

use std::sync::Arc;

use axum::http::HeaderMap;

use super::ApiState;
use super::auth::{Principal, User};
use super::identity;
use super::problem::Problem;
use crate::admission::Client;
use crate::cache::Failure;
use crate::config::{Access, Method, ResourceConfig};
use crate::feed::FeedState;
use crate::membership::Right;
use crate::model::{Consistency, Key, KeyFormat, Scope};

/// Who sent one request, as far as that has had to be found out.
pub struct Requester<'a> {
    api: &'a ApiState,
    headers: &'a HeaderMap,
    principal: Option<Principal>,
    rights: Vec<(Right, Scope)>,
    /// It is given its groups and its pass, and takes none from the cache by itself.
    is_stream: bool,
}

/// Why a request cannot go on at once.
pub enum Halt {
    Refused(Problem),
    /// Its token has yet to be checked.
    Token,
    /// Its groups or its pass have yet to be loaded.
    Right(Right),
}

impl<P: Into<Problem>> From<P> for Halt {
    fn from(problem: P) -> Self {
        Self::Refused(problem.into())
    }
}

/// Refuses a `principal` who may not read `resource`. Gives the user if they may read only their own rows.
fn admit<'a>(resource: &ResourceConfig, principal: &'a Principal) -> Result<Option<&'a Arc<User>>, Problem> {
    match (resource.read, principal) {
        (Access::Public, _) | (_, Principal::Reader | Principal::Writer) => Ok(None),
        // It may be an embedded one, so the refusal names it.
        (Access::Service, Principal::User(_)) => {
            Err(Problem::forbidden(format!("{} needs a service token, not a user's JWT", resource.name)))
        }
        (Access::User | Access::Policy, Principal::User(user)) => with_required_claims(user).map(|_| None),
        (Access::Owner, Principal::User(user)) => with_required_claims(user).map(Some),
    }
}

fn with_required_claims(user: &Arc<User>) -> Result<&Arc<User>, Problem> {
    user.objection.clone().map_or(Ok(user), |objection| Err(Problem::forbidden(objection)))
}

impl<'a> Requester<'a> {
    pub fn new(api: &'a ApiState, headers: &'a HeaderMap) -> Self {
        Self { api, headers, principal: None, rights: Vec::new(), is_stream: false }
    }

    pub fn of_stream(api: &'a ApiState, headers: &'a HeaderMap) -> Self {
        Self { is_stream: true, ..Self::new(api, headers) }
    }

    /// Refuses whoever may not read `resource`. Gives the user if they may read only their own rows.
    pub fn may_read(&mut self, resource: &ResourceConfig) -> Result<Option<Arc<User>>, Halt> {
        if resource.read == Access::Public {
            return Ok(None);
        }
        if resource.read == Access::Policy {
            return self.role(resource).map(|_| None);
        }
        Ok(admit(resource, self.principal()?)?.cloned())
    }

    /// The role that it reads `resource` as, unless that is Levee's own. Refuses whoever has none.
    pub fn role<'r>(&mut self, resource: &'r ResourceConfig) -> Result<Option<&'r str>, Halt> {
        let Some(policies) = &resource.policies else { return Ok(None) };
        if !identity::has_token(policies, self.headers)? {
            return Ok(Some(identity::role(policies, None)?));
        }
        let Principal::User(user) = self.principal()? else { return Ok(None) };
        Ok(Some(identity::role(policies, Some(with_required_claims(user)?))?))
    }

    /// The rows of `resource` that it may read.
    pub fn scope(&mut self, resource: &ResourceConfig, consistency: Consistency) -> Result<Scope, Halt> {
        match self.may_read(resource)? {
            Some(user) => self.rows_of(&user, resource, consistency),
            None => Ok(Scope::All),
        }
    }

    /// The key that the id `me` stands for, in a resource whose key is its `owner`.
    pub fn own_key(
        &mut self,
        resource: &ResourceConfig,
        format: &KeyFormat,
        consistency: Consistency,
    ) -> Result<Key, Halt> {
        let Principal::User(user) = self.principal()?.clone() else {
            return Err(
                Problem::bad_request("invalid_id", "me names a user: send a user's JWT, or an id").into()
            );
        };
        let scope = self.rows_of(with_required_claims(&user)?, resource, consistency)?;
        let Scope::Owners(owners) = scope else { return Err(Problem::no_row().into()) };
        let is_key = |owner: &String| format.parse(owner).ok().filter(|key| key.as_str() == owner);
        match &owners.iter().filter_map(is_key).collect::<Vec<_>>()[..] {
            [] => Err(Problem::no_row().into()),
            [key] => Ok(key.clone()),
            _ => {
                Err(Problem::bad_request("invalid_id", "several rows are yours, so name one by its id")
                    .into())
            }
        }
    }

    /// Refuses whoever may not write to `resource` with `method`, which is `None` for a counter. Gives the user, or
    /// `None` for the holder of `auth.token`. Which rows a user may write is decided in Postgres, under their lock.
    pub fn may_write(
        &mut self,
        resource: &ResourceConfig,
        method: Option<Method>,
    ) -> Result<Option<Arc<User>>, Halt> {
        if !method.is_some_and(|method| resource.allows_users(method)) {
            // Whoever may not read the resource gets the answer that any other of its paths would give.
            self.may_read(resource)?;
        } else if let Principal::User(user) = self.principal()? {
            return Ok(Some(with_required_claims(user)?.clone()));
        }
        self.may_operate()?;
        if method.is_some_and(|method| !resource.allows(method)) {
            let detail =
                "only a user's JWT may do this: for auth.token, add the method to the resource's methods";
            return Err(Problem::forbidden(detail).into());
        }
        Ok(None)
    }

    /// Refuses all but the holder of `auth.token`.
    pub fn may_operate(&mut self) -> Result<(), Halt> {
        if !self.api.auth.has_write_token() {
            return Err(Problem::forbidden("writes and purges are off: the gateway has no auth.token").into());
        }
        match self.principal()? {
            Principal::Writer => Ok(()),
            Principal::Reader | Principal::User(_) => Err(Problem::read_only_token().into()),
        }
    }

    /// The user, if the request has needed their token so far.
    pub fn user(&self) -> Option<&User> {
        let Some(Principal::User(user)) = &self.principal else { return None };
        Some(user)
    }

    /// Whom the request's work counts against, given that of its `address`.
    pub fn client(&self, address: Option<Client>) -> Option<Client> {
        self.user().and_then(|user| user.client).or(address)
    }

    fn principal(&mut self) -> Result<&Principal, Halt> {
        if self.principal.is_none() {
            self.principal = self.api.auth.recognise(self.headers);
        }
        self.principal.as_ref().ok_or(Halt::Token)
    }

    fn rows_of(
        &mut self,
        user: &User,
        resource: &ResourceConfig,
        consistency: Consistency,
    ) -> Result<Scope, Halt> {
        let users = Scope::of(user.values(resource.claim.as_deref()));
        let Some(name) = &resource.membership else { return Ok(users) };
        let served = self.api.registry.get(name).ok_or(Failure::Schema)?;
        let membership = served.membership.as_ref().ok_or(Failure::Schema)?;
        let (cache, subject) = (membership.cache.clone(), membership.subject(users)?);
        self.scope_of(Right { cache, subject, consistency, client: None }, &served.feed.state())
    }

    /// The rows that `right` gives it.
    pub fn scope_of(&self, right: Right, state: &FeedState) -> Result<Scope, Halt> {
        if let Some((_, scope)) = self.rights.iter().find(|(known, _)| known.is_same_as(&right)) {
            return Ok(scope.clone());
        }
        let may_use_memory = right.consistency == Consistency::Bounded && !self.is_stream;
        may_use_memory.then(|| right.in_memory(state)).flatten().ok_or(Halt::Right(right))
    }

    /// Runs `step` until it ends or is refused, and gets what it halts for in between.
    pub async fn settle<T>(&mut self, step: impl Fn(&mut Self) -> Result<T, Halt>) -> Result<T, Problem> {
        loop {
            match step(self) {
                Ok(done) => return Ok(done),
                Err(halt) => self.overcome(halt).await?,
            }
        }
    }

    pub async fn overcome(&mut self, halt: Halt) -> Result<(), Problem> {
        match halt {
            Halt::Refused(problem) => return Err(problem),
            Halt::Token => self.principal = Some(self.api.auth.identify(self.headers).await?),
            Halt::Right(right) => {
                let scope = right.scope().await?;
                self.learn(right, scope);
            }
        }
        Ok(())
    }

    pub fn learn(&mut self, right: Right, scope: Scope) {
        self.rights.push((right, scope));
    }
}

/// Who sent a request that needs no token. A stranger has no principal.
pub struct Caller(pub Option<Principal>);

impl Caller {
    pub fn may_write(&self) -> bool {
        matches!(self.0, Some(Principal::Writer))
    }

    /// Whether it is a user whose claims let them in.
    pub fn is_user(&self) -> bool {
        matches!(&self.0, Some(Principal::User(user)) if user.objection.is_none())
    }

    /// The role that it reads `resource` as, if that is a user's.
    pub fn role<'r>(&self, resource: &'r ResourceConfig) -> Option<&'r str> {
        let user = match &self.0 {
            Some(Principal::User(user)) => Some(&**with_required_claims(user).ok()?),
            Some(Principal::Reader | Principal::Writer) => return None,
            None => None,
        };
        identity::role(resource.policies.as_ref()?, user).ok()
    }

    pub fn may_read(&self, resource: &ResourceConfig) -> bool {
        let is_admitted = match (resource.read, &self.0) {
            (Access::Public, _) => true,
            (Access::Policy, None | Some(Principal::User(_))) => self.role(resource).is_some(),
            (_, Some(principal)) => admit(resource, principal).is_ok(),
            (_, None) => false,
        };
        is_admitted && resource.allows(Method::Get)
    }
}
