//! One budget, in bytes, for all requests and replies in flight: `server.buffer_size`.
//!
//! A row is sent from its entry, so a thousand replies of one row take its memory once, and none
//! while the local tier has it. Rows therefore count against the budget by how far all that exist
//! exceed `cache.local_size`. All other bytes are reserved, and returned when their [`Share`] is dropped.
//!
//! An eighth of the budget is kept for the bodies of writes. One client may hold a quarter of it in bodies and in large
//! replies that were loaded for it, and another quarter in the large values of its streams.
//!
//! When something has to wait or is refused, [`Budget::shortage`] tells the connections, and those
//! whose clients have stopped reading are closed.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};

use super::{Charge, Client, Shares, Ticket};

/// Memory belongs to the process, so it has one budget.
pub static BUDGET: Budget = Budget::new();

/// The budget has these bytes too. These two only note whose they are.
static HELD_BY_CLIENTS: LazyLock<Shares> = LazyLock::new(|| Shares::new(usize::MAX));
static WATCHED_BY_CLIENTS: LazyLock<Shares> = LazyLock::new(|| Shares::new(usize::MAX));

/// Whoever is first in line looks this often, so that freeing memory need not wake anyone.
const LOOK_INTERVAL: Duration = Duration::from_millis(2);

pub struct Budget {
    buffer_size: AtomicUsize,
    local_size: AtomicUsize,
    reserved: AtomicUsize,
    /// What is taken of the part that is kept for writes.
    reserved_by_writes: AtomicUsize,
    /// What all entries take, in the local tier or not.
    entries: AtomicUsize,
    /// Those who wait for a share are served in order.
    line: Mutex<()>,
    shortage: Notify,
}

pub struct Share {
    counter: &'static AtomicUsize,
    bytes: usize,
}

impl Budget {
    const fn new() -> Self {
        Self {
            buffer_size: AtomicUsize::new(0),
            local_size: AtomicUsize::new(0),
            reserved: AtomicUsize::new(0),
            reserved_by_writes: AtomicUsize::new(0),
            entries: AtomicUsize::new(0),
            line: Mutex::const_new(()),
            shortage: Notify::const_new(),
        }
    }

    pub fn set_sizes(&self, buffer_size: ByteSize, local_size: ByteSize) {
        self.buffer_size.store(buffer_size.as_u64() as usize, Relaxed);
        self.local_size.store(local_size.as_u64() as usize, Relaxed);
    }

    pub fn size(&self) -> usize {
        self.buffer_size.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        self.reserved.load(Relaxed) + self.entries.load(Relaxed).saturating_sub(self.local_size.load(Relaxed))
    }

    pub fn add_entry(&self, bytes: usize) {
        self.entries.fetch_add(bytes, Relaxed);
    }

    pub fn remove_entry(&self, bytes: usize) {
        self.entries.fetch_sub(bytes, Relaxed);
    }

    /// Whether more rows may be loaded. Shares leave them an eighth of the budget.
    pub fn has_room(&self) -> bool {
        self.used() < self.size() - self.size() / 8
    }

    pub async fn wait_for_room(&self, patience: Duration) -> bool {
        let wait = async {
            while !self.has_room() {
                self.shortage.notify_waiters();
                sleep(LOOK_INTERVAL).await;
            }
        };
        timeout(patience, wait).await.is_ok()
    }

    /// A share for a buffer that nobody needs. It is given while three quarters of the budget are free.
    pub fn surplus(&'static self, bytes: usize) -> Option<Share> {
        self.share_within(bytes, self.size() / 4)
    }

    /// A share for something that ranks below requests. It is given while half of the budget is free.
    pub fn spare(&'static self, bytes: usize) -> Option<Share> {
        self.share_within(bytes, self.size() / 2)
    }

    /// A share for a request, at once or not at all.
    pub fn try_reserve(&'static self, bytes: usize) -> Option<Share> {
        let share = self.share_within(bytes, self.size() / 4 * 3);
        if share.is_none() {
            self.shortage.notify_waiters();
        }
        share
    }

    /// Notes that `client` holds these bytes, unless it has its part already.
    pub fn hold_for(&self, client: Option<Client>, bytes: usize) -> Option<Ticket> {
        let ticket = HELD_BY_CLIENTS.try_take(Charge::up_to(self.size() / 4, client), bytes);
        if ticket.is_none() {
            self.shortage.notify_waiters();
        }
        ticket
    }

    /// The same for the value of a stream. Those count apart, so that they leave a client its reads.
    pub fn watch_for(&self, client: Option<Client>, bytes: usize) -> Option<Ticket> {
        WATCHED_BY_CLIENTS.try_take(Charge::up_to(self.size() / 4, client), bytes)
    }

    /// A share for the body of a write, after waiting in line for up to `patience`.
    pub async fn reserve(&'static self, bytes: usize, patience: Duration) -> Option<Share> {
        let wait = async {
            let _first_in_line = self.line.lock().await;
            loop {
                match self.try_reserve(bytes).or_else(|| self.kept_for_writes(bytes)) {
                    Some(share) => return share,
                    None => sleep(LOOK_INTERVAL).await,
                }
            }
        };
        timeout(patience, wait).await.ok()
    }

    /// A share for bytes that already exist and cannot be refused, such as the reply to a commit.
    pub fn force(&'static self, bytes: usize) -> Share {
        self.reserved.fetch_add(bytes, Relaxed);
        Share { counter: &self.reserved, bytes }
    }

    /// Completes the next time that something waits for memory or is refused it.
    pub async fn shortage(&self) {
        self.shortage.notified().await;
    }

    fn kept_for_writes(&'static self, bytes: usize) -> Option<Share> {
        let share = Share { counter: &self.reserved_by_writes, bytes };
        (share.counter.fetch_add(bytes, Relaxed) + bytes <= self.size() / 8).then_some(share)
    }

    fn share_within(&'static self, bytes: usize, limit: usize) -> Option<Share> {
        let share = self.force(bytes);
        (self.used() <= limit).then_some(share)
    }
}

impl Share {
    pub fn with(self, bytes: Vec<u8>) -> Bytes {
        keeping(bytes, self)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.bytes, Relaxed);
    }
}

/// A body that keeps `kept` until its last byte has been sent.
pub fn keeping(bytes: impl AsRef<[u8]> + Send + 'static, kept: impl Send + 'static) -> Bytes {
    struct Keeping<B, K>(B, K);
    impl<B: AsRef<[u8]>, K> AsRef<[u8]> for Keeping<B, K> {
        fn as_ref(&self) -> &[u8] {
            self.0.as_ref()
        }
    }
    Bytes::from_owner(Keeping(bytes, kept))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_leave_room_for_rows_and_rows_count_only_beyond_the_local_tier() {
        static SMALL: Budget = Budget::new();
        SMALL.set_sizes(ByteSize(100), ByteSize(1000));
        SMALL.add_entry(1000);
        let copy = SMALL.spare(50).unwrap().with(Vec::new());
        assert!(SMALL.spare(1).is_none());
        let request = SMALL.try_reserve(25).unwrap();
        assert!(SMALL.try_reserve(1).is_none() && SMALL.has_room());
        SMALL.add_entry(25);
        assert!(
            !SMALL.has_room() && SMALL.kept_for_writes(12).is_some() && SMALL.kept_for_writes(13).is_none()
        );
        drop((copy, request));
        assert_eq!(SMALL.used(), 25);
    }
}
