//! An HTTP/2 connection. It ends with a GOAWAY, so that its client knows which requests were taken.
//!
//! The settings here keep a connection small, and [`HeaderTable`] counts what no setting bounds.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::rt::Executor;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::activity::{Activity, ConnectionState, Monitor};
use super::header_table::HeaderTable;
use super::idle::CloseReason;
use super::outbox::Outbox;
use super::socket::{ByteStream, ClientSocket};
use super::waiting::ListenerContext;
use super::{Ending, Handler, http2_stream};
use crate::limits::{MOST_HEAD_BYTES, MOST_HTTP2_STREAMS};

const MOST_RESETS_AT_ONCE: usize = 100;
/// How much of its request bodies a client may send before they are read. HTTP/2 starts with this much.
const RECEIVE_WINDOW: u32 = 65_535;
/// A stream takes the next part of its body once less than this is unsent.
const SEND_BUFFER: usize = 4096;
const PERIOD: Duration = Duration::from_millis(400);
/// After a GOAWAY, a client without requests has this long to confirm that none is on its way.
const GOAWAY_PERIOD: Duration = Duration::from_secs(1);

/// Why a connection is no longer served as usual.
enum Http2Stop {
    Ended(Ending),
    /// The requests that the client has sent already are still answered.
    Gracefully,
    /// It is idle, and a new connection is waiting for its place.
    AtOnce,
}

/// Gives a stream a task only if it has to wait, which a hit does not.
#[derive(Clone)]
struct SpawnIfWaiting;

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for SpawnIfWaiting {
    fn execute(&self, stream: F) {
        let mut stream = Box::pin(stream);
        if (&mut stream).now_or_never().is_none() {
            tokio::spawn(stream);
        }
    }
}

/// hyper's connection, whose replies are sent whenever it can do no more.
struct Http2Connection<'a, C> {
    hyper: C,
    outbox: &'a Outbox<'a>,
    activity: &'a Activity,
}

impl<C: Future + Unpin> Future for Http2Connection<'_, C> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let has_ended = self.hyper.poll_unpin(context).is_ready();
        match self.outbox.poll_send(context) {
            Poll::Ready(Err(_)) => return Poll::Ready(()),
            Poll::Ready(Ok(())) => {}
            Poll::Pending => self.activity.set_blocked(true),
        }
        if has_ended { Poll::Ready(()) } else { Poll::Pending }
    }
}

pub async fn serve(
    stream: &mut dyn ByteStream,
    received: Vec<u8>,
    service: impl Handler,
    shared: &ListenerContext,
) -> Ending {
    let mut monitor = Monitor::default();
    let activity = &monitor.activity.clone();
    let service = RefCell::new(service);
    let service =
        service_fn(move |request| http2_stream::start(request, &mut *service.borrow_mut(), activity));
    let outbox = &Outbox::new(stream);
    let socket = ClientSocket {
        stream: &mut { outbox },
        received: received.into(),
        activity,
        header_table: Some(Box::new(HeaderTable::new())),
    };
    // hyper calls the service even for a stream that is reset at once, so the rate limit counts it. A
    // client that resets too many streams in one go loses its connection.
    let hyper = Builder::new(SpawnIfWaiting)
        .max_concurrent_streams(MOST_HTTP2_STREAMS)
        .max_pending_accept_reset_streams(MOST_RESETS_AT_ONCE)
        .max_header_list_size(MOST_HEAD_BYTES as u32)
        .initial_connection_window_size(RECEIVE_WINDOW)
        .initial_stream_window_size(RECEIVE_WINDOW)
        .max_send_buf_size(SEND_BUFFER)
        .serve_connection(TokioIo::new(socket), service);
    let mut connection = Http2Connection { hyper, outbox, activity };

    let stop = tokio::select! {
        biased;
        stop = serve_streams(&mut connection, &mut monitor, shared) => stop,
        () = shared.stop.cancelled() => Http2Stop::Gracefully,
        // Only the first branch can wear it out, so this needs no waker.
        () = poll_fn(|_| if activity.is_worn_out() { Poll::Ready(()) } else { Poll::Pending }) => Http2Stop::Gracefully,
    };
    match stop {
        Http2Stop::Ended(ending) => ending,
        Http2Stop::Gracefully => {
            Pin::new(&mut connection.hyper).graceful_shutdown();
            serve_until_idle(&mut connection, &mut monitor, GOAWAY_PERIOD).await.unwrap_or(Ending::Close)
        }
        Http2Stop::AtOnce => {
            Pin::new(&mut connection.hyper).graceful_shutdown();
            // One poll writes the GOAWAY. It may also find a request, which is then answered.
            if (&mut connection).now_or_never().is_some() || !activity.was_used() {
                return Ending::Close;
            }
            serve_until_idle(&mut connection, &mut monitor, PERIOD).await.unwrap_or(Ending::Close)
        }
    }
}

async fn serve_streams(
    connection: &mut (impl Future + Unpin),
    monitor: &mut Monitor,
    shared: &ListenerContext,
) -> Http2Stop {
    loop {
        if let Some(ending) = serve_until_idle(connection, monitor, PERIOD).await {
            return Http2Stop::Ended(ending);
        }
        if monitor.activity.holds_allowance() {
            return Http2Stop::Gracefully;
        }
        tokio::select! {
            biased;
            ending = serve_until_used(connection, &monitor.activity) => if let Some(ending) = ending {
                return Http2Stop::Ended(ending);
            },
            reason = shared.idle.wait_for_close(Instant::now() - PERIOD) => return match reason {
                CloseReason::TimedOut => Http2Stop::Gracefully,
                CloseReason::MakeRoom => Http2Stop::AtOnce,
            },
        }
    }
}

/// Returns an ending if the connection has ended first.
async fn serve_until_idle(
    connection: &mut (impl Future + Unpin),
    monitor: &mut Monitor,
    period: Duration,
) -> Option<Ending> {
    loop {
        let state = tokio::select! {
            biased;
            _ = &mut *connection => return Some(Ending::Close),
            state = monitor.state_after(period) => state,
        };
        match state {
            ConnectionState::Busy => {}
            ConnectionState::Idle => return None,
            ConnectionState::Stalled => return Some(Ending::Reset),
        }
    }
}

/// Answers pings and settings until a request arrives or the socket is full. Returns an ending if the
/// connection has ended first.
async fn serve_until_used(connection: &mut (impl Future + Unpin), activity: &Activity) -> Option<Ending> {
    poll_fn(|context| match connection.poll_unpin(context) {
        Poll::Ready(_) => Poll::Ready(Some(Ending::Close)),
        Poll::Pending if activity.was_used() || activity.is_blocked() => Poll::Ready(None),
        Poll::Pending => Poll::Pending,
    })
    .await
}
