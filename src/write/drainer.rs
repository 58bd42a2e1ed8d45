//! Applies what waits in the write-behind queues, and looks after what a restore or a move left there.
//!
//! An entry leaves its queue only after its receipt is committed, and a receipt keeps it from being
//! applied again, so a drainer may die at any point.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use metrics::{counter, gauge};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Writer;
use super::backlog::{Backlog, Owner, backlogs};
use super::stream::{Pause, Stream};
use crate::config::WritePolicy;
use crate::feed::FeedState;
use crate::redis::{QueueSize, Redis};
use crate::telemetry::metrics::{QUEUE_REFUSALS, WRITE_QUEUE};

/// One resource drains this long before the others get a turn.
const TURN: Duration = Duration::from_secs(1);
/// How often to look for writes that another instance queued and left.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// The same where nothing is configured to queue, and only an earlier configuration's may be left.
const RARE_LOOK_INTERVAL: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Drainer {
    pub wake: Notify,
    queues: Mutex<HashMap<String, QueueState>>,
    /// By resource, what to say of writes that wait where this instance does not apply them.
    stranded: Mutex<HashMap<String, String>>,
}

#[derive(Clone, Default)]
struct QueueState {
    size: QueueSize,
    pause: Option<String>,
}

#[derive(PartialEq)]
enum Progress {
    Emptied,
    MoreIsLeft,
}

/// The installations that Redis had when this database had the installation `of`.
#[derive(Default)]
struct Scan {
    of: String,
    found: Vec<String>,
}

impl Writer {
    /// The length of a resource's queue when it was last seen, and why writes are not being applied.
    pub fn backlog(&self, resource: &str) -> (u64, Option<String>) {
        let QueueState { size, pause } =
            self.drainer.queues.lock().get(resource).cloned().unwrap_or_default();
        (size.writes, pause.or_else(|| self.drainer.stranded.lock().get(resource).cloned()))
    }

    /// Whether a resource's queue took no more writes when it was last seen.
    pub fn is_queue_full(&self, resource: &str) -> bool {
        let is_full =
            |size: QueueSize, most: QueueSize| size.writes >= most.writes || size.bytes >= most.bytes;
        self.drainer.queues.lock().get(resource).is_some_and(|queue| is_full(queue.size, self.queue_limit()))
    }

    /// Gives a queue its metrics before it has a write.
    pub(super) fn expect_queue(&self, resource: &str) {
        let length = self.drainer.queues.lock().entry(resource.into()).or_default().size.writes;
        gauge!(WRITE_QUEUE, "resource" => resource.to_owned()).set(length as f64);
        counter!(QUEUE_REFUSALS, "resource" => resource.to_owned()).increment(0);
    }

    /// Drains every queue of this database, also those of resources that are gone. Never returns.
    pub async fn keep_draining(self: Arc<Self>, redis: Arc<Redis>) {
        tokio::join!(self.drain_in_turns(&redis), self.keep_surveying(&redis));
    }

    async fn drain_in_turns(&self, redis: &Redis) {
        loop {
            let state = self.feed.kept_state();
            let resources = match self.queue(&state) {
                Ok(queue) => queue.resources().await.unwrap_or_default(),
                Err(_) => Vec::new(),
            };
            let turns = resources.iter().map(|resource| async {
                let progress = self.drain(redis, &state, resource).await;
                if let Err(pause) = &progress {
                    self.note(resource, Some(pause.to_string()));
                    sleep(PAUSE).await;
                }
                progress.ok()
            });
            if !join_all(turns).await.contains(&Some(Progress::MoreIsLeft)) {
                let queues_writes = state.resources().any(|one| one.resource.write == WritePolicy::Behind);
                let interval = if queues_writes { LOOK_INTERVAL } else { RARE_LOOK_INTERVAL };
                let _ = timeout(interval, self.drainer.wake.notified()).await;
            }
        }
    }

