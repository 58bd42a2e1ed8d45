//! The accept loop, with the bounds that `axum::serve` lacks: on connections, on the size of a
//! request's head, on the time it may take, and on shutdown.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use metrics::Gauge;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tower::Service;

use super::Response;

const MOST_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that takes nothing of its reply for this long is dropped, and its memory freed.
#[cfg(target_os = "linux")]
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const BACKLOG: u32 = 4096;
/// At shutdown, the time that a connection just accepted has to send its request.
const LAST_CALL: Duration = Duration::from_millis(250);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit these.
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(SEND_TIMEOUT))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves up to `most` connections until `stop`, and then waits for the requests under way.
///
/// Each connection gets a service of its own, which must always be ready.
pub async fn serve<S>(
    listener: TcpListener,
    most: usize,
    open: Gauge,
    stop: CancellationToken,
    service_for: impl Fn(SocketAddr) -> S,
) where
    S: Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS)));
    let mut connections = JoinSet::new();
    loop {
        let next = async { (places.clone().acquire_owned().await, listener.accept().await) };
        tokio::select! {
            // Those in the backlog first: closing the listener would reset them.
            biased;
            Some(_) = connections.join_next() => {}
            (place, accepted) = next => match accepted {
                Ok((stream, peer)) => {
                    let (service, stop) = (service_for(peer), stop.child_token());
                    connections.spawn(async move {
                        let _place = place;
                        converse(stream, service, stop).await;
                    });
                }
                // Out of descriptors or memory, most likely, which passes as connections close.
                Err(error) => {
                    tracing::warn!(cause = error.to_string(), "cannot accept a connection");
                    if stop.run_until_cancelled(sleep(Duration::from_millis(250))).await.is_none() {
                        break;
                    }
                }
            },
            () = stop.cancelled() => break,
        }
        open.set(connections.len() as f64);
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn converse<S>(stream: TcpStream, service: S, stop: CancellationToken)
where
    S: Service<Request<Incoming>, Response = Response, Error = Infallible>,
{
    // No buffers until there is something to read, so a silent connection costs next to nothing.
    let last_call = async {
        stop.cancelled().await;
        sleep(LAST_CALL).await;
    };
    // `readable` would not do: it can return before anything has arrived.
    let mut first_byte = [0];
    tokio::select! {
        _ = stream.peek(&mut first_byte) => {}
        () = sleep(HEAD_TIMEOUT) => return,
        () = last_call => return,
    }
    let service = RefCell::new(service);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MOST_HEAD_BYTES)
        .max_buf_size(2 * MOST_HEAD_BYTES)
        // Replies are small, and one write of a copy beats a vectored write.
        .writev(false)
        .serve_connection(
            TokioIo::new(stream),
            service_fn(move |request| service.borrow_mut().call(request)),
        );
    let mut connection = Box::pin(connection);
    tokio::select! {
        biased;
        _ = &mut connection => {}
        () = stop.cancelled() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
