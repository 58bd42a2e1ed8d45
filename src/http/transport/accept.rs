//! The accept loop, with the bounds that `axum::serve` lacks: on connections, and on shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use metrics::Gauge;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};
use tokio_util::sync::CancellationToken;

use super::idle::IdleConnections;
use super::waiting::ListenerContext;
use super::{Handler, ListenerSettings, connection};

const BACKLOG: u32 = 4096;
/// The kernel would otherwise take megabytes for a client that reads nothing.
#[cfg(target_os = "linux")]
const MOST_UNSENT_BYTES: u32 = 128 << 10;
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit these.
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    {
        let socket = socket2::SockRef::from(&socket);
        socket.set_tcp_user_timeout(Some(super::SEND_TIMEOUT))?;
        // Some sandboxed kernels lack this option, and nothing but the kernel's memory depends on it.
        let _ = socket.set_tcp_notsent_lowat(MOST_UNSENT_BYTES);
    }
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves connections until `stop`, and then waits for the requests under way.
///
/// Each connection gets a service of its own. New `settings` apply at once, except that an open
/// connection keeps its TLS session.
pub async fn serve<S: Handler>(
    listener: TcpListener,
    settings: Arc<ArcSwap<ListenerSettings>>,
    open: Gauge,
    stop: CancellationToken,
    service_for: impl Fn(SocketAddr) -> S,
) {
    let shared = Arc::new(ListenerContext { settings, idle: IdleConnections::default(), stop });
    let mut connections = JoinSet::new();
    let mut idle_check = interval(IDLE_CHECK_INTERVAL);
    loop {
        tokio::select! {
            // Those in the backlog come before the stop, as closing the listener would reset them.
            biased;
            Some(_) = connections.join_next() => {}
            _ = idle_check.tick() => shared.idle.close_older_than(shared.settings.load().idle_timeout),
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => {
                    while connections.len() >= shared.settings.load().most_connections {
                        make_room(&mut connections, &shared).await;
                    }
                    connections.spawn(connection::serve(stream, service_for(peer), shared.clone()));
                }
                Err(_) if shared.stop.is_cancelled() => break,
                // Most likely there is no descriptor or memory left, which passes as connections close.
                Err(error) => {
                    if make_room(&mut connections, &shared).await == Room::StillFull {
                        tracing::warn!(cause = error.to_string(), "cannot accept a connection");
                    }
                }
            },
            () = shared.stop.cancelled() => break,
        }
        open.set(connections.len() as f64);
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

#[derive(PartialEq)]
enum Room {
    Made,
    StillFull,
}

/// Closes the connection that has been idle longest, if there is one, and waits briefly for any to end.
async fn make_room(connections: &mut JoinSet<()>, shared: &ListenerContext) -> Room {
    if connections.try_join_next().is_some() {
        return Room::Made;
    }
    shared.idle.close_oldest();
    let one_ends = async {
        if connections.join_next().await.is_none() {
            std::future::pending().await
        }
    };
    match timeout(RETRY_INTERVAL, one_ends).await {
        Ok(()) => Room::Made,
        Err(_) => Room::StillFull,
    }
}