    /// Drains one queue for a turn.
    async fn drain(&self, redis: &Redis, state: &FeedState, resource: &str) -> Result<Progress, Pause> {
        let (started, config) = (Instant::now(), &self.config);
        let mut stream = Stream::new(redis, &state.installation, resource);
        loop {
            let size = stream.read().await?;
            self.drainer.queues.lock().entry(resource.into()).or_default().size = size;
            gauge!(WRITE_QUEUE, "resource" => resource.to_owned()).set(size.writes as f64);
            if size.writes == 0 {
                self.note(resource, None);
                return Ok(Progress::Emptied);
            }
            if started.elapsed() > TURN {
                return Ok(Progress::MoreIsLeft);
            }
            let Some(drained) = stream.apply(&self.postgres.writes, config.database.timeout / 4).await?
            else {
                // The instance that has the turn may be stuck at the same write, so a pause stands.
                sleep(PAUSE).await;
                return Ok(Progress::MoreIsLeft);
            };
            self.note(resource, None);
            for receipt in drained.receipts.iter().filter(|receipt| receipt.outcome.is_refusal()) {
                counter!(QUEUE_REFUSALS, "resource" => resource.to_owned()).increment(1);
                tracing::warn!(
                    resource,
                    id = receipt.id,
                    "a queued write was refused; see /_writes?state=refused"
                );
            }
            let served = state.resources().map(|one| &one.resource).find(|served| served.name == resource);
            if let Some(served) = served.filter(|served| !served.counters.is_empty()) {
                let keys = stream.writes.iter().filter_map(|write| write.change.key.as_ref());
                join_all(keys.map(|key| self.forget(state, served, key))).await;
            }
        }
    }

    fn note(&self, resource: &str, pause: Option<String>) {
        let mut queues = self.drainer.queues.lock();
        let known = queues.entry(resource.into()).or_default();
        match (&known.pause, &pause) {
            (before, Some(cause)) if *before != pause => {
                tracing::warn!(resource, cause, "the write-behind queue is paused")
            }
            (Some(_), None) => tracing::info!(resource, "the write-behind queue drains again"),
            _ => {}
        }
        known.pause = pause;
    }

    async fn keep_surveying(&self, redis: &Redis) {
        let interval = self.config.feed.upkeep_interval();
        let (mut scan, mut last_survey, mut problem) = (Scan::default(), SystemTime::now(), None);
        loop {
            let (id, started) = (self.feed.state().installation.id.clone(), SystemTime::now());
            // While either is away, its own warning says so.
            if id.is_empty() || redis.breaker.is_open() || self.postgres.reads.breaker.is_open() {
                sleep(LOOK_INTERVAL).await;
                continue;
            }
            let mut scanned = Ok(());
            if scan.of != id {
                scanned = redis.installations().await.map(|found| scan = Scan { of: id.clone(), found });
            }
            let surveyed =
                self.survey(redis, &id, &scan.found, last_survey).await.and(scanned.map_err(Pause::from));
            let cause = surveyed.err().map(|pause| pause.to_string());
            if let Some(cause) = cause.as_ref().filter(|_| cause != problem) {
                tracing::warn!(
                    cause,
                    "could not look after the queues that a restore or a move may have left"
                );
            }
            (problem, last_survey) = (cause, started);
            sleep(interval).await;
        }
    }

    /// Drains the queues of this database's other installations, reports those of other databases,
    /// and lets receipts expire if nothing has been waiting since `last_survey`.
    async fn survey(
        &self,
        redis: &Redis,
        in_use: &str,
        in_redis: &[String],
        last_survey: SystemTime,
    ) -> Result<(), Pause> {
        let postgres = &self.postgres.writes;
        let backlogs = backlogs(redis, &postgres.installations().await?, in_redis).await?;
        self.report(backlogs.iter().filter(|backlog| backlog.owner == Owner::AnotherDatabase));
        for backlog in &backlogs {
            if backlog.owner == Owner::ThisDatabase && backlog.installation.id != in_use {
                backlog.adopt(postgres, redis).await?;
            }
        }
        if backlogs.iter().all(|backlog| backlog.oldest > last_survey) {
            postgres.expire_queued_receipts().await?;
        }
        Ok(())
    }

    fn report<'a>(&self, backlogs: impl Iterator<Item = &'a Backlog>) {
        let now: HashMap<_, _> =
            backlogs.map(|backlog| (backlog.resource.clone(), backlog.to_string())).collect();
        let mut stranded = self.drainer.stranded.lock();
        for (resource, advice) in now.iter().filter(|(resource, _)| !stranded.contains_key(*resource)) {
            tracing::warn!(resource, "{advice}");
        }
        *stranded = now;
    }
}
