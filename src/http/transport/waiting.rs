//! How a connection waits for its client, and what it shares with the others for that.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::idle::IdleConnections;
use super::socket::ByteStream;
use super::{HEAD_TIMEOUT, HTTP2_PREFACE, ListenerSettings};

/// At shutdown, a connection without a request has this long to send one.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(250);

/// What all connections of one listener share.
pub struct ListenerContext {
    pub settings: Arc<ArcSwap<ListenerSettings>>,
    pub idle: IdleConnections,
    pub stop: CancellationToken,
}

/// What a connection is waiting for, and since when.
#[derive(Clone, Copy)]
pub enum Awaited {
    Request(Instant),
    RestOfHead(Instant),
}

impl ListenerContext {
    /// Waits for a few more bytes of a head, without a large buffer. `None` means that the connection is over.
    pub async fn read_some(
        &self,
        stream: &mut dyn ByteStream,
        received: &mut Vec<u8>,
        waiting: Awaited,
    ) -> Option<Awaited> {
        let mut bytes = [0; HTTP2_PREFACE.len()];
        let count = self.wait_for_bytes(waiting, stream.read(&mut bytes)).await?;
        received.extend_from_slice(&bytes[..count]);
        match waiting {
            Awaited::Request(_) => Some(Awaited::RestOfHead(Instant::now())),
            Awaited::RestOfHead(_) => Some(waiting),
        }
    }

    pub async fn wait_for_bytes(
        &self,
        waiting: Awaited,
        read: impl Future<Output = io::Result<usize>>,
    ) -> Option<usize> {
        // A client that sends its head slowly may have another byte ready each time.
        if matches!(waiting, Awaited::RestOfHead(since) if since.elapsed() >= HEAD_TIMEOUT) {
            return None;
        }
        let waited_too_long = async {
            match waiting {
                Awaited::Request(since) => {
                    self.idle.wait_for_close(since).await;
                }
                Awaited::RestOfHead(since) => sleep_until(since + HEAD_TIMEOUT).await,
            }
        };
        tokio::select! {
            biased;
            count = read => count.ok().filter(|count| *count > 0),
            () = waited_too_long => None,
            () = self.shutdown_grace() => None,
        }
    }

    pub async fn shutdown_grace(&self) {
        self.stop.cancelled().await;
        sleep(SHUTDOWN_GRACE).await;
    }
}
