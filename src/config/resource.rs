//! The settings of a resource: one `[resources.NAME]` section, which is served at `/NAME`, or at `/rpc/NAME` if it is
//! a function.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::Policies;
use crate::limits::MOST_GROUPS;
use crate::model::{Consistency, Freshness, Names, ResourceId, ResourceTags, UpdateGroup};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResourceConfig {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub id: ResourceId,
    /// `[cache]` with this resource's overrides applied.
    #[serde(skip)]
    pub cache: CachePolicy,
    #[serde(skip)]
    pub tags: ResourceTags,
    /// The resources that it embeds, and those that embed it.
    #[serde(skip)]
    pub related: Vec<Related>,
    /// The name of the resource through which its `member` table is read.
    #[serde(skip)]
    pub membership: Option<String>,
    /// It reads a `member` table for other resources, and no request can name it.
    #[serde(skip)]
    pub is_membership: bool,
    /// Where users may create or change its rows, the `member` tables of all resources. It must be none of them.
    #[serde(skip)]
    pub member_tables: Vec<String>,
    /// The section `[policies]`, if it has `read = "policy"`.
    #[serde(skip)]
    pub policies: Option<Arc<Policies>>,
    /// It has `embed = "*"`, so it need not have a foreign key to each resource in `embed`.
    #[serde(skip)]
    pub embeds_all: bool,
    /// The columns that only a `"*"` has put in `filter` or `sort`, and that no index or foreign key starts with. They
    /// pin no list, and their updates are not told apart.
    #[serde(skip)]
    pub minor_columns: Vec<String>,

    table: Option<String>,
    pub function: Option<String>,
    /// Empty where it has only lists.
    #[serde(default = "default_key", deserialize_with = "key_or_false")]
    pub key: Names,
    /// A function that has none here serves all of its own. Here and in `filter` and `sort`, a `"*"` stands for all
    /// until an inspection puts the columns in its place, in the settings that its plan has.
    #[serde(default, deserialize_with = "list_or_star")]
    pub columns: Vec<String>,
    pub read: Access,
    pub owner: Option<String>,
    pub claim: Option<String>,
    pub member: Option<MemberTable>,
    #[serde(default)]
    pub user_methods: Vec<Method>,
    #[serde(default)]
    pub user_writable: Vec<String>,
    #[serde(rename = "where")]
    pub condition: Option<String>,
    #[serde(default, deserialize_with = "list_or_star")]
    pub filter: Vec<String>,
    #[serde(default, deserialize_with = "list_or_star")]
    pub sort: Vec<String>,
    #[serde(default = "default_max_rows")]
    pub max_rows: u32,
    #[serde(default)]
    pub count: bool,
    #[serde(default, deserialize_with = "list_or_star")]
    pub embed: Vec<String>,
    #[serde(default)]
    pub embed_only: bool,
    #[serde(default)]
    pub live: bool,
    pub min_id: Option<i64>,
    #[serde(default)]
    pub as_string: Vec<String>,
    #[serde(default = "default_methods")]
    pub methods: Vec<Method>,
    #[serde(default)]
    pub writable: Vec<String>,
    #[serde(default)]
    pub write: WritePolicy,
    #[serde(default)]
    pub counters: Vec<String>,
    #[serde(default)]
    pub consistency: Consistency,
    #[serde(default)]
    pub depends_on: Vec<Dependency>,
    #[serde(default, rename = "capture")]
    pub freshness: Freshness,
    #[serde(default)]
    pub warm: Vec<String>,
    #[serde(default)]
    pub secondary: bool,
    pub fallback: Option<String>,
    pub cache_control: Option<String>,

    #[serde(default, with = "humantime_serde")]
    ttl: Option<Duration>,
    jitter: Option<f64>,
    #[serde(default, with = "humantime_serde")]
    negative_ttl: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    stale_if_error: Option<Duration>,
    max_entry_size: Option<ByteSize>,
    bloom: Option<bool>,
    redis: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CachePolicy {
    pub ttl: Duration,
    pub jitter: f64,
    pub negative_ttl: Duration,
    pub stale_if_error: Duration,
    pub max_entry_size: ByteSize,
    pub bloom: bool,
    pub redis: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Related {
    pub name: String,
    pub table: String,
    pub embeds_this: bool,
}

/// Who may read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Public,
    #[default]
    Service,
    User,
    Owner,
    Policy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Post,
    Put,
    Patch,
    Delete,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WritePolicy {
    #[default]
    Invalidate,
    Through,
    Behind,
}

/// A table that says which groups each user is in.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MemberTable {
    pub table: String,
    pub user: String,
    pub group: String,
    #[serde(rename = "where")]
    pub condition: Option<String>,
}

/// A table that the operator says a resource reads, and its columns that hold the resource's key.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    pub table: String,
    pub column: Option<Names>,
}

