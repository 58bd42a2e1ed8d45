//! Who a request is to Postgres, under `read = "policy"`: its role, and the settings that PostgREST would give it.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::HeaderMap;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::auth::{User, bearer};
use super::problem::Problem;
use crate::config::{Policies, ResourceConfig};
use crate::query::{CLAIMS, COOKIES, HEADERS, Identity, METHOD, PATH, ReadSettings};

/// Supabase's clients send their project's key in it.
pub const API_KEY: &str = "apikey";

/// Supabase's functions prefer these settings of an earlier PostgREST to the claims, so none may be left over.
const FORMER_CLAIMS: [&str; 4] =
    ["request.jwt.claim", "request.jwt.claim.email", "request.jwt.claim.role", "request.jwt.claim.sub"];

/// All of a request that can reach a policy.
pub struct Sender<'a> {
    pub role: &'a str,
    pub user: Option<&'a User>,
    pub headers: &'a HeaderMap,
    /// Its path is that of the resource, as PostgREST has none for one row.
    pub resource: &'a ResourceConfig,
    pub method: &'a str,
}

/// Whether it has a token that must be checked. A key that is not known may stand for more rights, so it is refused.
pub fn has_token(policies: &Policies, headers: &HeaderMap) -> Result<bool, Problem> {
    let is_anonymous = |key: &[u8]| policies.anonymous_keys.iter().any(|known| known.as_bytes() == key);
    if !headers.get_all(API_KEY).iter().all(|key| is_anonymous(key.as_bytes())) {
        return Err(Problem::unauthorized("the apikey is not among policies.anonymous_keys"));
    }
    Ok(bearer(headers).is_ok_and(|token| !is_anonymous(token)))
}

/// Refuses whoever has none. Without a `user`, the request has no token.
pub fn role<'a>(policies: &'a Policies, user: Option<&User>) -> Result<&'a str, Problem> {
    let anonymous = policies.anonymous_role.as_deref();
    let Some(user) = user else { return anonymous.ok_or_else(Problem::no_token) };
    match (&policies.role, user.claims.get("role")) {
        (Some(role), _) => Ok(role),
        (None, None) => anonymous.ok_or_else(|| Problem::unauthorized("the JWT has no claim role")),
        (None, Some(claimed)) => {
            let found = policies.all_roles().find(|role| claimed == *role);
            Ok(found.ok_or_else(|| Problem::forbidden("the JWT's role is not among policies.roles"))?)
        }
    }
}

impl Sender<'_> {
    /// With the settings that are `read`. It has all if those are not known, and is then provisional.
    pub fn identity(&self, policies: &Policies, read: Option<&ReadSettings>) -> Identity {
        let setting = |name: &str, members| (name.to_owned(), self.value(policies, name, members));
        let settings = match read {
            Some(read) if !read.needs_all => {
                read.named.iter().map(|(name, members)| setting(name, members.as_ref())).collect()
            }
            _ => {
                let named = policies.settings.keys().chain(read.iter().flat_map(|read| read.named.keys()));
                let all = [CLAIMS, HEADERS, COOKIES, PATH, METHOD].into_iter().chain(FORMER_CLAIMS);
                let all: BTreeSet<_> = all.chain(named.map(String::as_str)).collect();
                all.into_iter().map(|name| setting(name, None)).collect()
            }
        };
        Identity { role: self.role.into(), settings, is_provisional: read.is_none() }
    }

    /// Of a setting that holds JSON, it gives only the `members`, if those are known.
    fn value(&self, policies: &Policies, name: &str, members: Option<&BTreeSet<String>>) -> String {
        let is_read = |member: &str| members.is_none_or(|members| members.contains(member));
        match name {
            CLAIMS => {
                let claims =
                    self.user.iter().flat_map(|user| &user.written_claims).filter(|(name, _)| is_read(name));
                let mut claims: BTreeMap<_, &RawValue> =
                    claims.map(|(name, json)| (name.as_str(), &**json)).collect();
                let role = is_read("role").then(|| to_raw_value(self.role).ok()).flatten();
                if let Some(role) = &role {
                    claims.entry("role").or_insert(role);
                }
                serde_json::to_string(&claims).unwrap_or_default()
            }
            HEADERS => {
                let header = |name: &String| {
                    let value = self.headers.get_all(name).iter().next_back().filter(|_| is_read(name))?;
                    Some((name.clone(), String::from_utf8_lossy(value.as_bytes()).into()))
                };
                Value::Object(policies.headers.iter().filter_map(header).collect()).to_string()
            }
            COOKIES => "{}".into(),
            PATH => format!("/{}", self.resource.path()),
            METHOD => self.method.into(),
            _ => policies
                .settings
                .get(name)
                .zip(self.user)
                .map(|(claim, user)| user.setting(claim))
                .unwrap_or_default(),
        }
    }
}
