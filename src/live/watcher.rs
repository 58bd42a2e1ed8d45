//! Keeps one subject current for all who watch it.
//!
//! A watcher judges its value by the same rule as an entry. Once a commit may have changed that value,
//! subscribers get the new one within the bound, or are told that they have not.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, timeout, timeout_at};

use super::alarm::Alarm;
use super::index::{BYTES_PER_TAG, Listing};
use super::spacing::Spacing;
use super::value::Basis;
use super::{Doubt, Live, Message, Value, Watched};
use crate::admission::Ticket;
use crate::cache::{Entry, Failure, Outcome, ResourceCache, Slack, Standing, Subject, Terms};
use crate::membership::scope_in;
use crate::model::{ETag, Moment, Stamp};

/// A load that has waited this long for a connection has failed, and is tried again later.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct Watcher {
    pub live: Arc<Live>,
    cache: Arc<ResourceCache>,
    watched: Watched,
    pub value: watch::Sender<Value>,
    pub alarm: Arc<Alarm>,
}

/// What is known of the value that was last loaded.
struct LastLoad<'a> {
    listing: Listing<'a>,
    /// It reflects every commit before this.
    known_until: Instant,
    /// It must be loaded again then, as it is unwatched or has no capture.
    reload_at: Option<Instant>,
}

impl Watcher {
    pub fn new(live: Arc<Live>, cache: Arc<ResourceCache>, watched: Watched) -> Self {
        let (value, alarm) = Default::default();
        Self { live, cache, watched, value, alarm }
    }

    /// Never returns.
    pub async fn follow(&self) {
        let (mut spacing, mut pause, mut known_until) = (Spacing::default(), Duration::ZERO, Instant::now());
        loop {
            // The box spares a quiet watcher the memory of a load.
            match Box::pin(self.load_in_time(pause, known_until)).await {
                Ok(loaded) => {
                    spacing.loaded(Instant::now());
                    known_until = self.wait_for_change(&loaded).await;
                    // While a tag is held, the rule refuses whatever is loaded.
                    let is_held = loaded.listing.basis.need(&self.live.feed.state()).is_none();
                    let may_churn = self.watched.subject.may_churn() && !loaded.listing.basis.is_unwatched;
                    pause = if is_held || may_churn {
                        spacing.after_change(Instant::now(), self.live.feed.max_lag() / 2)
                    } else {
                        Duration::ZERO
                    };
                }
                Err(doubt) => {
                    self.doubt(doubt);
                    pause = Duration::ZERO;
                    let _ = timeout(spacing.after_failure(), self.alarm.wait()).await;
                }
            }
        }
    }

