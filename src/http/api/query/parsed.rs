//! Turns a request into its query, and remembers that for the next request that is spelled alike.

use std::borrow::Cow;
use std::sync::Arc;

use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, HeaderValue, Uri};
use bytesize::ByteSize;
use moka::Equivalent;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::cache::Failure;
use crate::config::ResourceConfig;
use crate::feed::FeedState;
use crate::http::ApiState;
use crate::http::api::asked::{ListOptions, Target};
use crate::http::api::batch;
use crate::http::auth::Auth;
use crate::http::problem::Problem;
use crate::model::{Consistency, ResourceId};
use crate::query::{self, Document, Flaw, Form, Parameter, Query, Request, Table};
use crate::registry::Resource;

/// What may stand in a request's target, but not in a `Link`.
const NOT_IN_A_LINK: &AsciiSet = &CONTROLS.add(b'<').add(b'>').add(b'"').add(b'\\').add(b'{').add(b'}');

/// All that follows from how a request is spelled, apart from its ids.
pub struct Parsed {
    /// For a reader who may see every row.
    pub query: Arc<Query>,
    /// For replies that are not marked.
    pub cache_control: HeaderValue,
    /// The `Link` to the next page of a list.
    pub next: Option<HeaderValue>,
}

pub struct Unparsed {
    problem: Box<Problem>,
    resources: Vec<Arc<ResourceConfig>>,
}

impl Unparsed {
    /// Even a 400 tells something of an embedded resource, so whoever may not read that is refused first.
    pub async fn problem_for(self, auth: &Auth, headers: &HeaderMap) -> Problem {
        for resource in &self.resources {
            if let Err(refusal) = auth.viewer(resource, headers).await {
                return refusal;
            }
        }
        *self.problem
    }
}

/// A reload starts with an empty one.
pub struct ParsedQueries(moka::sync::Cache<Spelling<Box<str>>, Arc<Parsed>>);

#[derive(PartialEq, Eq, Hash)]
struct Spelling<T> {
    /// The path and the parameters of a list. Of a row or a batch, only the parameters other than its ids.
    text: T,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kind {
    resource: ResourceId,
    form: Form,
    is_counted: bool,
}

/// Looks a spelling up without copying it.
#[derive(Hash)]
struct Sought<'a>(Spelling<&'a str>);

impl Equivalent<Spelling<Box<str>>> for Sought<'_> {
    fn equivalent(&self, kept: &Spelling<Box<str>>) -> bool {
        self.0.kind == kept.kind && self.0.text == &*kept.text
    }
}

impl ParsedQueries {
    /// It takes an eighth as much memory as the local tier.
    pub fn new(local_size: ByteSize) -> Self {
        let weigh = |spelling: &Spelling<Box<str>>, parsed: &Arc<Parsed>| {
            (parsed.query.weight() + 2 * spelling.text.len()) as u32
        };
        Self(moka::sync::Cache::builder().max_capacity(local_size.as_u64() / 8).weigher(weigh).build())
    }

