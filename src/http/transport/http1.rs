//! An HTTP/1 connection.
//!
//! hyper keeps about 20 KiB for a connection, which idle clients could multiply. So a connection has
//! those buffers only while it is in use, and is *parked* without them in between. A head that has
//! only partly arrived is parked too, and that is where its time is limited.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, Version};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::activity::{ConnectionState, Monitor, OpenRequest};
use super::endless::{self, EndlessReply};
use super::socket::{ByteStream, ClientSocket};
use super::waiting::{Awaited, ListenerContext};
use super::{Ending, Handler};
use crate::limits::MOST_HEAD_BYTES;

/// A connection is parked when a period has passed without a request or a reply. The first is short, so
/// that a flood of new connections holds few buffers. They double for one that stays in use or comes back.
const FIRST_PERIOD: Duration = Duration::from_millis(10);
const LONGEST_PERIOD: Duration = Duration::from_millis(400);

/// Why hyper no longer runs on a connection.
enum Http1Pause {
    Ended(Ending),
    Endless(EndlessReply, Monitor),
    /// `received` is what has arrived of the next head.
    Parked {
        received: Vec<u8>,
        last_busy: Option<Instant>,
    },
}

pub async fn serve(
    stream: &mut dyn ByteStream,
    mut received: Vec<u8>,
    mut waiting: Awaited,
    mut service: impl Handler,
    shared: &ListenerContext,
) -> Ending {
    let mut period = FIRST_PERIOD;
    loop {
        // The box is what parking frees.
        match Box::pin(serve_until_idle(stream, received, &mut service, period)).await {
            Http1Pause::Ended(ending) => return ending,
            Http1Pause::Endless(reply, monitor) => {
                return Box::pin(endless::send(stream, reply, monitor, LONGEST_PERIOD)).await;
            }
            Http1Pause::Parked { received: rest, last_busy } => {
                received = rest;
                waiting = match (last_busy, received.is_empty()) {
                    (Some(since), true) => Awaited::Request(since),
                    (Some(since), false) => Awaited::RestOfHead(since),
                    (None, _) => waiting,
                };
            }
        }
        match shared.read_some(stream, &mut received, waiting).await {
            Some(next) => waiting = next,
            None => return Ending::Close,
        }
        period = LONGEST_PERIOD;
    }
}

async fn serve_until_idle(
    stream: &mut dyn ByteStream,
    received: Vec<u8>,
    service: &mut impl Handler,
    mut period: Duration,
) -> Http1Pause {
    let mut monitor = Monitor::default();
    let activity = &monitor.activity.clone();
    let endless = &Mutex::new(None);
    let service = RefCell::new(service);
    let service = service_fn(move |request: Request<Incoming>| PendingReply {
        request: Some(activity.open_request()),
        endless: (request.method() != Method::HEAD).then_some(endless),
        is_chunked: request.version() != Version::HTTP_10,
        response: service.borrow_mut().call(request),
    });
    let socket = ClientSocket { stream, received: received.into(), activity, header_table: None };
    let mut connection = Builder::new()
        .header_read_timeout(None)
        .max_header_size(MOST_HEAD_BYTES)
        .max_buf_size(2 * MOST_HEAD_BYTES)
        .serve_connection(TokioIo::new(socket), service);

    let mut last_busy = None;
    loop {
        // hyper flushes before it waits, so the head of an endless reply has left unless the socket is full.
        let served = poll_fn(|context| match Pin::new(&mut connection).poll(context) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending if activity.endless_requests() == 0 || activity.is_blocked() => Poll::Pending,
            Poll::Pending => endless.lock().take().map_or(Poll::Pending, |reply| Poll::Ready(Some(reply))),
        });
        let state = tokio::select! {
            biased;
            reply = served => return match reply {
                Some(reply) => Http1Pause::Endless(reply, monitor),
                None => Http1Pause::Ended(Ending::Close),
            },
            state = monitor.state_after(period) => state,
        };
        match state {
            ConnectionState::Busy => last_busy = Some(Instant::now()),
            ConnectionState::Idle => break,
            ConnectionState::Stalled => return Http1Pause::Ended(Ending::Reset),
        }
        period = LONGEST_PERIOD.min(period * 2);
    }
    // This is a copy, so that hyper's larger buffer is freed. Some clients send an empty line after a
    // body, which does not begin a head.
    let parts = connection.into_parts();
    let received = [parts.read_buf.trim_ascii_start(), &parts.io.inner().received].concat();
    Http1Pause::Parked { received, last_busy }
}

pin_project_lite::pin_project! {
    struct PendingReply<'a, F> {
        #[pin]
        response: F,
        request: Option<OpenRequest>,
        // Where the body of an endless reply goes, in place of hyper. A HEAD has none.
        endless: Option<&'a Mutex<Option<EndlessReply>>>,
        is_chunked: bool,
    }
}

/// Keeps its request open, so that a body that is silent for a while is not taken for an idle connection.
struct Http1Body {
    body: Body,
    _request: Option<OpenRequest>,
}

impl<F: Future<Output = Result<Response<Body>, Infallible>>> Future for PendingReply<'_, F> {
    type Output = Result<Response<Http1Body>, Infallible>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Ok(mut response) = ready!(this.response.poll(context));
        if let Some(endless) = this.endless
            && let Some(request) = this.request.take_if(|request| request.note_reply(&response))
        {
            let silence = Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
            let body = std::mem::replace(response.body_mut(), silence);
            *endless.lock() = Some(EndlessReply { body, is_chunked: *this.is_chunked, request });
        }
        Poll::Ready(Ok(response.map(|body| Http1Body { body, _request: this.request.take() })))
    }
}

impl hyper::body::Body for Http1Body {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
