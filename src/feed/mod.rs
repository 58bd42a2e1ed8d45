//! The feed: what this instance knows of changes, and for how recent a moment it can vouch.
//!
//! Triggers log changes inside the writers' transactions, and each instance polls that log.
//! A poll is also a proof: every commit made before it was sent is known. All that is known is one
//! immutable [`FeedState`], replaced as a whole, so a read needs a single atomic load.

mod gate;
mod held;
mod history;
pub mod install;
mod ledger;
mod poll;
mod replicas;
mod retry;
mod scan;
mod state;
mod upkeep;
mod watch;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};

use self::history::History;
pub use self::history::{DropCause, Dropped};
use self::install::Needs;
use self::poll::EndedPoll;
pub use self::replicas::{Progress, ReplicaWatch};
use self::retry::LastFailure;
pub use self::state::{FeedState, Inspected};
pub use self::watch::{GateStatus, Watch};
use crate::config::{self, Config, ResourceConfig};
use crate::model::{Key, ResourceId};
use crate::postgres::{self, Changes, Error, Postgres};
use crate::tasks::Tasks;

pub struct Feed {
    pub history: History,
    pub replicas: Vec<ReplicaWatch>,
    settings: config::FeedSection,
    needs: Needs,
    postgres: Postgres,
    state: ArcSwap<FeedState>,
    /// Held while the state is replaced, so that no change to it is lost.
    publishing: Mutex<()>,
    /// The latest inspection of each resource, which the next poll confirms or outdates.
    watched: ArcSwap<Vec<Inspected>>,
    /// The last poll that has ended.
    attempts: tokio::sync::watch::Sender<EndedPoll>,
    /// The state after each poll that succeeds.
    polled: broadcast::Sender<Arc<FeedState>>,
    poll_now: Notify,
    /// The resources whose part of the catalog the next poll is to check, as someone waits for that.
    to_check: Mutex<HashSet<ResourceId>>,
    /// A poll has failed, so the address may lead to a better server by now.
    dial_now: Notify,
    /// Changes when the catalog, the incarnation or the success of polls does.
    news: tokio::sync::watch::Sender<()>,
    /// Resources take turns at each of these, as upkeep may have only two connections.
    scanning: tokio::sync::Mutex<()>,
    inspecting: tokio::sync::Mutex<()>,
    repair_problem: LastFailure,
    prune_problem: LastFailure,
}

impl Feed {
    /// A feed that knows nothing. Have it [`Self::watch`] the resources, and then [`Self::start`] it.
    pub fn new(config: &Config, postgres: Postgres) -> Self {
        Self {
            history: History::default(),
            replicas: postgres.replicas.iter().map(|replica| ReplicaWatch::new(replica, config)).collect(),
            settings: config.feed.clone(),
            needs: Needs::of(config),
            postgres,
            state: ArcSwap::from_pointee(FeedState::new(ledger::SLOTS)),
            publishing: Mutex::new(()),
            watched: ArcSwap::default(),
            attempts: tokio::sync::watch::Sender::new(EndedPoll { sent: Instant::now(), error: None }),
            polled: broadcast::Sender::new(16),
            poll_now: Notify::new(),
            to_check: Mutex::default(),
            dial_now: Notify::new(),
            news: tokio::sync::watch::Sender::new(()),
            scanning: tokio::sync::Mutex::new(()),
            inspecting: tokio::sync::Mutex::new(()),
            repair_problem: LastFailure::default(),
            prune_problem: LastFailure::default(),
        }
    }

    /// Makes the first poll, and goes on polling, repairing and pruning for as long as `tasks` run.
    pub async fn start(self: &Arc<Self>, tasks: &mut Tasks) -> Result<(), Error> {
        let mut retries = 0..postgres::TIMEOUTS_BEFORE_GAP;
        while let Err(error) = poll::poll(self, Instant::now()).await {
            if !error.is_out_of_time() || retries.next().is_none() {
                return Err(error);
            }
        }
        let feed = self.clone();
        tasks.spawn(async move {
            tokio::join!(
                poll::keep_polling(&feed),
                poll::keep_dialling(&feed),
                poll::keep_reporting(&feed),
                join_all(feed.replicas.iter().map(|watch| watch.keep_asking(&feed))),
                upkeep::keep_repairing(&feed),
                upkeep::keep_pruning(&feed)
            );
        });
        Ok(())
    }

    /// Adds a resource to the polls that are sent from now on. Its upkeep runs for as long as `tasks` do.
    pub fn watch(self: &Arc<Self>, inspected: Inspected, tasks: &mut Tasks) -> Arc<Watch> {
        self.watched.rcu(|watched| [watched.as_slice(), std::slice::from_ref(&inspected)].concat());
        Watch::start(self.clone(), inspected.resource, tasks)
    }