impl ResourceConfig {
    /// Fills in what the section takes from its surroundings.
    pub(super) fn inherit(&mut self, name: &str, defaults: CachePolicy) {
        self.name = name.to_owned();
        self.tags = ResourceTags::of(name);
        if self.function.is_some() && self.key == default_key() {
            self.key = Names::default();
        }
        self.cache = CachePolicy {
            ttl: self.ttl.unwrap_or(defaults.ttl),
            jitter: self.jitter.unwrap_or(defaults.jitter),
            negative_ttl: self.negative_ttl.unwrap_or(defaults.negative_ttl),
            stale_if_error: self.stale_if_error.unwrap_or(defaults.stale_if_error),
            max_entry_size: self.max_entry_size.unwrap_or(defaults.max_entry_size),
            // A gate would tell a user which ids exist.
            bloom: self.bloom.unwrap_or(defaults.bloom) && self.read != Access::Policy,
            redis: self.redis.unwrap_or(defaults.redis),
        };
    }

    /// One section with `read = "policy"`, to inspect by itself.
    pub fn on_trial(name: &str, settings: &str, policies: &Policies) -> Result<Self, toml::de::Error> {
        let mut resource: Self = toml::from_str(settings)?;
        resource.inherit(name, CachePolicy::default());
        Ok(Self { embed: Vec::new(), policies: Some(Arc::new(policies.clone())), ..resource })
    }

    /// Puts those of `all` that it could embed in the place of `embed = "*"`.
    pub(super) fn embed_all_of(&mut self, all: &[Self]) {
        self.embeds_all = is_star(&self.embed);
        if self.embeds_all {
            let fits = |other: &&Self| {
                other.function.is_none() && other.allows(Method::Get) && other.policies == self.policies
            };
            self.embed = all.iter().filter(fits).map(|other| other.name.clone()).collect();
        }
    }

    /// Notes `other` if either embeds the other.
    pub(super) fn relate_to(&mut self, other: &Self) {
        let embeds_this = other.embed.contains(&self.name);
        if embeds_this || self.embed.contains(&other.name) {
            self.related.push(Related { name: other.name.clone(), table: other.table().into(), embeds_this });
        }
    }

    /// A resource whose lists are the groups of a user, so that those are cached and fresh like any other.
    pub(super) fn of_membership(name: &str, member: &MemberTable, cache: CachePolicy) -> Self {
        let MemberTable { table, user, group, condition } = member.clone();
        let mut resource = Self {
            is_membership: true,
            table: Some(table),
            key: Names::Several(vec![user.clone(), group.clone()]),
            read: Access::Owner,
            owner: Some(user),
            condition,
            columns: vec![group.clone()],
            as_string: vec![group.clone()],
            sort: vec![group],
            max_rows: MOST_GROUPS,
            ..Self::default()
        };
        resource.inherit(name, CachePolicy { bloom: false, ..cache });
        resource
    }

    /// Where it is served, without a slash at either end.
    pub fn path(&self) -> String {
        if self.function.is_some() { format!("rpc/{}", self.name) } else { self.name.clone() }
    }

    pub(super) fn names_a_table(&self) -> bool {
        self.table.is_some()
    }

    /// Whether a path can name it.
    pub fn has_routes(&self) -> bool {
        !self.is_membership && !self.embed_only
    }

    pub fn is_watchable(&self) -> bool {
        self.live && self.allows(Method::Get)
    }

    pub fn has_lists(&self) -> bool {
        !self.filter.is_empty() || !self.sort.is_empty() || self.key.is_empty()
    }

    /// The columns that its lists can be filtered or sorted by.
    pub fn listed_columns(&self) -> BTreeSet<&str> {
        self.filter.iter().chain(&self.sort).chain(&self.owner).map(String::as_str).collect()
    }

    /// The columns whose updates are not told from those of `column`, which is among the listed ones.
    pub fn update_group<'a>(&'a self, column: &'a str) -> UpdateGroup<'a> {
        let is_minor = |column: &str| self.minor_columns.iter().any(|minor| minor == column);
        let mut listed = self.listed_columns();
        listed.retain(|column| !is_minor(column));
        UpdateGroup::of(if is_minor(column) { &self.minor_columns[0] } else { column }, &listed)
    }

