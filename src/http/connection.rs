//! One client's connection.
//!
//! hyper keeps about 20 KiB for a connection, which idle clients could multiply without end. So a
//! connection has those buffers only while it is in use, and is *parked* in between. The same
//! check bounds the time for a request's head, which spares each request a timer of its own.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tower::Service;

use super::Response;

const MOST_HEAD_BYTES: usize = 32 << 10;
/// From connecting, or from the last reply, to the end of the next request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection is parked when a period has passed without a reply. The first is short, so that a
/// flood of new connections holds few buffers; they double for one that stays in use or comes back.
const FIRST_QUIET: Duration = Duration::from_millis(10);
const LONGEST_QUIET: Duration = Duration::from_millis(400);
const JOIN_UP_TO: usize = 4096;
/// At shutdown, the time that a parked connection has to send a request.
const LAST_CALL: Duration = Duration::from_millis(250);

/// A service that is always ready.
pub trait Handler:
    Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send> + Send
{
}
impl<S: Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send> + Send> Handler
    for S
{
}

#[derive(Default)]
struct Activity {
    is_serving: AtomicBool,
    /// The last write found the socket full, so part of a reply may wait in hyper's buffer.
    is_blocked: AtomicBool,
    has_written: AtomicBool,
}

struct Socket<'a> {
    stream: &'a mut TcpStream,
    /// The start of a head, which hyper had read when the connection was parked.
    unread: Bytes,
    activity: &'a Activity,
}

pub async fn converse(mut stream: TcpStream, mut service: impl Handler, stop: CancellationToken) {
    let (mut unread, mut deadline) = (Bytes::new(), Instant::now() + HEAD_TIMEOUT);
    let mut quiet = FIRST_QUIET;
    loop {
        // `readable` would not do: it can return before anything has arrived.
        let mut first_byte = [0];
        tokio::select! {
            biased;
            () = sleep_until(deadline) => return,
            _ = stream.peek(&mut first_byte) => {}
            () = stop.cancelled().then(|()| sleep(LAST_CALL)) => return,
        }
        match Box::pin(serve(&mut stream, unread, &mut service, quiet, &mut deadline)).await {
            Some(rest) => (unread, quiet) = (rest, LONGEST_QUIET),
            None => return,
        }
    }
}

/// Serves requests until the connection ends, or is quiet. Then it gives what was read of the next.
async fn serve(
    stream: &mut TcpStream,
    unread: Bytes,
    service: &mut impl Handler,
    mut quiet: Duration,
    deadline: &mut Instant,
) -> Option<Bytes> {
    let (activity, service) = (&Activity::default(), RefCell::new(service));
    let service = service_fn(move |request| {
        activity.is_serving.store(true, Relaxed);
        service.borrow_mut().call(request).inspect(|_| activity.is_serving.store(false, Relaxed))
    });
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(MOST_HEAD_BYTES)
        .max_buf_size(2 * MOST_HEAD_BYTES)
        .writev(true)
        .serve_connection(TokioIo::new(Socket { stream, unread, activity }), service);
    loop {
        tokio::select! {
            biased;
            _ = &mut connection => return None,
            () = sleep(quiet) => {}
        }
        let is_busy = activity.is_serving.load(Relaxed) || activity.is_blocked.load(Relaxed);
        if activity.has_written.swap(false, Relaxed) || is_busy {
            *deadline = Instant::now() + HEAD_TIMEOUT;
            quiet = LONGEST_QUIET.min(quiet * 2);
        } else {
            let parts = connection.into_parts();
            // A copy, so that hyper's larger buffer is freed.
            return Some([parts.read_buf, parts.io.into_inner().unread].concat().into());
        }
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(context, buffer);
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    /// A small reply is cheaper to join and send than to write in parts. A large one is not copied.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let stream = Pin::new(&mut self.stream);
        let size: usize = parts.iter().map(|part| part.len()).sum();
        let written = if size <= JOIN_UP_TO {
            let mut joined = Vec::with_capacity(size);
            parts.iter().for_each(|part| joined.extend_from_slice(part));
            stream.poll_write(context, &joined)
        } else {
            stream.poll_write_vectored(context, parts)
        };
        self.activity.is_blocked.store(written.is_pending(), Relaxed);
        self.activity.has_written.store(true, Relaxed);
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
