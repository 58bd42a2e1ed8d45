//! The read path.
//!
//! ```text
//! can the feed vouch? ─yes→ local → Bloom gate → loader → Redis → Postgres
//!                     └no──────────────────────→ loader ────────→ Postgres
//! the load failed → an entry not known to be old, marked → the fallback, marked → 503
//! ```

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::entry::unix_millis;
use super::flight::{Ask, Landing, Ticket};
use super::{Cache, Entry, Failure, Outcome};
use crate::feed::View;
use crate::key::Key;
use crate::resource::{Consistency, Resource};

/// A read that waits for a load.
pub struct Pending {
    ticket: Ticket,
    consistency: Consistency,
    arrival: Instant,
}

impl Cache {
    /// Answers a bounded read from memory, or starts its load.
    pub fn begin(
        &self,
        view: &View,
        resource: &Resource,
        key: &Key,
        arrival: Instant,
    ) -> Result<Outcome, Pending> {
        let vouched = self.stores.feed.vouches(view, arrival);
        match self.look(view, resource, key, vouched, Consistency::Bounded) {
            Ok(outcome) => Ok(self.count(resource, outcome)),
            Err(ask) => Err(Pending {
                ticket: self.submit_one(resource, ask),
                consistency: Consistency::Bounded,
                arrival,
            }),
        }
    }

    /// Reads several keys, with one trip to Redis and one query for all that miss.
    pub async fn read(
        &self,
        resource: &Resource,
        keys: &[Key],
        consistency: Consistency,
        arrival: Instant,
    ) -> Vec<Outcome> {
        let feed = &self.stores.feed;
        let vouched = match consistency {
            Consistency::Bounded => feed.vouches(&feed.view(), arrival),
            Consistency::Strict => resource.capture && feed.catch_up(arrival).await,
        };
        let mut asks = Vec::new();
        let view = feed.view();
        let looks = keys
            .iter()
            .map(|key| self.look(&view, resource, key, vouched, consistency).map_err(|ask| asks.push(ask)));
        let answers: Vec<_> = looks.collect();
        drop(view);

        let mut tickets = self.submit(resource, asks).into_iter();
        let mut outcomes = Vec::with_capacity(keys.len());
        let arrival = Instant::now();
        for answer in answers {
            outcomes.extend(match answer {
                Ok(outcome) => Some(self.count(resource, outcome)),
                Err(()) => match tickets.next() {
                    Some(ticket) => {
                        Some(self.finish(resource, Pending { ticket, consistency, arrival }).await)
                    }
                    None => None,
                },
            });
        }
        outcomes
    }

    /// What memory can answer, or else what to ask of the loader.
    fn look(
        &self,
        view: &View,
        resource: &Resource,
        key: &Key,
        vouched: bool,
        consistency: Consistency,
    ) -> Result<Outcome, Ask> {
        let hash = key.hash();
        let Some(need) = view.need(resource.index, hash).filter(|_| vouched) else {
            // In an outage the load would fail at once, and lead to the same entry.
            let early = self
                .is_blocked(resource)
                .then(|| self.unverified(resource, key, None, consistency))
                .flatten();
            return early.ok_or_else(|| Ask::new(key, None));
        };
        if let Some(entry) = self.local.get(resource.index, key) {
            let now = unix_millis();
            if entry.answers(resource, need, now) {
                if entry.claims_refresh(now) {
                    self.submit_one(resource, Ask::refresh(key, need, entry.clone()));
                }
                return Ok(Outcome::Local(entry));
            }
        }
        if view.rules_out(resource.index, hash) {
            return Ok(Outcome::Bloom);
        }
        Err(Ask::new(key, Some(need)))
    }

    pub async fn finish(&self, resource: &Resource, pending: Pending) -> Outcome {
        let Pending { ticket, consistency, arrival } = pending;
        let outcome = match ticket.landing(arrival + self.stores.config.database.timeout).await {
            Landing::Local(entry) => Outcome::Local(entry),
            Landing::Redis(entry) => Outcome::Redis(entry),
            Landing::Postgres(entry) if ticket.is_shared => Outcome::Collapsed(entry),
            Landing::Postgres(entry) => Outcome::Postgres(entry),
            Landing::Failed(failure, salvage) => self
                .unverified(resource, ticket.key(), salvage, consistency)
                .unwrap_or_else(|| last_resort(resource, failure, consistency)),
        };
        self.count(resource, outcome)
    }

    /// The answer for any key of a resource that is refused.
    pub fn refuse(&self, resource: &Resource, consistency: Consistency) -> Outcome {
        self.count(resource, last_resort(resource, Failure::Schema, consistency))
    }

    /// The local entry, or else the one salvaged from Redis, if all that is known now still accepts it.
    fn unverified(
        &self,
        resource: &Resource,
        key: &Key,
        salvage: Option<Arc<Entry>>,
        consistency: Consistency,
    ) -> Option<Outcome> {
        let need = self.stores.feed.view().need(resource.index, key.hash())?;
        let entry =
            self.local.get(resource.index, key).filter(|entry| need.accepts(entry.stamp)).or(salvage)?;
        let will_do = consistency == Consistency::Bounded
            && need.accepts(entry.stamp)
            && !entry.is_expired(unix_millis(), resource.cache.stale_if_error);
        will_do.then_some(Outcome::Unverified(entry))
    }

    /// Loads the `warm` keys that are absent or superseded, and refreshes those that have expired.
    pub async fn warm(&self) {
        let resources = self.stores.config.resources.iter().filter(|resource| !resource.warm.is_empty());
        let loads = resources.map(|resource| {
            let (view, now) = (self.stores.feed.view(), Instant::now());
            let can_cache = self.stores.feed.vouches(&view, now) && view.stamp(resource.index).is_some();
            let kind = view.shape(resource.index).filter(|_| can_cache).map(|shape| shape.key_kind);
            let keys = resource.warm.iter().filter_map(|id| kind?.parse(id.as_bytes()).ok());
            let asks =
                keys.filter_map(|key| self.look(&view, resource, &key, true, Consistency::Bounded).err());
            let tickets = self.submit(resource, asks.collect());
            async move {
                for ticket in tickets {
                    ticket.landing(now + self.stores.config.database.timeout).await;
                }
            }
        });
        join_all(loads).await;
    }

    fn count(&self, resource: &Resource, outcome: Outcome) -> Outcome {
        self.lanes[resource.index].reads[outcome.source()].increment(1);
        outcome
    }
}

fn last_resort(resource: &Resource, failure: Failure, consistency: Consistency) -> Outcome {
    match (&resource.fallback, consistency) {
        (Some(_), Consistency::Bounded) => Outcome::Fallback,
        _ => Outcome::Unavailable(failure),
    }
}
