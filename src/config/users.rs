//! The settings that say which rows are a signed-in user's.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::validate::ConfigFaults;
use super::{Access, Config, MemberTable, Method, ResourceConfig};

pub(super) fn check_users(config: &Config, resource: &ResourceConfig, faults: &mut ConfigFaults) {
    let ResourceConfig { read, owner, claim, member, user_methods, .. } = resource;
    faults.require(
        *read != Access::Owner || owner.is_some(),
        "read = \"owner\" needs owner: name the column that says whose a row is",
    );
    faults.require(
        owner.is_none() || *read == Access::Owner || !user_methods.is_empty(),
        "owner would guard nothing: set read = \"owner\" to guard reads, or user_methods for users' writes",
    );
    faults.require(
        owner.is_some() || claim.is_none() && member.is_none(),
        "claim and member say what owner must hold: name that column with owner",
    );
    faults.require(owner.is_none() || config.takes_jwts(), "owner needs auth.jwt_secret or auth.jwks_url");
    faults.require(claim.as_ref().is_none_or(|claim| !claim.is_empty()), "claim is empty");
    faults.require(
        member.as_ref().is_none_or(|member| member.user != member.group),
        "member: user and group must be two columns",
    );
    check_users_writes(config, resource, faults);
}

fn check_users_writes(config: &Config, resource: &ResourceConfig, faults: &mut ConfigFaults) {
    let ResourceConfig { owner, user_methods, user_writable, .. } = resource;
    faults.require(
        !resource.allows_users(Method::Get) && !resource.allows_users(Method::Put),
        "user_methods may have only POST, PATCH and DELETE; read says who may GET",
    );
    faults.require(
        user_methods.is_empty() || owner.is_some(),
        "user_methods needs owner: name the column that says whose a row is",
    );
    faults.require(
        !resource.allows_users(Method::Patch) || !user_writable.is_empty(),
        "PATCH in user_methods needs user_writable: list the columns that users may set",
    );
    faults.require(
        user_writable.is_empty() || resource.is_filled_by_users(),
        "user_writable needs POST or PATCH in user_methods",
    );
    // An inspection finds the other spellings of a table.
    let table = resource.table();
    let is_member_table = member_tables_against(config, resource).iter().any(|member| member == table);
    faults.require(!is_member_table, MemberTable::self_service_fault(table));
}

/// The tables that `resource` must not serve.
fn member_tables_against(config: &Config, resource: &ResourceConfig) -> Vec<String> {
    let members = config.resources.iter().filter_map(|other| Some(other.member.as_ref()?.table.clone()));
    members.filter(|_| resource.is_filled_by_users()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Adds a resource for each `member` rule. Those that have the same rule share one, named after the first.
pub(super) fn add_memberships(config: &mut Config) {
    let (configured, mut resources) = (&config.resources, Vec::new());
    for resource in configured {
        let mut resource = ResourceConfig::clone(resource);
        resource.member_tables = member_tables_against(config, &resource);
        let sharing: Vec<_> = configured.iter().filter(|other| other.member == resource.member).collect();
        if let (Some(member), Some(first)) = (&resource.member, sharing.first()) {
            let name = format!("{}.member", first.name);
            if first.name == resource.name {
                let mut cache = config.cache.policy();
                cache.redis = sharing.iter().all(|other| other.cache.redis);
                resources.push(Arc::new(ResourceConfig::of_membership(&name, member, cache)));
            }
            resource.membership = Some(name);
        }
        resources.push(Arc::new(resource));
    }
    resources.sort_by(|one, other| one.name.cmp(&other.name));
    config.resources = resources;
}
