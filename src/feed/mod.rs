//! The feed: what this instance knows of changes, and for how recent a moment it can vouch.
//!
//! Triggers log changed keys inside the writers' transactions, and each instance polls that log.
//! A poll is also a proof: every commit made before it was sent is known. All that is known is one
//! immutable [`View`], replaced as a whole, so a read needs a single atomic load.

mod gate;
mod held;
pub mod install;
mod ledger;
#[cfg(test)]
mod model;
mod poll;
mod problem;
mod scan;
mod upkeep;
mod view;

use std::sync::Arc;
use std::time::Instant;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};

use self::problem::Problem;
pub use self::view::View;
use crate::config::Config;
use crate::key::KeyHash;
use crate::postgres::{self, Changes, Plan, Postgres};

pub struct Feed {
    config: Arc<Config>,
    postgres: Arc<Postgres>,
    view: ArcSwap<View>,
    /// Held while the view is replaced, so that no change to it is lost.
    publishing: Mutex<()>,
    /// The latest inspections, which the next poll confirms or outdates.
    plans: ArcSwap<Vec<Arc<Plan>>>,
    /// When the last poll that has ended was sent, and its error.
    attempts: watch::Sender<(Instant, Option<postgres::Error>)>,
    poll_now: Notify,
    /// The catalog, the incarnation or the success of polls has changed.
    tend_now: Notify,
    /// Gates scan one page at a time between them.
    scanning: Semaphore,
    /// A poll has failed, so the address may lead to a better server by now.
    dial_now: Notify,
    repair_problem: Problem,
    prune_problem: Problem,
    /// One for each resource.
    scan_problems: Vec<Problem>,
}

impl Feed {
    /// Installs what is missing, and makes the first poll.
    pub async fn start(config: Arc<Config>, postgres: Arc<Postgres>) -> Result<Self, postgres::Error> {
        let plans = install::prepare(&config, &postgres).await?;
        let feed = Self {
            view: ArcSwap::from_pointee(View::new(plans.len(), ledger::SLOTS)),
            publishing: Mutex::new(()),
            plans: ArcSwap::from_pointee(plans.into_iter().map(Arc::new).collect()),
            attempts: watch::Sender::new((Instant::now(), None)),
            poll_now: Notify::new(),
            tend_now: Notify::new(),
            scanning: Semaphore::new(1),
            dial_now: Notify::new(),
            repair_problem: Problem::default(),
            prune_problem: Problem::default(),
            scan_problems: config.resources.iter().map(|_| Problem::default()).collect(),
            config,
            postgres,
        };
        feed.poll(Instant::now()).await?;
        Ok(feed)
    }

    /// Polls, repairs, prunes and builds gates. Never returns.
    pub async fn run(&self) {
        let gates = self.config.resources.iter().map(|resource| self.keep_gate(resource));
        tokio::join!(
            self.keep_polling(),
            self.keep_dialling(),
            self.report(),
            self.tend(),
            self.prune(),
            futures_util::future::join_all(gates)
        );
    }

    /// For a moment's use. To keep it across an `await`, use [`Self::kept_view`].
    pub fn view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    pub fn kept_view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// Whether `view` knows every commit made more than `feed.max_lag` before `arrival`.
    pub fn vouches(&self, view: &View, arrival: Instant) -> bool {
        arrival <= view.proven_at + self.config.feed.max_lag
    }

    /// Waits until every commit made before `moment` is known, and says whether it came to that.
    /// All who wait share one poll.
    pub async fn catch_up(&self, moment: Instant) -> bool {
        let mut attempts = self.attempts.subscribe();
        if self.vouches(&self.view(), moment) {
            self.poll_now.notify_one();
            let polled = async { attempts.wait_for(|(sent, _)| *sent > moment).await.is_ok() };
            let _ = tokio::time::timeout(self.config.feed.max_lag, polled).await;
        }
        self.view().proven_at > moment
    }

    /// Returns once this instance can no longer serve what `changes`, just committed, replaced.
    /// If no poll confirms them, their keys are held until one does.
    pub async fn absorb(&self, changes: &Changes) {
        let committed = Instant::now();
        if changes.as_ref().is_some_and(Vec::is_empty) || self.catch_up(committed).await {
            return;
        }
        let _publishing = self.publishing.lock();
        self.view().hold(changes, committed);
    }

    /// A load has met another primary, so all that is cached may be old. Nothing is served from it, even
    /// marked, until a later poll succeeds.
    pub fn doubt_everything(&self) {
        let _publishing = self.publishing.lock();
        self.view().hold(&None, Instant::now());
    }

    /// These keys were read from Postgres, which may have shown changes that no poll has reported.
    pub fn note_reloads(&self, resource: usize, keys: impl Iterator<Item = KeyHash>) {
        let _publishing = self.publishing.lock();
        self.view().note_reloads(resource, keys, Instant::now());
    }

    fn poll_error(&self) -> Option<postgres::Error> {
        self.attempts.borrow().1.clone()
    }

    fn publish(&self, next: impl FnOnce(&View) -> View) {
        let _publishing = self.publishing.lock();
        self.view.store(Arc::new(next(&self.kept_view())));
    }
}
