//! What one stream may watch, under the settings of the moment. It follows the reader's groups as they change.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use futures_util::FutureExt;
use futures_util::future::select_all;

use crate::admission::{BUDGET, Share};
use crate::cache::{ResourceCache, Subject};
use crate::config::ResourceConfig;
use crate::http::api::asked::Target;
use crate::http::api::call::ReadCall;
use crate::http::api::me;
use crate::http::api::query::{self, MISS_COST};
use crate::http::auth::Viewer;
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::http::scope::Basis;
use crate::live::{Doubt, Live, Message, Subscription, Value};
use crate::model::Scope;
use crate::query::{Query, is_plain};

/// Each stream may hold this much of its request and its query outside the budget.
const FREE_BYTES: usize = 6 << 10;

pub struct Permit {
    cache: Arc<ResourceCache>,
    query: Arc<Query>,
    /// It asks for one row as it is, whose entry it can share with ordinary reads.
    is_plain_row: bool,
    /// One for each of the query's tables.
    scopes: Vec<ScopeSource>,
    /// Where it asks for `me`: the reader's scope, and what that was when it gave the id.
    own_row: Option<(ScopeSource, Scope)>,
    /// The subscription to the value, and the scopes that it is for.
    watched: Option<(Subscription, Vec<Scope>)>,
    /// When its token expires, in seconds of Unix time.
    pub expires_at: Option<u64>,
    _share: Option<Share>,
}

enum ScopeSource {
    Token(Scope),
    Groups(Subscription),
}

impl Permit {
    /// Authorises the request as if it had just come. Only a call that has a client pays for new watchers.
    pub async fn new(
        live: &Arc<Live>,
        call: ReadCall<'_>,
        read: &Read,
        head: &Parts,
    ) -> Result<Self, Problem> {
        let (auth, config) = (&call.state.auth, &call.resource.config);
        auth.viewer(config, &head.headers).await?;
        let (mut own_read, mut own_row, mut expires_at) = (None, None, None);
        if me::names_reader(config, read) {
            let user = auth.user(&head.headers).await?;
            expires_at = Some(user.expires_at);
            let mut source = ScopeSource::new(live, call, config, &Viewer::Owner(user))?;
            let scope = source.first_scope().await?;
            own_read = Some(me::own_read(call.resource, &scope)?);
            own_row = Some((source, scope));
        }
        let (read, headers) = (own_read.as_ref().unwrap_or(read), &head.headers);
        let query = match query::parse(call, Target::of(call.resource, read, head)?, &head.uri) {
            Ok((_, query)) => query,
            Err(unparsed) => return Err(unparsed.problem_for(auth, headers).await),
        };
        let mut scopes = Vec::new();
        for config in query.document.configs() {
            scopes.push(ScopeSource::new(live, call, config, &auth.viewer(config, headers).await?)?);
            expires_at = expires_at.or(auth.expiry(config, headers));
        }
        let parameters = head.uri.query().unwrap_or_default();
        let bytes =
            query.weight() + parameters.len() + headers.get(AUTHORIZATION).map_or(0, |token| token.len());
        let share =
            bytes.checked_sub(FREE_BYTES).map(|more| BUDGET.spare(more).ok_or_else(Problem::out_of_memory));
        let mut permit = Self {
            cache: call.resource.cache.clone(),
            is_plain_row: matches!(read, Read::Row(_)) && is_plain(parameters),
            watched: None,
            _share: share.transpose()?,
            query,
            scopes,
            own_row,
            expires_at,
        };
        permit.try_value(live, || pay(call))?;
        Ok(permit)
    }

    /// Whether `me` may stand for another row by now.
    pub fn is_outdated(&mut self) -> bool {
        self.own_row.as_mut().is_some_and(|(source, then)| source.scope().as_ref().ok() != Some(then))
    }

    /// The value as the reader may see it now. It is in doubt while their groups are.
    pub fn value(&mut self, live: &Arc<Live>) -> Value {
        let Ok(value) = self.try_value(live, || Ok::<_, Infallible>(()));
        value
    }

    fn try_value<E>(&mut self, live: &Arc<Live>, pay: impl FnOnce() -> Result<(), E>) -> Result<Value, E> {
        // Each is looked at, so that none still counts as changed.
        let scopes: Vec<_> = self.scopes.iter_mut().map(ScopeSource::scope).collect();
        let scopes = match scopes.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(scopes) => scopes,
            Err(doubt) => {
                self.watched = None;
                return Ok(doubt.map_or(Value::Pending, Value::Doubted));
            }
        };
        let (subscription, _) = match &mut self.watched {
            Some(watched) if watched.1 == scopes => watched,
            outdated => {
                let query = self.query.within(scopes.clone());
                let row = query.unscoped_row().filter(|_| self.is_plain_row).cloned();
                let subject = row.map_or(Subject::Query(query), Subject::Row);
                outdated.insert((live.subscribe(&self.cache, subject, pay)?, scopes))
            }
        };
        Ok(subscription.borrow_and_update().clone())
    }

    /// Whether its value and its groups are as good as an ordinary read's that arrived at `arrival`.
    pub fn is_as_new_as(&mut self, live: &Live, arrival: Instant) -> bool {
        self.subscriptions().all(|subscription| match &*subscription.borrow() {
            Value::Current(message) => live.confirm(message, arrival),
            Value::Pending | Value::Doubted(_) => true,
        })
    }

    /// Completes when [`Self::value`] or [`Self::is_outdated`] may give something new.
    pub async fn changed(&mut self) {
        // There is at least one, and a watcher outlives its subscriptions.
        let _ = select_all(self.subscriptions().map(|subscription| subscription.changed().boxed())).await;
    }

    fn subscriptions(&mut self) -> impl Iterator<Item = &mut Subscription> {
        let sources = self.scopes.iter_mut().chain(self.own_row.as_mut().map(|(source, _)| source));
        let groups = sources.filter_map(|source| match source {
            ScopeSource::Groups(groups) => Some(groups),
            ScopeSource::Token(_) => None,
        });
        groups.chain(self.watched.as_mut().map(|(subscription, _)| subscription))
    }
}

impl ScopeSource {
    fn new(
        live: &Arc<Live>,
        call: ReadCall,
        resource: &ResourceConfig,
        viewer: &Viewer,
    ) -> Result<Self, Problem> {
        Ok(match call.state.basis(resource, viewer)? {
            Basis::Token(scope) => Self::Token(scope),
            Basis::Member(membership, user) => {
                Self::Groups(live.subscribe(&membership.cache, membership.subject(user)?, || pay(call))?)
            }
        })
    }

    /// It fails with no doubt while the groups are first being loaded.
    fn scope(&mut self) -> Result<Scope, Option<Doubt>> {
        match self {
            Self::Token(scope) => Ok(scope.clone()),
            Self::Groups(groups) => match &*groups.borrow_and_update() {
                Value::Current(Message { groups, .. }) => groups.clone().ok_or(Some(Doubt::Blind)),
                Value::Doubted(doubt) => Err(Some(doubt.clone())),
                Value::Pending => Err(None),
            },
        }
    }

    async fn first_scope(&mut self) -> Result<Scope, Doubt> {
        if let Self::Groups(groups) = self {
            let _ = groups.wait_for(|value| !matches!(value, Value::Pending)).await;
        }
        self.scope().map_err(|doubt| doubt.unwrap_or(Doubt::Loading))
    }
}

fn pay(call: ReadCall) -> Result<(), Problem> {
    call.state.layers.limiter.charge(call.client, MISS_COST)
}
