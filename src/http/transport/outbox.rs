//! Joins the replies of an HTTP/2 connection, so that many leave in one system call and one TLS record.
//!
//! `h2` flushes before each request that it hands over, and for each body of over 1 KiB. Here those flushes
//! do nothing, and the connection [sends](Outbox::poll_send) what has gathered whenever `h2` has to wait.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::ByteStream;
use crate::admission::{BUDGET, Share};

/// As much as a TLS record holds.
const MOST_BYTES: usize = 16 << 10;

/// `h2` reads and writes through a reference to it, which leaves the connection another.
pub struct Outbox<'a>(Mutex<Inner<'a>>);

struct Inner<'a> {
    stream: &'a mut dyn ByteStream,
    /// Absent once all has been sent, so that an idle connection has no buffer.
    unsent: Option<Unsent>,
}

struct Unsent {
    bytes: Vec<u8>,
    /// How many of them the stream has taken.
    taken: usize,
    _share: Share,
}

impl<'a> Outbox<'a> {
    pub fn new(stream: &'a mut dyn ByteStream) -> Self {
        Self(Mutex::new(Inner { stream, unsent: None }))
    }

    pub fn poll_send(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut inner = self.0.lock();
        ready!(inner.poll_empty(context))?;
        Pin::new(&mut inner.stream).poll_flush(context)
    }
}

impl Inner<'_> {
    fn poll_empty(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(Unsent { bytes, taken, .. }) = &mut self.unsent
            && *taken < bytes.len()
        {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &bytes[*taken..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => *taken += count,
            }
        }
        self.unsent = None;
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for &Outbox<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for &Outbox<'_> {
    /// While memory is short, nothing is joined.
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut inner = self.0.lock();
        if inner.unsent.as_ref().is_none_or(|unsent| unsent.bytes.len() == MOST_BYTES) {
            ready!(inner.poll_empty(context))?;
            let empty = |share| Unsent { bytes: Vec::with_capacity(MOST_BYTES), taken: 0, _share: share };
            inner.unsent = BUDGET.surplus(MOST_BYTES).map(empty);
        }
        let Some(unsent) = &mut inner.unsent else {
            return Pin::new(&mut inner.stream).poll_write(context, bytes);
        };
        let count = bytes.len().min(MOST_BYTES - unsent.bytes.len());
        unsent.bytes.extend_from_slice(&bytes[..count]);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.0.lock().stream).poll_shutdown(context)
    }
}
