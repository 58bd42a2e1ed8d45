//! Turns a request into its query, and remembers that for the next request that is spelled alike.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::HeaderValue;
use bytesize::ByteSize;
use moka::Equivalent;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::feed::FeedState;
use crate::model::ResourceId;
use crate::query::{self, Document, Form, Parameter, Query, QueryRequest, Rejection, RolePlan, Table};
use crate::registry::{Registry, Resource};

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
    /// Only a resource with `read = "policy"` has any.
    pub by_role: BTreeMap<String, RolePlan>,
}

impl Parsed {
    /// Whether its tables are those of the latest inspections.
    pub fn is_current(&self, state: &FeedState) -> bool {
        let is_current = |table: &Arc<Table>| {
            state.shape(table.resource.id).is_some_and(|shape| Arc::ptr_eq(&shape.table, table))
        };
        self.query.document.tables.iter().all(is_current)
    }
}

/// A reload starts with an empty one.
pub struct ParsedQueries {
    known: moka::sync::Cache<RequestText<Box<str>>, Arc<Parsed>>,
    /// The links to next pages start with it.
    base_path: String,
}

#[derive(PartialEq, Eq, Hash)]
struct RequestText<T> {
    /// The parameters, without those that name ids.
    text: T,
    posted: Option<T>,
    kind: RequestKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RequestKind {
    resource: ResourceId,
    form: Form,
    is_counted: bool,
    is_compatible: bool,
}

/// Looks a spelling up without copying it.
#[derive(Hash)]
struct SoughtText<'a>(RequestText<&'a str>);

impl Equivalent<RequestText<Box<str>>> for SoughtText<'_> {
    fn equivalent(&self, kept: &RequestText<Box<str>>) -> bool {
        self.0.kind == kept.kind && self.0.text == &*kept.text && self.0.posted == kept.posted.as_deref()
    }
}

impl ParsedQueries {
    /// It takes an eighth as much memory as the local tier.
    pub fn new(local_size: ByteSize, base_path: &str) -> Self {
        let weigh = |spelling: &RequestText<Box<str>>, parsed: &Arc<Parsed>| {
            ((1 + parsed.by_role.len()) * parsed.query.weight()
                + 2 * spelling.text.len()
                + spelling.posted.as_deref().map_or(0, str::len)) as u32
        };
        let known = moka::sync::Cache::builder().max_capacity(local_size.as_u64() / 8).weigher(weigh).build();
        Self { known, base_path: base_path.into() }
    }

    /// `table` is that of `resource`.
    pub fn parse(
        &self,
        registry: &Registry,
        resource: &Resource,
        table: &Arc<Table>,
        request: QueryRequest,
    ) -> Result<Arc<Parsed>, Rejection> {
        let (state, text, posted) = (resource.feed.state(), request.parameters, request.posted);
        let QueryRequest { form, is_counted, is_compatible, .. } = request;
        let kind = RequestKind { resource: resource.config.id, form, is_counted, is_compatible };
        if let Some(known) = self.known.get(&SoughtText(RequestText { text, posted, kind }))
            && known.is_current(&state)
        {
            return Ok(known);
        }
        let find_table = |name: &str| Some(state.shape(registry.get(name)?.config.id)?.table.clone());
        let query = query::bind(request, table, &find_table)?;
        let path = format!("{}/{}", self.base_path, resource.config.path());
        let parsed = Arc::new(Parsed {
            cache_control: cache_control(resource, &query.document),
            // A link cannot hold the body of a POST.
            next: next_page(&path, text, &query.document).filter(|_| posted.is_none()),
            by_role: table.roles.keys().map(|role| (role.clone(), RolePlan::of(&query, role))).collect(),
            query: Arc::new(query),
        });
        self.known
            .insert(RequestText { text: text.into(), posted: posted.map(Into::into), kind }, parsed.clone());
        Ok(parsed)
    }
}

/// The strictest of all that the document holds. Where their settings differ, a cache must ask each time.
fn cache_control(resource: &Resource, document: &Document) -> HeaderValue {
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

fn next_page(path: &str, parameters: &str, document: &Document) -> Option<HeaderValue> {
    let root = document.root();
    if document.form != Form::List || root.limit == 0 {
        return None;
    }
    let is_offset = |parameter: &Parameter| parameter.decoded().is_some_and(|(name, _)| name == "offset");
    let link = format!("{path}?{}", without(parameters, is_offset));
    let link = utf8_percent_encode(&link, NOT_IN_A_LINK);
    format!("<{link}offset={}>; rel=\"next\"", root.offset + root.limit).try_into().ok()
}

/// The other `parameters`, each followed by an ampersand.
pub fn without(parameters: &str, is_left_out: impl Fn(&Parameter) -> bool) -> String {
    let others = query::parameters(parameters).filter(|parameter| !is_left_out(parameter));
    others.flat_map(|parameter| [parameter.name, "=", parameter.value, "&"]).collect()
}
