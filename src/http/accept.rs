//! The accept loop, with the bounds that `axum::serve` lacks: on connections, and on shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use metrics::Gauge;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::connection::{Handler, converse};

/// A client that takes nothing of its reply for this long is dropped, and its memory freed.
#[cfg(target_os = "linux")]
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const BACKLOG: u32 = 4096;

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
/// Each connection gets a service of its own.
pub async fn serve<S: Handler + 'static>(
    listener: TcpListener,
    most: usize,
    open: Gauge,
    stop: CancellationToken,
    service_for: impl Fn(SocketAddr) -> S,
) {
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
                    let (service, stop) = (service_for(peer), stop.clone());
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
