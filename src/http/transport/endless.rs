//! The body of an [endless](super::Endless) reply in HTTP/1.
//!
//! hyper sends the head, and this sends the rest. No request can follow on such a connection, so hyper's
//! buffers, which are most of what a quiet stream would take, are freed.

use std::future::pending;
use std::io;
use std::time::Duration;

use axum::body::Body;
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Ending;
use super::activity::{ConnectionState, Monitor, OpenRequest};
use super::socket::{ByteStream, ClientSocket};

/// A reply whose head has been sent.
pub struct EndlessReply {
    pub body: Body,
    /// HTTP/1.0 has no chunks, and ends a body by closing the connection.
    pub is_chunked: bool,
    pub request: OpenRequest,
}

/// `period` is how often a client that takes nothing is looked at.
pub async fn send(
    stream: &mut dyn ByteStream,
    reply: EndlessReply,
    mut monitor: Monitor,
    period: Duration,
) -> Ending {
    let EndlessReply { body, is_chunked, request } = reply;
    let activity = request.activity();
    let socket = ClientSocket { stream, received: Bytes::new(), activity, header_table: None };
    let stalled = async { while !matches!(monitor.state_after(period).await, ConnectionState::Stalled) {} };
    tokio::select! {
        biased;
        _ = send_body(socket, body, is_chunked) => Ending::Close,
        () = stalled => Ending::Reset,
    }
}

async fn send_body(mut socket: ClientSocket<'_>, body: Body, is_chunked: bool) -> io::Result<()> {
    let (mut parts, mut has_sent_more) = (body.into_data_stream(), false);
    loop {
        let part = tokio::select! {
            biased;
            part = parts.next() => part,
            () = closed(&mut socket, &mut has_sent_more) => return Ok(()),
        };
        let (is_last, part) =
            (part.is_none(), part.transpose().map_err(io::Error::other)?.unwrap_or_default());
        // The empty chunk is the one that ends a body.
        if part.is_empty() && !is_last {
            continue;
        }
        let (before, after) =
            if is_chunked { (format!("{:X}\r\n", part.len()), "\r\n") } else { Default::default() };
        socket.write_all_buf(&mut Buf::chain(Buf::chain(before.as_bytes(), part), after.as_bytes())).await?;
        socket.flush().await?;
        if is_last {
            return socket.shutdown().await;
        }
    }
}

/// Completes when the client has left. One that sends more is read no further, so only a write finds that it has.
async fn closed(socket: &mut ClientSocket<'_>, has_sent_more: &mut bool) {
    // A stray line must be read whole, as closing a socket with unread bytes resets it.
    if *has_sent_more || socket.read(&mut [0; 64]).await.is_ok_and(|count| count > 0) {
        *has_sent_more = true;
        pending().await
    }
}
