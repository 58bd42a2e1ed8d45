//! What a user has a right to: the groups that a `member` table gives them, or the rows that a pass opens.
//!
//! Groups are a list of that table's own resource, scoped to the user, and a pass is a query of the resource that it is
//! for. So both are cached and dropped like any other query, and removing a member ends their access as soon as the feed
//! knows. They get no slack, and are never used marked.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::admission::Client;
use crate::cache::{Entry, Failure, Lookup, Outcome, ResourceCache, Subject, Terms};
use crate::config::ResourceConfig;
use crate::feed::{Feed, FeedState};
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
        let request = QueryRequest::new("", Form::List);
        let query = Arc::new(query::bind(request, table, &|_| None).map_err(|_| Failure::Schema)?);
        self.query.store(Some(query.clone()));
        Ok(Subject::Query(query.within(vec![user])))
    }
}

/// One user's groups or pass.
pub struct Right {
    pub cache: Arc<ResourceCache>,
    pub subject: Subject,
    pub consistency: Consistency,
    /// Whom its load counts against.
    pub client: Option<Client>,
}

impl Right {
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cache, &other.cache)
            && (self.subject.key(), self.consistency) == (other.subject.key(), other.consistency)
    }

    /// Its scope, if memory has that for a bounded read.
    pub fn in_memory(&self, state: &FeedState) -> Option<Scope> {
        // Nobody pays, so no load starts.
        match self.cache.get(state, &self.subject, self.cache.bounded(state), || Err(())) {
            Ok(Lookup::Ready(Outcome::Local(entry))) => scope_in(&entry).ok(),
            _ => None,
        }
    }

    pub async fn scope(&self) -> Result<Scope, Failure> {
        let terms = Terms { client: self.client, ..self.cache.terms(&self.subject, self.consistency).await };
        match self.cache.read(&self.subject, terms).await {
            // Without a pass, the user's own load decides.
            Outcome::Unavailable(Failure::Redefined) | Outcome::Unverified(_)
                if self.subject.is_users_own() =>
            {
                Ok(Scope::of([]))
            }
            Outcome::Unavailable(failure) => Err(failure),
            Outcome::Unverified(_) => Err(Failure::Postgres),
            outcome => outcome.entry().map_or(Err(Failure::Postgres), |entry| scope_in(entry)),
        }
    }
}

/// The groups in an entry of a membership's list. That of a pass gives all rows or none.
pub fn scope_in(entry: &Entry) -> Result<Scope, Failure> {
    if entry.page().is_some_and(|page| page.has_more) {
        return Err(Failure::TooManyGroups);
    }
    Ok(entry.scope(|body| {
        if body == b"true" {
            return Scope::All;
        }
        // Each row is an object with one text.
        let rows: Vec<HashMap<String, String>> = serde_json::from_slice(body).unwrap_or_default();
        Scope::of(rows.into_iter().flat_map(HashMap::into_values))
    }))
}
