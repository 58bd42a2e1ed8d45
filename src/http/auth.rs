//! Who is asking, and whether they may. This runs on every request: nothing cached implies a right.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::jwt::{Jwts, User};
use super::problem::Problem;
use crate::cache::Entry;
use crate::config;
use crate::resource::{Access, Method, Resource};

pub struct Auth {
    token: Option<SecretString>,
    read_token: Option<SecretString>,
    jwts: Option<Jwts>,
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

    pub fn may_read(&self, resource: &Resource) -> bool {
        let is_admitted = match (resource.read, &self.0) {
            (Access::Public, _) => true,
            (access, Some(principal)) => admit(access, principal.clone()).is_ok(),
            (_, None) => false,
        };
        is_admitted && resource.allows(Method::Get)
    }
}

/// Which rows of a resource a request may see.
pub enum Viewer {
    All,
    Owner(Arc<User>),
}

impl Viewer {
    pub fn sees(&self, entry: &Entry) -> bool {
        match self {
            Self::All => entry.body().is_some(),
            Self::Owner(user) => user.subject.is_some() && entry.owner() == user.subject.as_deref(),
        }
    }
}

impl Auth {
    pub fn new(config: &config::Auth) -> anyhow::Result<Self> {
        Ok(Self {
            token: config.token.clone(),
            read_token: config.read_token.clone(),
            jwts: Jwts::new(config)?,
        })
    }

    pub async fn keep_keys(&self) {
        if let Some(jwts) = &self.jwts {
            jwts.keep_keys().await;
        }
    }

    /// The viewer, if that is known without checking a signature. Otherwise ask [`Self::viewer`].
    pub fn known_viewer(&self, resource: &Resource, headers: &HeaderMap) -> Option<Viewer> {
        match resource.read {
            Access::Public => Some(Viewer::All),
            access => admit(access, self.known(bearer(headers).ok()?)?).ok(),
        }
    }

    pub async fn viewer(&self, resource: &Resource, headers: &HeaderMap) -> Result<Viewer, Problem> {
        match resource.read {
            Access::Public => Ok(Viewer::All),
            access => admit(access, self.identify(headers).await?),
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
        if self.token.is_none() {
            return Err(Problem::forbidden("writes and purges are off: the gateway has no auth.token"));
        }
        match self.identify(headers).await? {
            Principal::Writer => Ok(()),
            _ => Err(Problem::forbidden("this token may only read: writes and purges need auth.token")),
        }
    }

    fn known(&self, token: &[u8]) -> Option<Principal> {
        let is = |secret: &Option<SecretString>| {
            secret.as_ref().is_some_and(|secret| secret.expose_secret().as_bytes().ct_eq(token).into())
        };
        match () {
            () if is(&self.token) => Some(Principal::Writer),
            () if is(&self.read_token) => Some(Principal::Reader),
            () => self.jwts.as_ref()?.recall(token).map(Principal::User),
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
    token.ok_or_else(|| Problem::unauthorized("send a token, as `Authorization: Bearer TOKEN`"))
}

fn admit(access: Access, principal: Principal) -> Result<Viewer, Problem> {
    let Principal::User(user) = principal else { return Ok(Viewer::All) };
    match access {
        Access::Service => Err(Problem::forbidden("this resource needs a service token, not a user's JWT")),
        _ if !user.has_required_claims => {
            Err(Problem::forbidden("the JWT lacks a claim that the gateway requires"))
        }
        Access::Owner => Ok(Viewer::Owner(user)),
        Access::Public | Access::User => Ok(Viewer::All),
    }
}
