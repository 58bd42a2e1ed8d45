//! What the replies to rows, batches and queries share: who may see what, headers, and bodies.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};

use super::request::has_version;
use super::resolve::{ReadPlan, Subjects};
use crate::admission::{BUDGET, Client, Ticket, keeping};
use crate::cache::{Entry, Failure, Miss, Outcome};
use crate::config::Access;
use crate::http::Response;
use crate::http::problem::{PROBLEM_JSON, Problem};
use crate::model::{Consistency, ETag, Scope};
use crate::registry::Resource;

pub const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
pub const STALE: HeaderName = HeaderName::from_static("levee-stale");
pub const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// The request headers that a reply may depend on. They stand on one line, as some proxies read no other.
const PUBLIC_VARY: HeaderValue = HeaderValue::from_static(
    "Accept,Accept-Encoding,Accept-Profile,Levee-Compatible,Levee-Consistency,Origin,Prefer",
);
/// A browser's Back button shows what it has cached without asking, even to the next user who signs in.
const PRIVATE_VARY: HeaderValue = HeaderValue::from_static(
    "Accept,Accept-Encoding,Accept-Profile,Authorization,Levee-Compatible,Levee-Consistency,Origin,Prefer",
);

/// A larger array is sent from its entries, without a copy.
const COPY_UP_TO: usize = 128 << 10;
/// A smaller reply fits in the socket's buffer, so its client cannot keep it waiting.
pub const HELD_FROM: usize = 64 << 10;

/// A reply that is ready, as a hit's is, costs no allocation for its future.
pub type Reply =
    Either<Ready<Result<Response, Infallible>>, BoxFuture<'static, Result<Response, Infallible>>>;

pub fn now(response: Response) -> Reply {
    Either::Left(ready(Ok(response)))
}

pub fn later(response: impl Future<Output = Result<Response, Problem>> + Send + 'static) -> Reply {
    Either::Right(response.map(|response| Ok(response.into_response())).boxed())
}

pub fn or_problem(reply: Result<Reply, Problem>) -> Reply {
    reply.unwrap_or_else(|problem| now(problem.into_response()))
}

/// What a reader may learn of an outcome.
pub enum Visible {
    Row(Arc<Entry>),
    NoRow,
    Fallback,
}

impl Visible {
    /// To a user, another's row is exactly as absent as one that does not exist. So while loads
    /// fail, both are a 503: a 404 would show that the row was cached, or that the gate lacks it.
    pub fn of(resource: &Resource, outcome: Outcome, scope: &Scope) -> Result<Self, Failure> {
        let (is_user, is_marked) = (*scope != Scope::All, matches!(outcome, Outcome::Unverified(_)));
        match outcome {
            Outcome::Unavailable(failure) => Err(if is_user { Failure::Postgres } else { failure }),
            Outcome::Fallback => Ok(Self::Fallback),
            outcome => match outcome
                .into_entry()
                .filter(|entry| entry.body().is_some() && scope.holds(entry.owner()))
            {
                Some(entry) => Ok(Self::Row(entry)),
                None if is_user && (is_marked || resource.cache.is_blocked()) => Err(Failure::Postgres),
                None => Ok(Self::NoRow),
            },
        }
    }

    pub fn json<'a>(&'a self, resource: &'a Resource) -> &'a [u8] {
        match self {
            Self::Row(entry) => entry.body().unwrap_or_default(),
            Self::NoRow => b"null",
            Self::Fallback => &resource.fallback,
        }
    }
}

/// The headers of the reply to a read: where it came from, whether the promise covers it, and who may keep it.
pub struct Envelope<'a> {
    cache_status: Option<HeaderValue>,
    stale: Option<HeaderValue>,
    cache_control: &'a HeaderValue,
    vary: HeaderValue,
    /// Memory did not have it already.
    pub was_loaded: bool,
}

impl<'a> Envelope<'a> {
    pub fn new(resource: &'a Resource, plan: &'a ReadPlan, outcome: &Outcome) -> Self {
        static PRIVATE: HeaderValue = HeaderValue::from_static("private, no-cache");
        static NO_STORE: HeaderValue = HeaderValue::from_static("no-store");
        let (cache_status, stale) = provenance(outcome);
        let (usual, is_public) = match &plan.subjects {
            Subjects::Query(_, parsed) => (&parsed.cache_control, parsed.query.document.is_public()),
            _ => (&resource.cache_control, resource.config.read == Access::Public),
        };
        // A cache would answer the next strict read from its copy, unless the operator has allowed that.
        let is_opted_out =
            resource.config.consistency == Consistency::Strict && resource.config.cache_control.is_some();
        let cache_control = if stale.is_some() || plan.consistency == Consistency::Strict && !is_opted_out {
            &NO_STORE
        } else if plan.is_personal && usual.to_str().is_ok_and(|usual| !usual.contains("no-store")) {
            &PRIVATE
        } else {
            usual
        };
        let was_loaded = !matches!(outcome, Outcome::Local(_));
        let vary = match &resource.config.policies {
            Some(policies) if !policies.headers.is_empty() => {
                let all = [PRIVATE_VARY.as_bytes(), policies.headers.join(",").as_bytes()].join(&b',');
                HeaderValue::from_bytes(&all).unwrap_or(HeaderValue::from_static("*"))
            }
            _ if is_public && !plan.is_personal => PUBLIC_VARY,
            _ => PRIVATE_VARY,
        };
        Self { cache_status, stale, cache_control, vary, was_loaded }
    }