    /// The query that it gives has the request's ids.
    pub fn parse(
        &self,
        api: &ApiState,
        resource: &Resource,
        target: Target,
        uri: &Uri,
    ) -> Result<(Arc<Parsed>, Arc<Query>), Unparsed> {
        let state = resource.feed.state();
        let Some(shape) = state.shape(resource.config.id) else {
            resource.cache.refuse(Consistency::Strict);
            return Err(Failure::Schema.into());
        };
        let parameters = uri.query().unwrap_or_default();
        let kind = |form, is_counted| Kind { resource: resource.config.id, form, is_counted };
        let (kind, text, ids) = match target {
            Target::Row(id) => {
                (kind(Form::Row, false), parameters.into(), Some(vec![shape.key.parse_escaped(id)?]))
            }
            Target::Batch => {
                let ids = batch::parse(&shape.key, parameters)?;
                (
                    kind(Form::Batch, false),
                    Cow::Owned(without(parameters, |parameter| parameter.name == "ids")),
                    Some(ids),
                )
            }
            Target::List(ListOptions { wants_object, is_counted }) => {
                let form = if wants_object { Form::OnlyMatch } else { Form::List };
                (kind(form, is_counted), uri.path_and_query().map_or("", PathAndQuery::as_str).into(), None)
            }
        };

        let is_current = |table: &Arc<Table>| {
            state.shape(table.resource.id).is_some_and(|shape| Arc::ptr_eq(&shape.table, table))
        };
        let parsed = match self.0.get(&Sought(Spelling { text: &text, kind })) {
            Some(known) if known.query.document.tables.iter().all(is_current) => known,
            _ => {
                let request = Request { parameters, form: kind.form, is_counted: kind.is_counted };
                let query = bind(api, &state, &shape.table, request)?;
                let parsed = Arc::new(Parsed {
                    cache_control: cache_control(resource, &query.document),
                    next: next_page(uri, &query.document),
                    query: Arc::new(query),
                });
                self.0.insert(Spelling { text: text.into(), kind }, parsed.clone());
                parsed
            }
        };
        let query = ids.map_or_else(|| parsed.query.clone(), |ids| Arc::new(parsed.query.with_ids(ids)));
        Ok((parsed, query))
    }
}

impl<P: Into<Problem>> From<P> for Unparsed {
    fn from(problem: P) -> Self {
        Self { problem: Box::new(problem.into()), resources: Vec::new() }
    }
}

fn bind(api: &ApiState, state: &FeedState, table: &Arc<Table>, request: Request) -> Result<Query, Unparsed> {
    let find_table = |name: &str| Some(state.shape(api.registry.get(name)?.config.id)?.table.clone());
    query::bind(request, table, &find_table).map_err(|rejection| {
        let problem = match rejection.flaw {
            Flaw::Invalid(detail) => Problem::bad_request("invalid_query", detail),
            Flaw::Unserved => Failure::Schema.into(),
        };
        Unparsed { problem: problem.into(), resources: rejection.resources }
    })
}

/// The strictest of all that the document holds. Where their settings differ, a cache must ask each time.
fn cache_control(resource: &Resource, document: &Document) -> HeaderValue {
    if document.consistency == Consistency::Strict && resource.config.cache_control.is_none() {
        return const { HeaderValue::from_static("no-store") };
    }
    let configured = || document.configs().map(|config| config.cache_control.as_deref());
    if document.is_public() && configured().all(|other| other == resource.config.cache_control.as_deref()) {
        return resource.cache_control.clone();
    }
    let asks_for = |word| configured().flatten().any(|value| value.to_ascii_lowercase().contains(word));
    HeaderValue::from_static(match (document.is_public() && !asks_for("private"), asks_for("no-store")) {
        (true, false) => "no-cache",
        (true, true) => "no-store",
        (false, false) => "private, no-cache",
        (false, true) => "private, no-store",
    })
}

fn next_page(uri: &Uri, document: &Document) -> Option<HeaderValue> {
    let root = document.root();
    if document.form != Form::List || root.limit == 0 {
        return None;
    }
    let is_offset = |parameter: &Parameter| parameter.decoded().is_some_and(|(name, _)| name == "offset");
    let link = format!("{}?{}", uri.path(), without(uri.query().unwrap_or_default(), is_offset));
    let link = utf8_percent_encode(&link, NOT_IN_A_LINK);
    format!("<{link}offset={}>; rel=\"next\"", root.offset + root.limit).try_into().ok()
}

/// The other `parameters`, each followed by an ampersand.
fn without(parameters: &str, is_left_out: impl Fn(&Parameter) -> bool) -> String {
    let others = query::parameters(parameters).filter(|parameter| !is_left_out(parameter));
    others.flat_map(|parameter| [parameter.name, "=", parameter.value, "&"]).collect()
}