    pub fn can_filter_by_key(&self) -> bool {
        self.key.iter().all(|column| self.filter.contains(column))
    }

    /// Whether the two differ in nothing but their ids.
    pub fn has_settings_of(&self, other: &Self) -> bool {
        Self { id: other.id, ..self.clone() } == *other
    }

    /// The same without its id, and without the trace of whether a setting was given or inherited.
    pub(super) fn settings(&self) -> Self {
        Self {
            id: ResourceId::NONE,
            table: Some(self.table().into()),
            ttl: None,
            jitter: None,
            negative_ttl: None,
            stale_if_error: None,
            max_entry_size: None,
            bloom: None,
            redis: None,
            ..self.clone()
        }
    }

    pub fn table(&self) -> &str {
        self.table.as_deref().unwrap_or(&self.name)
    }

    pub fn allows(&self, method: Method) -> bool {
        self.methods.contains(&method)
    }

    pub fn allows_users(&self, method: Method) -> bool {
        self.user_methods.contains(&method)
    }

    /// Whether a user may read any of its rows.
    pub fn is_read_by_users(&self) -> bool {
        self.allows(Method::Get) && self.read != Access::Service
    }

    /// The columns that a user may set with `method`. A new row needs an owner.
    pub fn settable_by_users(&self, method: Method) -> Vec<String> {
        let owner =
            self.owner.iter().filter(|owner| method == Method::Post && !self.user_writable.contains(owner));
        self.user_writable.iter().chain(owner).cloned().collect()
    }

    /// Whether `id`, as it stands in a path, names the user's own row.
    pub fn is_users_own_id(&self, id: &str) -> bool {
        id == "me" && self.owner.as_slice() == &self.key[..]
    }

    pub(super) fn is_filled_by_users(&self) -> bool {
        self.allows_users(Method::Post) || self.allows_users(Method::Patch)
    }

    pub fn is_written(&self) -> bool {
        self.is_written_by_service() || !self.user_methods.is_empty()
    }

    pub fn is_written_by_service(&self) -> bool {
        self.methods.iter().any(|method| *method != Method::Get) || !self.counters.is_empty()
    }

    /// Whether it has a Bloom gate, provided that the feed can name every new key.
    pub fn is_gated(&self) -> bool {
        self.cache.bloom && self.freshness.polls_show_all()
    }
}

impl MemberTable {
    /// What is wrong with a resource through which users could write the `member` table `table`.
    pub fn self_service_fault(table: &str) -> String {
        format!(
            "user_methods: users could join any group, as {table:?} is a member table: take out POST and PATCH, \
             and let your backend add members with auth.token"
        )
    }
}

impl CachePolicy {
    /// The policy for an entry that holds rows of two resources.
    pub fn stricter(self, other: Self) -> Self {
        Self {
            ttl: self.ttl.min(other.ttl),
            negative_ttl: self.negative_ttl.min(other.negative_ttl),
            stale_if_error: self.stale_if_error.min(other.stale_if_error),
            max_entry_size: self.max_entry_size.min(other.max_entry_size),
            redis: self.redis && other.redis,
            ..self
        }
    }

    /// Whether a body of `size` bytes is small enough to be cached.
    pub fn fits(&self, size: usize) -> bool {
        size as u64 <= self.max_entry_size.as_u64()
    }
}

impl Method {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Post => "POST",
            Self::Put => "PUT",
            Self::Patch => "PATCH",
            Self::Delete => "DELETE",
        }
    }
}

fn default_key() -> Names {
    Names::One("id".into())
}

fn key_or_false<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Names, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written {
        Flag(bool),
        Names(Names),
    }
    match Written::deserialize(deserializer) {
        Ok(Written::Flag(false)) => Ok(Names::default()),
        Ok(Written::Names(names)) if !names.is_empty() => Ok(names),
        _ => Err(D::Error::custom("expected a key")),
    }
}

/// Whether `names` is a setting that was written as `"*"`.
pub fn is_star(names: &[String]) -> bool {
    names == ["*"]
}

fn list_or_star<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match Names::deserialize(deserializer) {
        Ok(Names::Several(names)) => Ok(names),
        Ok(Names::One(star)) if star == "*" => Ok(vec![star]),
        _ => Err(D::Error::custom("expected a list or a star")),
    }
}

fn default_max_rows() -> u32 {
    250
}

fn default_methods() -> Vec<Method> {
    vec![Method::Get]
}
