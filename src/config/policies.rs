//! The section `[policies]`: who the users of resources with `read = "policy"` are to Postgres.

use std::collections::BTreeMap;

use axum::http::HeaderName;
use secrecy::SecretString;
use serde::Deserialize;

use super::validate::ConfigFaults;
use super::{Access, Config, ResourceConfig};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policies {
    pub url: Option<SecretString>,
    pub roles: Vec<String>,
    pub role: Option<String>,
    pub anonymous_role: Option<String>,
    pub anonymous_keys: Vec<String>,
    pub headers: Vec<String>,
    /// Each setting, with the claim that it is given.
    pub settings: BTreeMap<String, String>,
    pub pre_request: Option<String>,
    pub search_path: Vec<String>,
}

/// The URL is left out, as only a restart changes it.
impl PartialEq for Policies {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

impl Policies {
    /// Postgres and HTTP ignore the case of these names.
    pub(super) fn fold_names(&mut self) {
        self.headers.iter_mut().for_each(|name| name.make_ascii_lowercase());
        let settings = std::mem::take(&mut self.settings).into_iter();
        self.settings = settings.map(|(name, claim)| (name.to_ascii_lowercase(), claim)).collect();
    }

    /// Every role that a request can have.
    pub fn all_roles(&self) -> impl Iterator<Item = &String> {
        self.roles.iter().chain(&self.role).chain(&self.anonymous_role)
    }
}

pub(super) fn check_section(config: &Config, faults: &mut ConfigFaults) {
    let policies = &config.policies;
    faults.require(
        policies.roles.is_empty() || policies.role.is_none(),
        "set policies.roles or policies.role, not both",
    );
    // `SET ROLE none` would read as the login itself.
    let is_role = |role: &String| !role.is_empty() && role != "none";
    faults.require(policies.all_roles().all(is_role), "in [policies], no role may be empty or \"none\"");
    faults.require(
        policies.anonymous_keys.is_empty() || policies.anonymous_role.is_some(),
        "policies.anonymous_keys would let nobody in: name their role with anonymous_role",
    );
    for name in &policies.headers {
        let is_usable =
            HeaderName::try_from(name).is_ok() && !["authorization", "cookie"].contains(&name.as_str());
        faults.require(
            is_usable,
            format!("policies.headers: {name:?} is no header that may be passed to Postgres"),
        );
    }
    for name in policies.settings.keys() {
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let is_postgrests = name.starts_with("request.") && !name.starts_with("request.jwt.claim.");
        faults.require(
            name.contains('.') && name.split('.').all(is_word) && !is_postgrests,
            format!("policies.settings: {name:?} must be a setting of your own, in quotes, such as \"app.tenant_id\""),
        );
    }
}

pub(super) fn check_resource(config: &Config, resource: &ResourceConfig, faults: &mut ConfigFaults) {
    let (policies, is_by_policy) = (&config.policies, resource.read == Access::Policy);
    for other in resource.embed.iter().filter_map(|name| config.resource(name)) {
        faults.require(
            (other.read == Access::Policy) == is_by_policy,
            format!(
                "embed has {:?}, and one query cannot mix read = \"policy\" with another read",
                other.name
            ),
        );
    }
    if !is_by_policy {
        return;
    }
    faults.require(
        policies.url.is_some(),
        "read = \"policy\" needs url in [policies], or LEVEE_POLICIES__URL: a login that may become your users' roles",
    );
    faults.require(
        policies.all_roles().next().is_some(),
        "read = \"policy\" needs roles, role or anonymous_role in [policies]",
    );
    faults.require(
        policies.roles.is_empty() && policies.role.is_none() || config.takes_jwts(),
        "users can read only with auth.jwt_secret or auth.jwks_url",
    );
    faults.require(
        resource.owner.is_none() && resource.user_methods.is_empty(),
        "with read = \"policy\", Postgres says whose a row is, and only auth.token writes: take owner and user_methods out",
    );
    faults.require(
        resource.freshness.needs_triggers(),
        "with capture = false, a user would keep a right until the ttl has passed: take it out",
    );
}
