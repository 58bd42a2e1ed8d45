//! The user of `--token`, as whom both the gateway and plain SQL are read.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use axum::http::HeaderMap;

use crate::config::{Config, Policies, ResourceConfig};
use crate::http::identity::{self, Sender};
use crate::http::{Jwts, Problem, User};
use crate::query::Identity;

pub struct TokenUser<'a> {
    policies: &'a Policies,
    role: &'a str,
    user: Arc<User>,
}

impl<'a> TokenUser<'a> {
    pub async fn new(config: &'a Config, token: &str) -> anyhow::Result<Self> {
        let jwts =
            Arc::new(Jwts::new(&config.auth)?.context("--token needs auth.jwt_secret or auth.jwks_url")?);
        jwts.get_keys(None).await?;
        let refused = |problem: Problem| {
            anyhow!("--token: {}", problem.to_json()["detail"].as_str().unwrap_or_default())
        };
        let user = jwts.verify(token.trim().as_bytes()).await.map_err(refused)?;
        let role = identity::role(&config.policies, Some(&user)).map_err(refused)?;
        Ok(Self { policies: &config.policies, role, user })
    }

    pub fn role(&self) -> &str {
        self.role
    }

    /// For a GET of `resource`. It has every setting, whatever the gateway has found to be read.
    pub fn identity(&self, resource: &ResourceConfig) -> Identity {
        let sender = Sender {
            role: self.role,
            user: Some(&self.user),
            headers: &HeaderMap::new(),
            resource,
            method: "GET",
        };
        sender.identity(self.policies, None)
    }
}