    /// The tier would tell a user whether another's row exists or has changed.
    pub fn hide_tier(&mut self) {
        self.cache_status = None;
    }

    /// Whether the reply can be a 304. A marked one cannot: a cache would go on serving its own copy, unmarked.
    pub fn can_confirm(&self, etag: ETag, request: &HeaderMap) -> bool {
        self.stale.is_none() && has_version(etag, request)
    }

    /// Turns the request's headers into the reply's, which saves allocating a map.
    pub fn headers(self, status: StatusCode, mut headers: HeaderMap) -> HeaderMap {
        headers.clear();
        if status != StatusCode::NOT_MODIFIED {
            headers.insert(CONTENT_TYPE, if status.is_success() { JSON } else { PROBLEM_JSON });
        }
        headers.insert(CACHE_CONTROL, self.cache_control.clone());
        headers.insert(VARY, self.vary);
        if let Some(stale) = self.stale {
            headers.insert(STALE, stale);
        }
        if let Some(cache_status) = self.cache_status {
            headers.insert(CACHE_STATUS, cache_status);
        }
        headers
    }

    pub fn around(self, status: StatusCode, body: Body, request: HeaderMap) -> Response {
        response(status, self.headers(status, request), body)
    }
}

/// `Cache-Status` and `Levee-Stale`.
fn provenance(outcome: &Outcome) -> (Option<HeaderValue>, Option<HeaderValue>) {
    macro_rules! header {
        ($text:expr) => {
            Some(const { HeaderValue::from_static($text) })
        };
    }
    macro_rules! with_reason {
        ($text:literal, $miss:expr) => {
            match $miss {
                Miss::Cold => header!(concat!($text, "; detail=cold")),
                Miss::Changed => header!(concat!($text, "; detail=changed")),
                Miss::Evicted => header!(concat!($text, "; detail=evicted")),
                Miss::Unchecked => header!(concat!($text, "; detail=unchecked")),
            }
        };
    }
    match outcome {
        Outcome::Local(_) => (header!("levee; hit; detail=local"), None),
        Outcome::Redis(_) => (header!("levee; hit; detail=redis"), None),
        Outcome::Bloom => (header!("levee; hit; detail=bloom"), None),
        Outcome::Postgres(_, miss) => (with_reason!("levee; fwd=miss", miss), None),
        Outcome::Collapsed(_, miss) => (with_reason!("levee; fwd=miss; collapsed", miss), None),
        Outcome::Unverified(_) => (header!("levee; hit; detail=unverified"), header!("unverified")),
        Outcome::Fallback => (header!("levee; detail=fallback"), header!("fallback")),
        Outcome::Unavailable(_) => (None, None),
    }
}

/// Counts a reply against its client, by the `bytes` that were loaded for it, if it is large enough to linger.
pub fn held_by_client(client: Option<Client>, bytes: usize) -> Result<Option<Ticket>, Problem> {
    (bytes >= HELD_FROM)
        .then(|| BUDGET.hold_for(client, bytes).ok_or_else(Problem::client_out_of_memory))
        .transpose()
}

/// A JSON array of `items`. A small one is copied into one piece, which is the fastest to send. A large one is sent
/// from its entries, and takes no memory of its own.
pub fn array(
    resource: &Resource,
    items: Vec<Visible>,
    ticket: Option<Ticket>,
    headers: &mut HeaderMap,
) -> Body {
    let separator = |place| if place == 0 { &b"["[..] } else { b"," };
    let size = items.iter().map(|item| item.json(resource).len() + 1).sum::<usize>() + 1;
    if items.is_empty() {
        return Body::from("[]");
    }
    if size <= COPY_UP_TO
        && let Some(share) = BUDGET.spare(size)
    {
        let mut body = Vec::with_capacity(size);
        for (place, item) in items.iter().enumerate() {
            body.extend_from_slice(separator(place));
            body.extend_from_slice(item.json(resource));
        }
        body.push(b']');
        return Body::from(keeping(body, (share, ticket)));
    }
    headers.insert(CONTENT_LENGTH, size.into());
    let bytes_of = |item| match item {
        Visible::Row(entry) => entry.into_bytes(),
        Visible::NoRow => Bytes::from_static(b"null"),
        Visible::Fallback => resource.fallback.clone(),
    };
    let parts = items
        .into_iter()
        .enumerate()
        .flat_map(|(place, item)| [Bytes::from_static(separator(place)), bytes_of(item)]);
    let parts: Vec<_> = parts.chain([keeping(b"]", ticket)]).map(Ok::<_, Infallible>).collect();
    Body::from_stream(futures_util::stream::iter(parts))
}

pub fn response(status: StatusCode, headers: HeaderMap, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}