    /// Loads after `pause`. If that outlasts the bound, it says so meanwhile.
    async fn load_in_time(&self, pause: Duration, known_until: Instant) -> Result<LastLoad<'_>, Doubt> {
        let mut load = pin!(async {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            self.load().await
        });
        if let Ok(loaded) = timeout_at(self.live.due(known_until).into(), &mut load).await {
            return loaded;
        }
        self.doubt(Doubt::Loading);
        load.await
    }

    async fn load(&self) -> Result<LastLoad<'_>, Doubt> {
        let (live, cache, subject) = (&self.live, &self.cache, &self.watched.subject);
        let (resources, _ticket) = (subject.resources(cache.resource()), self.admit().await?);
        let (read_at, state) = (Instant::now(), live.feed.kept_state());
        // Reading without the feed would take a load every moment, for every watcher.
        let stamp = state.stamp(resources).filter(|_| live.vouches(&state)).ok_or(Doubt::Blind)?;
        let known_until = state.polled_at;
        let terms = Terms { slack: Slack::None, client: self.watched.client, ..cache.bounded(&state) };
        drop(state);
        let outcome = cache.read(subject, terms).await;
        let entry = match outcome {
            Outcome::Unavailable(failure) => return Err(failure.into()),
            Outcome::Unverified(_) | Outcome::Fallback => return Err(Failure::Postgres.into()),
            outcome => outcome.into_entry(),
        };
        let entry = entry.as_deref();
        let stamp = entry.map_or(stamp, |entry| entry.stamp);
        // The rule refuses this stamp for good, so loading again at once would gain nothing.
        if stamp == Stamp::default() {
            return Err(Doubt::Blind);
        }
        let (tags, alarm) = (subject.tags(cache.resource(), entry), self.alarm.clone());
        let (ends_at, is_unwatched) =
            entry.map_or((Moment::NEVER, false), |it| (it.ends_at(), it.is_unwatched()));
        let basis = Arc::new(Basis {
            resources: resources.into(),
            stamp,
            tags,
            ends_at,
            is_unwatched,
            read_at,
            alarm,
        });
        let message = self.message(entry, basis.clone())?;
        let ends_with_ttl = subject.freshness(cache.resource()).ends_with_ttl();
        let reload_at = match entry {
            Some(_) if is_unwatched => Some(read_at + live.feed.max_lag() / 2),
            Some(entry) if ends_with_ttl => Some(Instant::now() + entry.time_to_live()),
            _ => None,
        };
        let known_until = if is_unwatched { read_at } else { known_until };
        // It is listed before it is judged, so no poll can come between the two unnoticed.
        let loaded = LastLoad { listing: live.index.list(basis), known_until, reload_at };
        if Instant::now() < live.due(known_until) || !is_unwatched && self.is_current(&loaded) {
            self.show(message);
        }
        Ok(loaded)
    }

    /// Rows are loaded in batches, and what is cached is not loaded at all. Neither needs a ticket.
    async fn admit(&self) -> Result<Option<Ticket>, Failure> {
        let Watched { subject, client, .. } = &self.watched;
        let (standing, _) = self.cache.standing(&self.live.feed.state(), subject);
        let (Subject::Query(query), Standing::Churning | Standing::Missing(_)) = (subject, standing) else {
            return Ok(None);
        };
        self.live
            .loads
            .take(self.cache.charge(query, *client), LONGEST_WAIT)
            .await
            .map(Some)
            .ok_or(Failure::Overloaded)
    }

    /// There is no entry where the gate knows that there is no such row.
    fn message(&self, entry: Option<&Entry>, basis: Arc<Basis>) -> Result<Message, Failure> {
        let Watched { subject, framing, .. } = &self.watched;
        // The body is empty where one object was asked for, and not exactly one row matches.
        let found = entry.filter(|entry| entry.body().is_some_and(|body| !body.is_empty()));
        let etag = found.map_or_else(|| ETag::of(b"null"), |entry| entry.etag);
        let query_bytes = if let Subject::Query(query) = subject { query.weight() } else { 0 };
        let more_bytes = query_bytes + basis.tags.len() * BYTES_PER_TAG;
        let message = Message::new(etag, framing.parts(found.and_then(Entry::body)), basis, more_bytes)?;
        let groups = entry.filter(|_| subject.is_right()).map(scope_in).transpose()?;
        Ok(Message { groups, ..message })
    }

    fn is_current(&self, loaded: &LastLoad) -> bool {
        let state = self.live.feed.state();
        self.live.vouches(&state) && loaded.listing.basis.is_current(&state)
    }

    /// Gives the moment before which the value is known to reflect every commit.
    async fn wait_for_change(&self, loaded: &LastLoad<'_>) -> Instant {
        let mut known_until = loaded.known_until;
        while self.is_current(loaded) {
            let rung = match loaded.reload_at {
                Some(reload_at) => timeout_at(reload_at.into(), self.alarm.wait()).await.ok(),
                None => Some(self.alarm.wait().await),
            };
            // No poll says anything of an unwatched value.
            if !loaded.listing.basis.is_unwatched {
                known_until = known_until.max(rung.unwrap_or_else(Instant::now));
            }
            if rung.is_none() {
                return known_until;
            }
        }
        if !self.live.vouches(&self.live.feed.state()) {
            self.doubt(Doubt::Blind);
        }
        known_until
    }

    fn show(&self, message: Message) {
        self.value.send_if_modified(|value| {
            let is_new = !matches!(value, Value::Current(shown) if shown.etag == message.etag);
            *value = Value::Current(message);
            is_new
        });
    }

    fn doubt(&self, doubt: Doubt) {
        self.value.send_if_modified(|value| {
            let was_doubted = matches!(value, Value::Doubted(_));
            if !was_doubted || doubt != Doubt::Loading {
                *value = Value::Doubted(doubt);
            }
            !was_doubted
        });
    }
}