    /// For a moment's use. To keep it across an `await`, use [`Self::kept_state`].
    pub fn state(&self) -> Guard<Arc<FeedState>> {
        self.state.load()
    }

    pub fn kept_state(&self) -> Arc<FeedState> {
        self.state.load_full()
    }

    /// Gives the state after each poll from now on.
    pub fn polls(&self) -> broadcast::Receiver<Arc<FeedState>> {
        self.polled.subscribe()
    }

    pub fn max_lag(&self) -> Duration {
        self.settings.max_lag
    }

    /// Whether `state` knows every commit made more than `feed.max_lag` before `arrival`.
    pub fn vouches(&self, state: &FeedState, arrival: Instant) -> bool {
        arrival <= state.proven_at + self.settings.max_lag
    }

    /// Any one replica that `is_far_enough` in the history that `state` follows.
    pub fn choose_replica(
        &self,
        state: &FeedState,
        is_far_enough: impl Fn(&Progress) -> bool,
    ) -> Option<(&ReplicaWatch, Progress)> {
        let usable = self.replicas.iter().filter_map(|watch| Some((watch, watch.progress(state).ok()?)));
        fastrand::choice(Vec::from_iter(usable.filter(|(_, progress)| is_far_enough(progress))))
    }

    /// Waits until every commit made so far is known, with its effect on the catalog of `resources`, and
    /// says whether it came to that. All who wait share one poll.
    pub async fn catch_up(&self, resources: &[ResourceId]) -> bool {
        let mut attempts = self.attempts.subscribe();
        self.to_check.lock().extend(resources);
        let moment = Instant::now();
        if self.vouches(&self.state(), moment) {
            self.poll_now.notify_one();
            let polled = async { attempts.wait_for(|attempt| attempt.sent > moment).await.is_ok() };
            let _ = tokio::time::timeout(self.settings.max_lag, polled).await;
        }
        let state = self.state();
        state.polled_at > moment && resources.iter().all(|resource| state.knows(*resource, moment))
    }

    /// Returns once this instance can no longer serve what `changes`, just committed, replaced. `written`
    /// are the resources on the table. If no poll confirms the changes, their tags are held until one does.
    pub async fn absorb(&self, changes: &Changes, written: &[ResourceId]) {
        let committed = Instant::now();
        self.state().note_write(changes, committed);
        if changes.is_empty() || self.catch_up(written).await {
            return;
        }
        let _publishing = self.publishing.lock();
        self.state().hold(changes, committed);
    }

    /// Postgres has refused a load, perhaps as the table has changed. So the next poll checks the catalog.
    pub fn check_soon(&self, resource: ResourceId) {
        self.to_check.lock().insert(resource);
    }

    /// A load has met another primary, so all that is cached may be old. Nothing is served from it, even
    /// marked, until a later poll succeeds.
    pub fn doubt_everything(&self) {
        let _publishing = self.publishing.lock();
        self.state().hold(&Changes::Unknown, Instant::now());
    }

    /// These keys were read from Postgres, which may have shown changes that no poll has reported.
    pub fn note_reloads(&self, resource: &ResourceConfig, keys: &[&Key]) {
        let _publishing = self.publishing.lock();
        self.state().note_reloads(resource, keys, Instant::now());
    }

    /// Waits for a poll that is sent from now on, however far behind the feed is.
    pub async fn next_poll(&self) -> Result<(), Error> {
        let (now, mut attempts) = (Instant::now(), self.attempts.subscribe());
        self.poll_now.notify_one();
        match attempts.wait_for(|attempt| attempt.sent > now).await {
            Ok(attempt) => attempt.error.clone().map_or(Ok(()), Err),
            Err(_) => Err(Error::Silent),
        }
    }

    /// Why the feed cannot vouch, if it cannot.
    pub fn problem(&self) -> Option<String> {
        if self.vouches(&self.state(), Instant::now()) {
            return None;
        }
        Some(self.poll_error().map_or("the last poll has not returned".into(), |error| error.to_string()))
    }

    /// Whether the log has met its cap, so that nothing is cached until it is repaired.
    pub fn is_log_full(&self) -> bool {
        let state = self.state();
        state.overflowed && state.cursor.is_some()
    }

    /// Whether the last poll met a server that takes no writes.
    pub fn is_read_only(&self) -> bool {
        matches!(self.poll_error(), Some(Error::ReadOnly))
    }

    /// Why repairs or pruning are failing, if they are.
    pub fn upkeep_problem(&self) -> Option<String> {
        self.repair_problem.get().or(self.prune_problem.get())
    }

    fn poll_error(&self) -> Option<Error> {
        self.attempts.borrow().error.clone()
    }

    fn publish(&self, next: impl FnOnce(&FeedState) -> FeedState) {
        let _publishing = self.publishing.lock();
        self.state.store(Arc::new(next(&self.kept_state())));
    }
}
