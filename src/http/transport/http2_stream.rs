//! One request on an HTTP/2 connection.
//!
//! A connection may have hundreds at once, so each takes a share of the budget for its head and its
//! task. hyper is done with a body long before it has been sent, so the share travels with the body's
//! chunks, and is returned when the last has left.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use axum::http::header::CONTENT_LENGTH;
use axum::http::uri::PathAndQuery;
use axum::http::{Method, StatusCode, Uri};
use bytes::{Buf, Bytes};
use hyper::body::{Frame, Incoming};
use hyper::{Request, Response};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::activity::{Activity, OpenRequest};
use super::{Endless, Handler, OutOfMemory};
use crate::admission::{BUDGET, Share};
use crate::limits::MOST_ENDLESS_STREAMS;

/// What a stream's task, its state in hyper and the head of its reply take.
const STREAM_BYTES: usize = 4096;
/// What a header takes beside its name and value.
const HEADER_BYTES: usize = 128;
/// Two bytes of a query can name a row, whose pending read takes far more. A batch has few enough
/// ids to stay within the second figure.
const BYTES_PER_QUERY_BYTE: usize = 128;
const MOST_BYTES_FOR_QUERY: usize = 64 << 10;
/// Smaller parts of a body are joined. Each frame takes memory here, and clients limit tiny ones.
const SMALLEST_CHUNK: usize = 2048;

/// A 503 takes memory too, until it is sent. Once these bytes are taken, a stream is reset in its place.
static BYTES_FOR_REFUSALS: Semaphore = Semaphore::const_new(16 << 20);

/// What pays for a stream's memory.
enum StreamMemory {
    /// A connection may have one request outside the budget, as in HTTP/1. So a client with many
    /// streams cannot keep others from being served at all.
    OnlyRequest,
    /// The number of these is bounded, and they must not keep the budget from ordinary requests.
    Endless,
    Reserved {
        _share: Share,
    },
    Overloaded {
        _permit: SemaphorePermit<'static>,
    },
}

/// Lives until the last byte of the reply has left, or the stream is reset.
struct OpenStream {
    request: OpenRequest,
    _admission: StreamMemory,
}

pub fn start<S: Handler>(
    mut request: Request<Incoming>,
    service: &mut S,
    activity: &Arc<Activity>,
) -> impl Future<Output = Result<Response<Http2Body>, h2::Error>> + use<S> {
    let is_head = request.method() == Method::HEAD;
    if let Some(uri) = copy_of(request.uri()) {
        *request.uri_mut() = uri;
    }
    let admission = admit(&request, activity);
    if let Some(StreamMemory::Overloaded { .. }) = admission {
        request.extensions_mut().insert(OutOfMemory);
    }
    let admitted = admission.map(|admission| (admission, service.call(request)));
    let mut request = activity.open_request();
    async move {
        let (admission, response) = admitted.ok_or(h2::Reason::REFUSED_STREAM)?;
        let Ok(mut response) = response.await;
        if let Some(endless) = response.extensions().get::<Endless>()
            && request.activity().endless_requests() >= MOST_ENDLESS_STREAMS
        {
            response = (endless.refusal)();
        }
        // For HTTP/1, hyper does these two things itself.
        set_length(&mut response);
        if is_head {
            *response.body_mut() = Body::empty();
        }
        let admission = if request.note_reply(&response) { StreamMemory::Endless } else { admission };
        let stream = Arc::new(OpenStream { request, _admission: admission });
        Ok(response.map(|body| Http2Body { body: Some(body), rest: Bytes::new(), stream }))
    }
}

/// The URI that `h2` gives is a slice of a far larger buffer, which a request that waits would keep alive.
/// No handler reads its scheme or authority, so those are left out.
fn copy_of(uri: &Uri) -> Option<Uri> {
    let Some(target) = uri.path_and_query() else { return Some(Uri::default()) };
    target.as_str().parse::<PathAndQuery>().ok().map(Uri::from)
}

/// `None` means that there is no memory even for a 503.
fn admit(request: &Request<Incoming>, activity: &Activity) -> Option<StreamMemory> {
    if !activity.has_ordinary_requests() {
        return Some(StreamMemory::OnlyRequest);
    }
    let bytes = memory_for(request);
    let query = request.uri().query().unwrap_or_default();
    let bytes_for_reads = (query.len() * BYTES_PER_QUERY_BYTE).min(MOST_BYTES_FOR_QUERY);
    if let Some(share) = BUDGET.try_reserve(bytes + bytes_for_reads) {
        return Some(StreamMemory::Reserved { _share: share });
    }
    let permit = BYTES_FOR_REFUSALS.try_acquire_many(bytes as u32).ok()?;
    Some(StreamMemory::Overloaded { _permit: permit })
}

fn memory_for(request: &Request<Incoming>) -> usize {
    let (uri, headers) = (request.uri(), request.headers());
    let query = uri.query().map_or(0, str::len);
    // The URI is also held decoded, and as keys.
    let uri_bytes = 3 * (uri.path().len() + query);
    let header_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    STREAM_BYTES + uri_bytes + header_bytes + headers.capacity() * HEADER_BYTES
}

fn set_length(response: &mut Response<Body>) {
    if matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        response.headers_mut().remove(CONTENT_LENGTH);
    } else if let Some(length) = response.body().size_hint().exact() {
        response.headers_mut().entry(CONTENT_LENGTH).or_insert_with(|| length.into());
    }
}

/// Yields at least one chunk, even if that is empty, so that every reply holds its share until it is sent.
pub struct Http2Body {
    /// This is `None` once it has ended.
    body: Option<Body>,
    /// What is left of the part that was last taken from the body.
    rest: Bytes,
    stream: Arc<OpenStream>,
}

impl Http2Body {
    /// Takes the body's next part into `rest`.
    fn poll_part(&mut self, context: &mut Context<'_>) -> Poll<Result<(), axum::Error>> {
        let Some(body) = &mut self.body else { return Poll::Ready(Ok(())) };
        let frame = ready!(Pin::new(&mut *body).poll_frame(context)).transpose()?;
        if frame.is_none() || body.is_end_stream() {
            self.body = None;
        }
        self.rest = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
        Poll::Ready(Ok(()))
    }

    /// Takes a large part as it is, and joins small ones for as long as they are ready.
    fn poll_bytes(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, axum::Error>> {
        let mut joined = Vec::new();
        while joined.len() < SMALLEST_CHUNK && !self.is_end_stream() {
            if self.rest.is_empty() && self.poll_part(context)?.is_pending() {
                if joined.is_empty() {
                    return Poll::Pending;
                }
                break;
            }
            if joined.is_empty() && (self.rest.len() >= SMALLEST_CHUNK || self.body.is_none()) {
                return Poll::Ready(Ok(mem::take(&mut self.rest)));
            }
            let count = self.rest.len().min(SMALLEST_CHUNK - joined.len());
            joined.extend_from_slice(&self.rest.split_to(count));
        }
        Poll::Ready(Ok(BUDGET.force(joined.capacity()).with(joined)))
    }
}

impl HttpBody for Http2Body {
    type Data = Chunk;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, axum::Error>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let bytes = ready!(self.poll_bytes(context))?;
        self.stream.request.activity().add_unsent_chunk();
        Poll::Ready(Some(Ok(Frame::data(Chunk { bytes, stream: self.stream.clone() }))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_none() && self.rest.is_empty()
    }
}

/// A part of a reply that has not been sent yet.
pub struct Chunk {
    bytes: Bytes,
    stream: Arc<OpenStream>,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.stream.request.activity().record_progress();
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.stream.request.activity().remove_unsent_chunk();
    }
}
