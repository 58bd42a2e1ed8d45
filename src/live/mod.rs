//! Live reads: a read that is repeated whenever its tags are marked.
//!
//! ```text
//! poll ── the tags that it marked ─→ index ─→ watcher ── one load, one buffer ─→ all its subscribers
//! ```
//!
//! A watcher holds only its latest [`Value`], and sends that whole. So a slow subscriber skips to the
//! latest, and one that reconnects needs nothing replayed. A watcher whose tags stay unmarked does nothing.

mod alarm;
mod index;
mod spacing;
mod value;
mod watcher;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::gauge;
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use tokio::time::timeout_at;

use self::index::Index;
pub use self::value::{Doubt, Message, Value};
use self::watcher::Watcher;
use crate::admission::{Client, Shares};
use crate::cache::{Framing, ResourceCache, Subject};
use crate::feed::{Feed, FeedState};
use crate::model::{Key, ResourceId};
use crate::telemetry::metrics::WATCHERS;

/// The resources that a subject is made from, its key, and how it is presented.
type WatcherId = (Vec<ResourceId>, Key, Framing);

/// What a watcher keeps current.
pub struct Watched {
    pub subject: Subject,
    pub framing: Framing,
    /// Whom its loads count against: the first who asked for it.
    pub client: Option<Client>,
}

pub struct Live {
    feed: Arc<Feed>,
    watchers: Mutex<HashMap<WatcherId, Arc<Watcher>>>,
    index: Index,
    /// One change can wake thousands of watchers, and no rate limit holds back their loads. So they wait here, where
    /// they can wait longer than a request, and leave some connections to ordinary reads.
    loads: Shares,
}

/// Its watcher ends when the last of these is dropped.
pub type Subscription = watch::Receiver<Value>;

impl Live {
    pub fn new(feed: Arc<Feed>, query_connections: usize) -> Self {
        gauge!(WATCHERS).set(0);
        Self {
            feed,
            watchers: Mutex::default(),
            index: Index::default(),
            loads: Shares::for_queries((2 * query_connections).div_ceil(3)),
        }
    }

    /// Joins the watcher of what is `watched`. Where there is none, the caller must `pay` for a new one first.
    pub fn subscribe<E>(
        self: &Arc<Self>,
        cache: &Arc<ResourceCache>,
        watched: Watched,
        pay: impl FnOnce() -> Result<(), E>,
    ) -> Result<Subscription, E> {
        let id = (
            watched.subject.resources(cache.resource()).to_vec(),
            watched.subject.key().clone(),
            watched.framing,
        );
        let mut watchers = self.watchers.lock();
        if let Some(watcher) = watchers.get(&id) {
            return Ok(watcher.value.subscribe());
        }
        pay()?;
        let watcher = Arc::new(Watcher::new(self.clone(), cache.clone(), watched));
        let subscription = watcher.value.subscribe();
        watchers.insert(id.clone(), watcher.clone());
        gauge!(WATCHERS).set(watchers.len() as f64);
        tokio::spawn(async move {
            let live = &watcher.live;
            tokio::select! {
                () = watcher.follow() => {}
                () = live.until_unwatched(&id, &watcher) => {}
            }
        });
        Ok(subscription)
    }

    /// Whether a read that arrived at `arrival` could have been given `message`. If not, its watcher loads again.
    pub fn confirm(&self, message: &Message, arrival: Instant) -> bool {
        let (basis, state) = (&message.basis, self.feed.state());
        let is_confirmed = basis.read_at >= arrival || basis.is_current(&state);
        if !is_confirmed {
            basis.alarm.ring(state.polled_at);
        }
        is_confirmed
    }

    async fn until_unwatched(&self, id: &WatcherId, watcher: &Watcher) {
        loop {
            watcher.value.closed().await;
            // Under the lock, so that nobody joins it in between.
            let mut watchers = self.watchers.lock();
            if watcher.value.is_closed() {
                watchers.remove(id);
                return gauge!(WATCHERS).set(watchers.len() as f64);
            }
        }
    }

    /// The part of the bound that is left for an event to reach its client.
    pub fn margin(&self) -> Duration {
        self.feed.max_lag() / 10
    }

    /// When subscribers must be told that a value may be stale, if it is only known to reflect the commits
    /// before `known_until`.
    fn due(&self, known_until: Instant) -> Instant {
        known_until + self.feed.max_lag() - self.margin()
    }

    /// If not, every watcher is in doubt, or is about to be.
    pub fn sees_changes(&self) -> bool {
        self.vouches(&self.feed.state())
    }

    fn vouches(&self, state: &FeedState) -> bool {
        Instant::now() < self.due(state.proven_at)
    }

    /// Wakes the watchers that each poll concerns, and all while the feed is behind and when it catches up. Never returns.
    pub async fn keep_waking(self: Arc<Self>) {
        let (mut polls, mut before) = (self.feed.polls(), self.feed.kept_state());
        let mut is_behind = false;
        loop {
            let deadline =
                if is_behind { Instant::now() + self.feed.max_lag() } else { self.due(before.proven_at) };
            let (now, has_missed_some) = match timeout_at(deadline.into(), polls.recv()).await {
                Ok(Ok(now)) => (now, false),
                Ok(Err(RecvError::Lagged(_) | RecvError::Closed)) => (self.feed.kept_state(), true),
                Err(_) => (before.clone(), false),
            };
            let was_behind = std::mem::replace(&mut is_behind, !self.vouches(&now));
            match &now.marked {
                Some(tags) if !(has_missed_some || is_behind || was_behind) => {
                    self.index.wake(tags, now.clock, before.polled_at);
                    self.wake_after_floors(&before, &now);
                }
                _ => self.wake_where(|_| true, before.proven_at),
            }
            before = now;
        }
    }

    /// A new floor or epoch concerns every entry of its resource.
    fn wake_after_floors(&self, before: &FeedState, now: &FeedState) {
        let ids = before.resources().map(|inspected| inspected.resource.id);
        let changed: Vec<_> = ids.filter(|id| before.least_need(&[*id]) != now.least_need(&[*id])).collect();
        if !changed.is_empty() {
            self.wake_where(|resources| resources.iter().any(|id| changed.contains(id)), before.proven_at);
        }
    }

    fn wake_where(&self, is_concerned: impl Fn(&[ResourceId]) -> bool, known_until: Instant) {
        for ((resources, ..), watcher) in self.watchers.lock().iter() {
            if is_concerned(resources) {
                watcher.alarm.ring(known_until);
            }
        }
    }
}
