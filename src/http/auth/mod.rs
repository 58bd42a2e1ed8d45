//! Who is asking. [`super::access`] says what they may do.

mod claims;
mod jwt;

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;

pub use self::jwt::Jwts;
pub use self::jwt::User;
use super::problem::Problem;
use crate::config::{self, Secrets};
use crate::tasks::{Supervisor, Tasks};

pub struct Auth {
    tokens: Secrets,
    read_tokens: Secrets,
    jwts: Option<Arc<Jwts>>,
    _tasks: Tasks,
}

#[derive(Clone)]
pub enum Principal {
    /// Holds `auth.token`.
    Writer,
    /// Holds `auth.read_token`.
    Reader,
    User(Arc<User>),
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

    /// The principal, if that is known without checking a signature. Otherwise ask [`Self::identify`].
    pub fn recognise(&self, headers: &HeaderMap) -> Option<Principal> {
        self.known(bearer(headers).ok()?)
    }

    pub fn has_write_token(&self) -> bool {
        !self.tokens.is_empty()
    }

    pub fn is_service_token(&self, token: &[u8]) -> bool {
        matches!(self.known(token), Some(Principal::Reader | Principal::Writer))
    }

    /// A token need not be sent, but one that is sent must be valid.
    pub async fn identify_if_any(&self, headers: &HeaderMap) -> Result<Option<Principal>, Problem> {
        if bearer(headers).is_err() {
            return Ok(None);
        }
        self.identify(headers).await.map(Some)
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

    pub async fn identify(&self, headers: &HeaderMap) -> Result<Principal, Problem> {
        let token = bearer(headers)?;
        match (self.known(token), &self.jwts) {
            (Some(principal), _) => Ok(principal),
            (None, Some(jwts)) => jwts.verify(token).await.map(Principal::User),
            (None, None) => Err(Problem::unauthorized("the token is not valid")),
        }
    }
}

pub fn bearer(headers: &HeaderMap) -> Result<&[u8], Problem> {
    let parts =
        headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
    let token = parts
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
        .map(|(_, token)| token.trim_ascii());
    token.ok_or_else(Problem::no_token)
}
