//! Whether a connection is busy, idle or stalled.
//!
//! Requests and writes only set flags and counters. The connection looks at them a few times a
//! second, so a request needs no timer and no reading of the clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hyper::Response;
use tokio::time::{Instant, sleep};

use super::{Endless, SEND_TIMEOUT};
use crate::admission::BUDGET;

/// While memory is short, a client that has taken nothing for this long is dropped.
const SEND_TIMEOUT_IN_SHORTAGE: Duration = Duration::from_secs(1);

/// A connection that has only endless replies is looked at this seldom, as there may be thousands.
const ENDLESS_PERIOD: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Activity {
    /// The requests whose replies have not ended.
    open_requests: AtomicUsize,
    /// Those of them whose replies are [endless](super::Endless).
    endless_requests: AtomicUsize,
    /// The parts of HTTP/2 replies that are ready, and wait for the socket or for flow control.
    unsent_chunks: AtomicUsize,
    /// Whether the socket is full, so that bytes wait in a buffer of hyper or of TLS.
    is_blocked: AtomicBool,
    /// Whether a request has arrived, or some of a reply has left, since the last look.
    was_used: AtomicBool,
    /// Whether some of a reply has left since the last look.
    has_progressed: AtomicBool,
    /// Whether its table of HTTP/2 headers keeps so much memory that it should be replaced.
    is_worn_out: AtomicBool,
    /// Whether that table holds some of the memory that all connections share.
    holds_allowance: AtomicBool,
}

/// Counts as an open request until it is dropped.
pub struct OpenRequest {
    activity: Arc<Activity>,
    is_endless: bool,
}

impl Activity {
    pub fn open_request(self: &Arc<Self>) -> OpenRequest {
        self.open_requests.fetch_add(1, Relaxed);
        self.was_used.store(true, Relaxed);
        OpenRequest { activity: self.clone(), is_endless: false }
    }

    /// Whether it has an open request whose reply will end by itself.
    pub fn has_ordinary_requests(&self) -> bool {
        self.open_requests.load(Relaxed) > self.endless_requests.load(Relaxed)
    }

    pub fn endless_requests(&self) -> usize {
        self.endless_requests.load(Relaxed)
    }

    fn has_open_requests(&self) -> bool {
        self.open_requests.load(Relaxed) > 0
    }

    pub fn was_used(&self) -> bool {
        self.was_used.load(Relaxed)
    }

    pub fn set_blocked(&self, is_blocked: bool) {
        self.is_blocked.store(is_blocked, Relaxed);
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked.load(Relaxed)
    }

    pub fn wear_out(&self) {
        self.is_worn_out.store(true, Relaxed);
    }

    pub fn is_worn_out(&self) -> bool {
        self.is_worn_out.load(Relaxed)
    }

    pub fn set_holds_allowance(&self, holds: bool) {
        self.holds_allowance.store(holds, Relaxed);
    }

    pub fn holds_allowance(&self) -> bool {
        self.holds_allowance.load(Relaxed)
    }

    pub fn record_progress(&self) {
        self.has_progressed.store(true, Relaxed);
        self.was_used.store(true, Relaxed);
    }

    pub fn add_unsent_chunk(&self) {
        self.unsent_chunks.fetch_add(1, Relaxed);
    }

    pub fn remove_unsent_chunk(&self) {
        self.unsent_chunks.fetch_sub(1, Relaxed);
    }

    fn waits_for_client(&self) -> bool {
        self.is_blocked() || self.unsent_chunks.load(Relaxed) > 0
    }
}

impl OpenRequest {
    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    /// Notes whether its reply is endless, and says so.
    pub fn note_reply<B>(&mut self, reply: &Response<B>) -> bool {
        self.is_endless = reply.extensions().get::<Endless>().is_some();
        if self.is_endless {
            self.activity.endless_requests.fetch_add(1, Relaxed);
        }
        self.is_endless
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        if self.is_endless {
            self.activity.endless_requests.fetch_sub(1, Relaxed);
        }
        self.activity.open_requests.fetch_sub(1, Relaxed);
    }
}

pub enum ConnectionState {
    Busy,
    /// A whole period has passed without a request or a reply.
    Idle,
    /// The client has stopped taking its replies, and must be dropped.
    Stalled,
}

#[derive(Default)]
pub struct Monitor {
    pub activity: Arc<Activity>,
    no_progress_since: Option<Instant>,
}

impl Monitor {
    /// Looks at the connection after `period`, or sooner if memory is short and closing it might help.
    pub async fn state_after(&mut self, period: Duration) -> ConnectionState {
        let is_endless = self.activity.has_open_requests() && !self.activity.has_ordinary_requests();
        let period = if is_endless && self.no_progress_since.is_none() { ENDLESS_PERIOD } else { period };
        let is_suspect = self.time_without_progress() >= SEND_TIMEOUT_IN_SHORTAGE;
        let send_timeout = tokio::select! {
            biased;
            () = BUDGET.shortage(), if is_suspect => SEND_TIMEOUT_IN_SHORTAGE,
            () = sleep(period) => SEND_TIMEOUT,
        };
        let activity = &self.activity;
        let was_used = activity.was_used.swap(false, Relaxed);
        let has_progressed = activity.has_progressed.swap(false, Relaxed);
        let waits_for_client = activity.waits_for_client();
        if !waits_for_client {
            self.no_progress_since = None;
        } else if has_progressed || self.no_progress_since.is_none() {
            self.no_progress_since = Some(Instant::now());
        }

        if self.time_without_progress() >= send_timeout {
            ConnectionState::Stalled
        } else if was_used || waits_for_client || activity.has_open_requests() {
            ConnectionState::Busy
        } else {
            ConnectionState::Idle
        }
    }

    fn time_without_progress(&self) -> Duration {
        self.no_progress_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}
