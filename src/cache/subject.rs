//! What a read asks for. From here on, rows and queries take the same path.

use std::sync::Arc;

use super::Entry;
use crate::config::{CachePolicy, ResourceConfig};
use crate::feed::FeedState;
use crate::model::{Freshness, Key, ResourceId, Tag};
use crate::query::{Form, Query};

/// In each method, `own` is the resource that the path names.
#[derive(Debug, Clone)]
pub enum Subject {
    Row(Key),
    Query(Arc<Query>),
}

impl Subject {
    /// Names its entry in both tiers.
    pub fn key(&self) -> &Key {
        match self {
            Self::Row(key) => key,
            Self::Query(query) => &query.key,
        }
    }

    /// The resources that its entry is made from.
    pub fn resources<'a>(&'a self, own: &'a ResourceConfig) -> &'a [ResourceId] {
        match self {
            Self::Row(_) => std::slice::from_ref(&own.id),
            Self::Query(query) => &query.document.resources,
        }
    }

    pub fn policy<'a>(&'a self, own: &'a ResourceConfig) -> &'a CachePolicy {
        match self {
            Self::Row(_) => &own.cache,
            Self::Query(query) => &query.document.cache,
        }
    }

    pub fn freshness(&self, own: &ResourceConfig) -> Freshness {
        match self {
            Self::Row(_) => own.freshness,
            Self::Query(query) => query.document.freshness,
        }
    }

    /// Whether some changes to it are reported by nobody.
    pub fn is_unwatched(&self, state: &FeedState, own: &ResourceConfig) -> bool {
        let is_unwatched = |id: &ResourceId| match (self, state.shape(*id)) {
            (Self::Query(query), Some(shape)) => !shape.dependencies.of(query).unwatched.is_empty(),
            _ => state.plan(*id).is_some_and(|plan| plan.is_unwatched()),
        };
        matches!(self, Self::Query(query) if query.document.may_name_the_clock)
            || self.resources(own).iter().any(is_unwatched)
    }

    /// Whether its entry may have the slack of [`super::judge`]. A row by its key never has, and nor has an entry
    /// that holds a user's rights.
    pub fn may_churn(&self) -> bool {
        let Self::Query(query) = self else { return false };
        let document = &query.document;
        (document.is_list() || document.nodes.len() > 1) && !self.is_users_own() && !self.is_right()
    }

    /// Whether it is loaded as a user.
    pub fn is_users_own(&self) -> bool {
        matches!(self, Self::Query(query) if query.identity.is_some())
    }

    /// Whether it is a user's groups or their pass, which decides what else they may read.
    pub fn is_right(&self) -> bool {
        let Self::Query(query) = self else { return false };
        query.document.form == Form::Pass || query.document.tables[0].resource.is_membership
    }

    /// The tags of its `entry`, or of the absence that the gate knows of.
    pub fn tags(&self, own: &ResourceConfig, entry: Option<&Entry>) -> Box<[Tag]> {
        match entry.map(Entry::tags).filter(|tags| !tags.is_empty()) {
            Some(tags) => tags.into(),
            None => self.gated_key().map(|key| own.tags.key(key)).into_iter().collect(),
        }
    }

    /// The key to ask the gate for. A user would learn from its answer which rows others have.
    pub(super) fn gated_key(&self) -> Option<&Key> {
        match self {
            Self::Row(key) => Some(key),
            Self::Query(query) => query.unscoped_row(),
        }
    }
}
