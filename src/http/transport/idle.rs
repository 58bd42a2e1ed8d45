//! The connections that have no request under way, oldest first.
//!
//! A connection is listed only once it has been quiet for a while, so a busy one never takes the lock.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// A connection that was opened or used more recently is probably about to send a request.
const LEAST_IDLE_TIME: Duration = Duration::from_secs(1);

/// When a connection became idle, and a number that tells it from others.
type IdleKey = (Instant, u64);

#[derive(Default)]
pub struct IdleConnections {
    list: Mutex<BTreeMap<IdleKey, oneshot::Sender<CloseReason>>>,
    next_number: AtomicU64,
}

pub enum CloseReason {
    TimedOut,
    /// A new connection is waiting for its place.
    MakeRoom,
}

struct IdleGuard<'a> {
    connections: &'a IdleConnections,
    place: IdleKey,
}

impl IdleConnections {
    /// Lists the caller as idle until this future is dropped. It completes when the caller must close.
    pub async fn wait_for_close(&self, idle_since: Instant) -> CloseReason {
        let place = (idle_since, self.next_number.fetch_add(1, Relaxed));
        let (sender, receiver) = oneshot::channel();
        self.list.lock().insert(place, sender);
        let _listing = IdleGuard { connections: self, place };
        receiver.await.unwrap_or(CloseReason::TimedOut)
    }

    pub fn close_oldest(&self) {
        if let Some(connection) = self.take_oldest(LEAST_IDLE_TIME) {
            let _ = connection.send(CloseReason::MakeRoom);
        }
    }

    pub fn close_older_than(&self, idle_timeout: Duration) {
        while let Some(connection) = self.take_oldest(idle_timeout) {
            let _ = connection.send(CloseReason::TimedOut);
        }
    }

    fn take_oldest(&self, least_idle_time: Duration) -> Option<oneshot::Sender<CloseReason>> {
        let mut list = self.list.lock();
        let oldest = list.first_entry()?;
        let (idle_since, _) = oldest.key();
        (idle_since.elapsed() >= least_idle_time).then(|| oldest.remove())
    }
}

impl Drop for IdleGuard<'_> {
    fn drop(&mut self) {
        self.connections.list.lock().remove(&self.place);
    }
}
