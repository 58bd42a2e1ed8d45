//! What the replies to rows, batches and queries share: who may see what, headers, and bodies.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, ETAG, VARY};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};

use super::request::{accepts_gzip, asks_for_strict, has_version};
use crate::cache::{Entry, Failure, Miss, Outcome, Subject};
use crate::config::Access;
use crate::http::Response;
use crate::http::problem::{NO_SUCH_ROW, PROBLEM_JSON, Problem};
use crate::model::{ETag, Scope};
use crate::registry::Resource;

pub const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
pub const STALE: HeaderName = HeaderName::from_static("levee-stale");
pub const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// The request headers that a reply may depend on. They stand on one line, as some proxies read no other.
const PUBLIC_VARY: HeaderValue =
    HeaderValue::from_static("Accept,Accept-Encoding,Accept-Profile,Levee-Consistency,Origin,Prefer");
/// A browser's Back button shows what it has cached without asking, even to the next user who signs in.
pub const PRIVATE_VARY: HeaderValue = HeaderValue::from_static(
    "Accept,Accept-Encoding,Accept-Profile,Authorization,Levee-Consistency,Origin,Prefer",
);

const GZIP_FROM: usize = 1024;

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
}

/// The headers that say where a reply came from, and whether the promise covers it.
pub struct Provenance {
    cache_status: Option<HeaderValue>,
    stale: Option<HeaderValue>,
}

impl Provenance {
    pub fn of(outcome: &Outcome) -> Self {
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
        let (cache_status, stale) = match outcome {
            Outcome::Local(_) => (header!("levee; hit; detail=local"), None),
            Outcome::Redis(_) => (header!("levee; hit; detail=redis"), None),
            Outcome::Bloom => (header!("levee; hit; detail=bloom"), None),
            Outcome::Postgres(_, miss) => (with_reason!("levee; fwd=miss", miss), None),
            Outcome::Collapsed(_, miss) => (with_reason!("levee; fwd=miss; collapsed", miss), None),
            Outcome::Unverified(_) => (header!("levee; hit; detail=unverified"), header!("unverified")),
            Outcome::Fallback => (header!("levee; detail=fallback"), header!("fallback")),
            Outcome::Unavailable(_) => (None, None),
        };
        Self { cache_status, stale }
    }

    /// Without the tier, which would tell a user whether another's row exists or has changed.
    pub fn without_tier(self) -> Self {
        Self { cache_status: None, ..self }
    }

    pub fn hidden_from(self, scope: &Scope) -> Self {
        if *scope == Scope::All { self } else { self.without_tier() }
    }
}

/// Makes the reply to a read.
pub struct Sender<'a> {
    pub resource: &'a Resource,
    /// For a reply that is not marked.
    pub cache_control: &'a HeaderValue,
    /// Whether every client may read it.
    pub is_public: bool,
    pub provenance: Provenance,
}

impl<'a> Sender<'a> {
    /// For rows of `resource` alone.
    pub fn new(resource: &'a Resource, provenance: Provenance) -> Self {
        let is_public = resource.config.read == Access::Public;
        Self { resource, cache_control: &resource.cache_control, is_public, provenance }
    }

    /// Whether the reply can be a 304. A marked one cannot: a cache would go on serving its own copy, unmarked.
    pub fn can_confirm(&self, etag: ETag, request: &HeaderMap) -> bool {
        self.provenance.stale.is_none() && has_version(etag, request)
    }

    /// Turns the request's headers into the reply's, which saves allocating a map.
    pub fn headers(self, status: StatusCode, mut headers: HeaderMap) -> HeaderMap {
        let is_strict = asks_for_strict(&headers);
        headers.clear();
        if status != StatusCode::NOT_MODIFIED {
            headers.insert(CONTENT_TYPE, if status.is_success() { JSON } else { PROBLEM_JSON });
        }
        // A cache would answer the next strict read from its copy.
        let may_be_kept = self.provenance.stale.is_none() && !is_strict;
        let no_store = const { HeaderValue::from_static("no-store") };
        headers.insert(CACHE_CONTROL, if may_be_kept { self.cache_control.clone() } else { no_store });
        headers.insert(VARY, if self.is_public { PUBLIC_VARY } else { PRIVATE_VARY });
        if let Some(stale) = self.provenance.stale {
            headers.insert(STALE, stale);
        }
        if let Some(cache_status) = self.provenance.cache_status {
            headers.insert(CACHE_STATUS, cache_status);
        }
        headers
    }

    pub fn no_row(self, request: HeaderMap) -> Response {
        let headers = self.headers(StatusCode::NOT_FOUND, request);
        response(StatusCode::NOT_FOUND, headers, Body::from(NO_SUCH_ROW))
    }

    /// Sends the entry's own bytes with `status`, or a 304 if the client has them.
    pub fn entry(
        self,
        subject: &Subject,
        entry: Arc<Entry>,
        status: StatusCode,
        request: HeaderMap,
    ) -> Response {
        let resource = self.resource;
        let has_gzip = entry.size() >= GZIP_FROM && subject.policy(&resource.config).fits(entry.size());
        let is_known = self.can_confirm(entry.etag, &request);
        let status = if is_known { StatusCode::NOT_MODIFIED } else { status };
        let mut is_gzip = has_gzip && accepts_gzip(&request);
        let mut headers = self.headers(status, request);
        let (etag, mut sent) = (entry.etag, entry);
        if is_gzip && !is_known {
            match resource.cache.gzip(subject, &sent) {
                Some(compressed) => {
                    headers.insert(CONTENT_ENCODING, const { HeaderValue::from_static("gzip") });
                    sent = compressed;
                }
                None => is_gzip = false,
            }
        }
        let etag =
            if is_gzip { etag.quoted_for_gzip().try_into() } else { HeaderValue::from_bytes(&etag.quoted()) };
        if let Ok(etag) = etag {
            headers.insert(ETAG, etag);
        }
        response(status, headers, if is_known { Body::empty() } else { Body::from(sent.into_bytes()) })
    }
}

pub fn response(status: StatusCode, headers: HeaderMap, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}
