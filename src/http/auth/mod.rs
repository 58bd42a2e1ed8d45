//! Who is asking, and whether they may. This runs on every request: nothing cached implies a right.

mod claims;
mod jwt;

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;

pub use self::jwt::Jwts;
pub use self::jwt::User;
use super::problem::Problem;
use crate::config::{self, Access, Method, ResourceConfig, Secrets};
use crate::tasks::{Supervisor, Tasks};

pub struct Auth {
    tokens: Secrets,
    read_tokens: Secrets,
    jwts: Option<Arc<Jwts>>,
    _tasks: Tasks,
}

#[derive(Clone)]
enum Principal {
    /// Holds `auth.token`.
    Writer,
    /// Holds `auth.read_token`.
    Reader,
    User(Arc<User>),
}

/// Who sent a request that needs no token. A stranger has no principal.
pub struct Caller(Option<Principal>);

impl Caller {
    pub fn may_write(&self) -> bool {
        matches!(self.0, Some(Principal::Writer))
    }

    /// Whether it is a user whose claims let them in.
    pub fn is_user(&self) -> bool {
        matches!(&self.0, Some(Principal::User(user)) if user.objection.is_none())
    }

    pub fn may_read(&self, resource: &ResourceConfig) -> bool {
        let is_admitted = match (resource.read, &self.0) {
            (Access::Public, _) => true,
            (_, Some(principal)) => admit_to(resource, principal.clone()).is_ok(),
            (_, None) => false,
        };
        is_admitted && resource.allows(Method::Get)
    }
}

/// Whether a request may see all rows of a resource, or only a user's.
pub enum Viewer {
    All,
    Owner(Arc<User>),
}

impl Auth {
    /// It keeps the keys of a JWKS current for as long as it lives.
    pub fn start(config: &config::AuthSection, supervisor: &Supervisor) -> anyhow::Result<Self> {
        let (jwts, mut tasks) = (Jwts::new(config)?.map(Arc::new), supervisor.tasks());
        if let Some(jwts) = jwts.clone().filter(|_| config.jwks_url.is_some()) {
            tasks.spawn(jwts.keep_keys());
        }
        Ok(Self { tokens: config.token.clone(), read_tokens: config.read_token.clone(), jwts, _tasks: tasks })
    }

    /// Makes sure that it has the keys of its JWKS before it takes the place of `earlier`.
    pub async fn get_keys(&self, earlier: &Self) -> anyhow::Result<()> {
        match &self.jwts {
            Some(jwts) => jwts.get_keys(earlier.jwts.as_deref()).await,
            None => Ok(()),
        }
    }

    /// The viewer, if that is known without checking a signature. Otherwise ask [`Self::viewer`].
    pub fn known_viewer(&self, resource: &ResourceConfig, headers: &HeaderMap) -> Option<Viewer> {
        match resource.read {
            Access::Public => Some(Viewer::All),
            _ => admit_to(resource, self.known(bearer(headers).ok()?)?).ok(),
        }
    }

    pub async fn viewer(&self, resource: &ResourceConfig, headers: &HeaderMap) -> Result<Viewer, Problem> {
        match resource.read {
            Access::Public => Ok(Viewer::All),
            _ => admit_to(resource, self.identify(headers).await?),
        }
    }

    /// When the JWT expires that has just been accepted for `resource`, if it needed one.
    pub fn expiry(&self, resource: &ResourceConfig, headers: &HeaderMap) -> Option<u64> {
        match bearer(headers)
            .ok()
            .filter(|_| resource.read != Access::Public)
            .map(|token| self.known(token))?
        {
            Some(Principal::User(user)) => Some(user.expires_at),
            Some(Principal::Reader | Principal::Writer) => None,
            // It is no longer remembered, so it is checked again soon.
            None => Some(jsonwebtoken::get_current_timestamp() + 1),
        }
    }

    pub fn is_service_token(&self, token: &[u8]) -> bool {
        matches!(self.known(token), Some(Principal::Reader | Principal::Writer))
    }

    /// The user that `me` names.
    pub async fn user(&self, headers: &HeaderMap) -> Result<Arc<User>, Problem> {
        match self.identify(headers).await? {
            Principal::User(user) => admit(user),
            Principal::Reader | Principal::Writer => {
                Err(Problem::bad_request("invalid_id", "me names a user: send a user's JWT, or an id"))
            }
        }
    }

    /// A token need not be sent, but one that is sent must be valid.
    pub async fn caller(&self, headers: &HeaderMap) -> Result<Caller, Problem> {
        if bearer(headers).is_err() {
            return Ok(Caller(None));
        }
        Ok(Caller(Some(self.identify(headers).await?)))
    }

    pub async fn writer(&self, headers: &HeaderMap) -> Result<(), Problem> {
        if self.tokens.is_empty() {
            return Err(Problem::forbidden("writes and purges are off: the gateway has no auth.token"));
        }
        match self.identify(headers).await? {
            Principal::Writer => Ok(()),
            _ => Err(Problem::read_only_token()),
        }
    }

    /// For a write that users may make too: the user, or `None` for the holder of `auth.token`.
    pub async fn writer_or_user(&self, headers: &HeaderMap) -> Result<Option<Arc<User>>, Problem> {
        match self.identify(headers).await? {
            Principal::User(user) => admit(user).map(Some),
            _ => self.writer(headers).await.map(|()| None),
        }
    }

    fn known(&self, token: &[u8]) -> Option<Principal> {
        let is_among =
            |secrets: &Secrets| secrets.expose().any(|secret| secret.as_bytes().ct_eq(token).into());
        if is_among(&self.tokens) {
            Some(Principal::Writer)
        } else if is_among(&self.read_tokens) {
            Some(Principal::Reader)
        } else {
            self.jwts.as_ref()?.recall(token).map(Principal::User)
        }
    }

    async fn identify(&self, headers: &HeaderMap) -> Result<Principal, Problem> {
        let token = bearer(headers)?;
        match (self.known(token), &self.jwts) {
            (Some(principal), _) => Ok(principal),
            (None, Some(jwts)) => jwts.verify(token).await.map(Principal::User),
            (None, None) => Err(Problem::unauthorized("the token is not valid")),
        }
    }
}

fn bearer(headers: &HeaderMap) -> Result<&[u8], Problem> {
    let parts =
        headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
    let token = parts
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
        .map(|(_, token)| token.trim_ascii());
    token.ok_or_else(Problem::no_token)
}

fn admit_to(resource: &ResourceConfig, principal: Principal) -> Result<Viewer, Problem> {
    match (resource.read, principal) {
        (_, Principal::Reader | Principal::Writer) => Ok(Viewer::All),
        // It may be an embedded one, so the refusal names it.
        (Access::Service, _) => {
            Err(Problem::forbidden(format!("{} needs a service token, not a user's JWT", resource.name)))
        }
        (Access::Owner, Principal::User(user)) => admit(user).map(Viewer::Owner),
        (Access::Public | Access::User, Principal::User(user)) => admit(user).map(|_| Viewer::All),
    }
}

fn admit(user: Arc<User>) -> Result<Arc<User>, Problem> {
    match &user.objection {
        Some(objection) => Err(Problem::forbidden(objection.clone())),
        None => Ok(user),
    }
}
