//! The groups that a `member` table gives a user.
//!
//! They are a list of that table's own resource, scoped to the user. So they are cached and dropped like any
//! other list, and removing a member ends their access as soon as the feed knows. They get no slack, and are
//! never used marked.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::cache::{Entry, Failure, Lookup, Outcome, ResourceCache, Subject};
use crate::config::ResourceConfig;
use crate::feed::Feed;
use crate::model::{Consistency, Scope};
use crate::query::{self, Form, Query, QueryRequest};

pub struct Membership {
    resource: Arc<ResourceConfig>,
    feed: Arc<Feed>,
    pub cache: Arc<ResourceCache>,
    /// The list of all users' groups.
    query: ArcSwapOption<Query>,
}

impl Membership {
    pub fn new(resource: &Arc<ResourceConfig>, feed: &Arc<Feed>, cache: &Arc<ResourceCache>) -> Self {
        Self {
            resource: resource.clone(),
            feed: feed.clone(),
            cache: cache.clone(),
            query: ArcSwapOption::empty(),
        }
    }

    /// The list of the groups of `user`.
    pub fn subject(&self, user: Scope) -> Result<Subject, Failure> {
        let state = self.feed.state();
        let table = &state.shape(self.resource.id).ok_or(Failure::Schema)?.table;
        if let Some(query) = &*self.query.load()
            && Arc::ptr_eq(&query.document.tables[0], table)
        {
            return Ok(Subject::Query(query.within(vec![user])));
        }
        let request = QueryRequest { parameters: "", posted: None, form: Form::List, is_counted: false };
        let query = Arc::new(query::bind(request, table, &|_| None).map_err(|_| Failure::Schema)?);
        self.query.store(Some(query.clone()));
        Ok(Subject::Query(query.within(vec![user])))
    }

    /// The groups, if memory has them for a bounded read.
    pub fn groups_in_memory(&self, user: Scope) -> Option<Scope> {
        let (subject, state) = (self.subject(user).ok()?, self.feed.state());
        // Nobody pays, so no load starts.
        match self.cache.get(&state, &subject, self.cache.bounded(&state), || Err(())) {
            Ok(Lookup::Ready(Outcome::Local(entry))) => groups_in(&entry).ok(),
            _ => None,
        }
    }

    pub async fn groups(&self, user: Scope, consistency: Consistency) -> Result<Scope, Failure> {
        let subject = self.subject(user)?;
        match self.cache.read(&subject, self.cache.terms(&subject, consistency).await).await {
            Outcome::Unavailable(failure) => Err(failure),
            Outcome::Unverified(_) => Err(Failure::Postgres),
            outcome => outcome.entry().map_or(Err(Failure::Postgres), |entry| groups_in(entry)),
        }
    }
}

/// The groups in an entry of a membership's list.
pub fn groups_in(entry: &Entry) -> Result<Scope, Failure> {
    if entry.page().is_some_and(|page| page.has_more) {
        return Err(Failure::TooManyGroups);
    }
    Ok(entry.scope(|body| {
        // Each row is an object with one text.
        let rows: Vec<HashMap<String, String>> = serde_json::from_slice(body).unwrap_or_default();
        Scope::of(rows.into_iter().flat_map(HashMap::into_values))
    }))
}
