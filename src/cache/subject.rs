//! What a read asks for. From here on, rows and queries take the same path.

use std::sync::Arc;

use super::Entry;
use crate::config::{CachePolicy, ResourceConfig};
use crate::feed::FeedState;
use crate::model::{Freshness, Key, Need, ResourceId, Tag};
use crate::postgres::Tagging;
use crate::query::Query;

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

    /// Whether its entry may have the slack of [`super::churn`]. A row by its key never has, and nor has a
    /// membership, which decides who may read those.
    pub fn may_churn(&self) -> bool {
        let Self::Query(query) = self else { return false };
        let document = &query.document;
        (document.is_list() || document.nodes.len() > 1)
            && !document.configs().any(|config| config.is_membership)
    }

    /// The tags of its `entry`, or of the absence that the gate knows of.
    pub fn tags(&self, own: &ResourceConfig, entry: Option<&Entry>) -> Box<[Tag]> {
        match entry.map(Entry::tags).filter(|tags| !tags.is_empty()) {
            Some(tags) => tags.into(),
            None => self.gated_key().map(|key| own.tags.key(key)).into_iter().collect(),
        }
    }

    /// What is enough for any entry of it, whichever tags that turns out to have.
    pub(super) fn need_before_load(&self, state: &FeedState, own: &ResourceConfig) -> Option<Need> {
        match (self, state.plan(own.id)?.tagging) {
            (Self::Row(key), Tagging::ByKey) => state.need(&[own.id], &[own.tags.key(key)]),
            (Self::Row(_), Tagging::ByResult) => state.need(&[own.id], &[own.tags.any_row()]),
            (Self::Query(query), _) => state.need(&query.document.resources, &query.document.widest_tags),
        }
    }

    /// What every entry of it must meet at least, whichever tags that turns out to have.
    pub(super) fn least_need(&self, state: &FeedState, own: &ResourceConfig) -> Option<Need> {
        match (self, state.plan(own.id)?.tagging) {
            (Self::Row(key), Tagging::ByKey) => state.need(&[own.id], &[own.tags.key(key)]),
            _ => state.need(self.resources(own), &[]),
        }
    }

    pub(super) fn is_ruled_out(&self, state: &FeedState, own: &ResourceConfig) -> bool {
        self.gated_key().is_some_and(|key| state.rules_out(own, key))
    }

    /// The key to ask the gate for. A user would learn from its answer which rows others have.
    fn gated_key(&self) -> Option<&Key> {
        match self {
            Self::Row(key) => Some(key),
            Self::Query(query) => query.unscoped_row(),
        }
    }
}
