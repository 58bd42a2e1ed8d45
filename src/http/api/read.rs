//! Authorises a read, and passes it to the handler of a row, a batch or a query.

use axum::http::header::{CACHE_CONTROL, VARY};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue};

use super::asked::Target;
use super::call::ReadCall;
use super::me::{names_reader, own_read};
use super::reply::{PRIVATE_VARY, Reply, later, or_problem};
use super::request::consistency;
use super::{batch, query, row};
use crate::cache::Subject;
use crate::http::Response;
use crate::http::auth::Viewer;
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::model::{Consistency, Scope};
use crate::query::{Form, is_plain};

impl ReadCall<'_> {
    /// Authorisation comes first, as even a 400 or a 503 tells something of the resource.
    pub fn handle(self, read: Read, head: Parts) -> Reply {
        let config = &self.resource.config;
        if names_reader(config, &read) {
            let kept = self.keep();
            return later(async move { kept.call().read_own_row(head).await });
        }
        let asked = || consistency(config.consistency, &head.headers).ok();
        if let Some(scope) = self.state.known_scope(config, &head.headers, asked) {
            return self.start(scope, &read, head);
        }
        let kept = self.keep();
        later(async move {
            let call = kept.call();
            let viewer = call.state.auth.viewer(&call.resource.config, &head.headers).await?;
            let scope = call.scope(&viewer, &head.headers).await?;
            let Ok(response) = call.start(scope, &read, head).await;
            Ok(response)
        })
    }

    async fn scope(self, viewer: &Viewer, headers: &HeaderMap) -> Result<Scope, Problem> {
        let config = &self.resource.config;
        self.state.scope(config, viewer, consistency(config.consistency, headers)?).await
    }

    fn start(self, scope: Scope, read: &Read, head: Parts) -> Reply {
        or_problem(Target::of(self.resource, read, &head).and_then(|target| {
            match (target, head.uri.query()) {
                (Target::Row(id), query) if query.is_none_or(is_plain) => {
                    row::read(self.resource, scope, id, head.headers)
                }
                (Target::Batch, Some(query)) if is_plain(query) => {
                    batch::read(self.resource, scope, query, head.headers)
                }
                _ => query::read(self, scope, target, head),
            }
        }))
    }

    async fn read_own_row(self, head: Parts) -> Result<Response, Problem> {
        let viewer = self.state.auth.viewer(&self.resource.config, &head.headers).await?;
        let read = self.own_row(&head.headers).await?;
        let scope = self.scope(&viewer, &head.headers).await?;
        let Ok(mut response) = self.start(scope, &read, head).await;
        // Even where the row is public, this path gives another row to each user.
        let cache_control = response.headers().get(CACHE_CONTROL).and_then(|value| value.to_str().ok());
        if cache_control.is_none_or(|value| !value.contains("no-store")) {
            response
                .headers_mut()
                .insert(CACHE_CONTROL, const { HeaderValue::from_static("private, no-cache") });
            response.headers_mut().insert(VARY, PRIVATE_VARY);
        }
        Ok(response)
    }

    async fn own_row(self, headers: &HeaderMap) -> Result<Read, Problem> {
        let owner = Viewer::Owner(self.state.auth.user(headers).await?);
        own_read(self.resource, &self.scope(&owner, headers).await?)
    }
}

/// What a read would ask the cache for, once it is authorised. It is for an operator's questions about that read.
pub async fn subject_of(call: ReadCall<'_>, mut read: Read, head: Parts) -> Result<Subject, Problem> {
    let (state, config) = (call.state, &call.resource.config);
    state.auth.viewer(config, &head.headers).await?;
    if names_reader(config, &read) {
        read = call.own_row(&head.headers).await?;
    }
    let query = match query::parse(call, Target::of(call.resource, &read, &head)?, &head.uri) {
        Ok((_, query)) => query,
        Err(unparsed) => return Err(unparsed.problem_for(&state.auth, &head.headers).await),
    };
    let query = query.within(state.scopes(&query.document, &head.headers, Consistency::Bounded).await?);
    let is_plain = head.uri.query().is_none_or(is_plain);
    match (query.document.form, &query.ids[..]) {
        _ if query.hears_of_hidden_rows() => Err(Problem::forbidden(
            "with a user's JWT, only a list that embeds no `owner` resource can be explained: use a service token",
        )),
        (Form::Row, [key]) if is_plain => Ok(Subject::Row(key.clone())),
        (Form::Batch, _) if is_plain => Err(Problem::bad_request(
            "invalid_query",
            "a batch has an entry for each row: name one of its ids",
        )),
        _ => Ok(Subject::Query(query)),
    }
}
