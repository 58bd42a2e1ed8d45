//! One client's connection, from its first byte until its protocol is known.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::idle::IdleConnections;
use super::socket::ByteStream;
use super::waiting::{Awaited, ListenerContext};
use super::{Ending, HEAD_TIMEOUT, HTTP2_PREFACE, Handler, ListenerSettings, http1, http2};

/// How many encrypted bytes may wait for a client: one record's worth.
const TLS_SEND_BUFFER: usize = 16 << 10;

pub async fn serve(mut stream: TcpStream, service: impl Handler, shared: Arc<ListenerContext>) {
    // Waiting here spares an idle connection the state of TLS, and gives it the newest certificate.
    let waiting = Awaited::Request(Instant::now());
    if shared.wait_for_bytes(waiting, stream.peek(&mut [0])).await.is_none() {
        return;
    }
    let tls = shared.settings.load().tls.clone();
    let ending = match tls {
        Some(acceptor) => Box::pin(serve_tls(&mut stream, acceptor, service, &shared)).await,
        None => serve_http(&mut stream, service, &shared).await,
    };
    if ending == Ending::Reset {
        let _ = socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO));
    }
}

/// Serves HTTP on a stream that no listener has accepted.
pub async fn serve_stream(
    stream: &mut dyn ByteStream,
    service: impl Handler,
    settings: Arc<ArcSwap<ListenerSettings>>,
    stop: CancellationToken,
) {
    serve_http(stream, service, &ListenerContext { settings, idle: IdleConnections::default(), stop }).await;
}

async fn serve_tls(
    stream: &mut TcpStream,
    acceptor: TlsAcceptor,
    service: impl Handler,
    shared: &ListenerContext,
) -> Ending {
    let mut stream = tokio::select! {
        biased;
        handshake = timeout(HEAD_TIMEOUT, acceptor.accept(stream)) => match handshake {
            Ok(Ok(stream)) => stream,
            _ => return Ending::Close,
        },
        () = shared.shutdown_grace() => return Ending::Close,
    };
    stream.get_mut().1.set_buffer_limit(Some(TLS_SEND_BUFFER));
    let ending = serve_http(&mut stream, service, shared).await;
    // This sends TLS's `close_notify`, if the socket takes it at once.
    let _ = stream.shutdown().now_or_never();
    ending
}

async fn serve_http(stream: &mut dyn ByteStream, service: impl Handler, shared: &ListenerContext) -> Ending {
    let mut received = Vec::new();
    let mut waiting = Awaited::Request(Instant::now());
    while !received.starts_with(HTTP2_PREFACE) {
        if !HTTP2_PREFACE.starts_with(&received) {
            return http1::serve(stream, received, waiting, service, shared).await;
        }
        match shared.read_some(stream, &mut received, waiting).await {
            Some(next) => waiting = next,
            None => return Ending::Close,
        }
    }
    if !shared.settings.load().speaks_http2 {
        return Ending::Close;
    }
    // The box keeps HTTP/2's large state out of every other connection's task.
    Box::pin(http2::serve(stream, received, service, shared)).await
}
