//! What hyper reads and writes. It keeps hyper's read buffer small, and notes when the client's
//! socket is full.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::activity::Activity;
use super::header_table::HeaderTable;

/// hyper doubles its read buffer whenever a read fills all 8 KiB of it, as a client that pipelines would.
const MOST_BYTES_PER_READ: u64 = 8000;
const JOIN_UP_TO: usize = 4096;

/// A TCP stream, with or without TLS.
pub trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> ByteStream for S {}

pub struct ClientSocket<'a> {
    pub stream: &'a mut dyn ByteStream,
    /// Bytes that were taken from the stream earlier. hyper reads them first.
    pub received: Bytes,
    pub activity: &'a Activity,
    /// Only HTTP/2 has one.
    pub header_table: Option<Box<HeaderTable>>,
}

impl ClientSocket<'_> {
    fn is_http1(&self) -> bool {
        self.header_table.is_none()
    }

    fn record(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_pending() {
            self.activity.set_blocked(true);
        } else if self.is_http1() {
            // HTTP/2 also writes answers to pings, so its streams record their own progress.
            self.activity.record_progress();
        }
        written
    }

    fn poll_bytes(&mut self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.received.is_empty() {
            let mut limited = (&mut self.stream).take(MOST_BYTES_PER_READ);
            return Pin::new(&mut limited).poll_read(context, buffer);
        }
        let count = self.received.len().min(buffer.remaining()).min(MOST_BYTES_PER_READ as usize);
        buffer.put_slice(&self.received[..count]);
        self.received.advance(count);
        if self.received.is_empty() {
            // An empty `Bytes` would still hold its allocation.
            self.received = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for ClientSocket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (start, activity) = (buffer.filled().len(), self.activity);
        ready!(self.poll_bytes(context, buffer))?;
        if let Some(table) = &mut self.header_table {
            table.pass(&buffer.filled()[start..])?;
            activity.set_holds_allowance(table.holds_allowance());
            if table.is_too_large() {
                activity.wear_out();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientSocket<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.record(written)
    }

    /// A small reply is cheaper to join and send than to write in parts. A large one is not copied.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let size: usize = parts.iter().map(|part| part.len()).sum();
        if size <= JOIN_UP_TO {
            let mut joined = Vec::with_capacity(size);
            parts.iter().for_each(|part| joined.extend_from_slice(part));
            return self.poll_write(context, &joined);
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.record(written)
    }

    /// HTTP/2 writes to an [`Outbox`](super::outbox::Outbox), which does the joining.
    fn is_write_vectored(&self) -> bool {
        self.is_http1()
    }

    /// hyper flushes once its own buffer is empty, so a flush that completes means that nothing waits.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        self.activity.set_blocked(flushed.is_pending());
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let closed = Pin::new(&mut self.stream).poll_shutdown(context);
        self.activity.set_blocked(closed.is_pending());
        closed
    }
}
