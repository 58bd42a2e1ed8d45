//! One resource's part of the feed: its inspections, its triggers, its gate and its gauges.

use std::sync::Arc;
use std::time::Duration;

use metrics::gauge;
use tokio::time::sleep;

use super::retry::{LastFailure, Retries};
use super::{Feed, Inspected, install, scan};
use crate::config::ResourceConfig;
use crate::postgres::{Error, Fault, SchemaState};
use crate::tasks::Tasks;
use crate::telemetry::metrics as names;

const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// Polls cover the resource until this is dropped.
pub struct Watch {
    pub(super) feed: Arc<Feed>,
    pub(super) resource: Arc<ResourceConfig>,
    pub(super) scan_problem: LastFailure,
    repair_problem: LastFailure,
}

/// What `/status` says of a gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GateStatus {
    Ready,
    Building,
    Failing,
    Off,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let is_other = |inspected: &&Inspected| inspected.resource.id != self.resource.id;
        self.feed.watched.rcu(|watched| watched.iter().filter(is_other).cloned().collect::<Vec<_>>());
    }
}

impl Watch {
    pub(super) fn start(feed: Arc<Feed>, resource: Arc<ResourceConfig>, tasks: &mut Tasks) -> Arc<Self> {
        let (scan_problem, repair_problem) = Default::default();
        let watch = Arc::new(Self { feed, resource, scan_problem, repair_problem });
        let running = watch.clone();
        tasks.spawn(async move {
            tokio::join!(running.keep_inspecting(), scan::keep_gate(&running), running.keep_reporting());
        });
        watch
    }

    pub fn gate_status(&self) -> GateStatus {
        let (id, state) = (self.resource.id, self.feed.state());
        if state.gate(id).is_some() {
            GateStatus::Ready
        } else if !self.resource.is_gated() || state.shape(id).is_some_and(|shape| !shape.can_be_scanned()) {
            GateStatus::Off
        } else if self.scan_problem().is_some() {
            GateStatus::Failing
        } else {
            GateStatus::Building
        }
    }

    pub fn scan_problem(&self) -> Option<String> {
        self.scan_problem.get()
    }

    /// Why the resource is refused or uncached, or why its upkeep fails.
    pub fn problem(&self) -> Option<String> {
        let found = self.feed.state().plan(self.resource.id).and_then(|plan| {
            plan.problem().or_else(|| plan.embedding_faults(&self.resource).into_iter().next())
        });
        match (found, self.repair_problem.get()) {
            (Some(found), Some(repair)) => Some(format!("{found}; {repair}")),
            (found, repair) => found.or(repair),
        }
    }

    async fn keep_inspecting(&self) {
        let mut retries = Retries::new(&self.feed);
        loop {
            let result = self.inspect_if_due().await;
            self.repair_problem.note(&format!("a repair for {}", self.resource.name), &result);
            retries.wait().await;
        }
    }

    /// Inspects the resource if the catalog has changed or something is amiss, and repairs its triggers.
    async fn inspect_if_due(&self) -> Result<(), Error> {
        let (feed, id) = (&self.feed, self.resource.id);
        let Some(known) = feed.watched.load().iter().find(|known| known.resource.id == id).cloned() else {
            return Ok(());
        };
        let is_outdated =
            feed.state().check(&known).is_some_and(|now| now.fingerprint != known.plan.fingerprint);
        let may_repair = feed.needs.auto_migrate;
        let is_unfinished = may_repair && !install::own_repairs([&known]).is_empty();
        let is_due =
            is_outdated || is_unfinished || !known.plan.is_provable || !known.plan.unlinked.is_empty();
        if !is_due || feed.poll_error().is_some() {
            return Ok(());
        }
        let _turn = feed.inspecting.lock().await;
        let plan = Arc::new(feed.postgres.catalog.inspect(&self.resource, true).await?);
        if plan.faults == [Fault::Locked] && known.plan.shape.is_some() {
            // Until the lock is gone, reads go to Postgres with the plan that has worked so far.
            return Ok(());
        }
        let inspected = Inspected { resource: self.resource.clone(), plan };
        let (new, old) = (&inspected.plan, &known.plan);
        if new.fingerprint != old.fingerprint || new.faults != old.faults || new.unlinked != old.unlinked {
            let replace =
                |other: &Inspected| if other.resource.id == id { inspected.clone() } else { other.clone() };
            feed.watched.rcu(|watched| watched.iter().map(replace).collect::<Vec<_>>());
            feed.poll_now.notify_one();
        }
        // With what the other resources want of a table, so that one repair does for all.
        let (due, watched) = (install::own_repairs([&inspected]), feed.watched.load_full());
        for trigger in install::triggers(watched.iter()) {
            if !may_repair || due.iter().all(|own| own.source() != trigger.source()) {
                continue;
            }
            if feed.postgres.installer.schema().await?.state(false) != SchemaState::Current {
                return Err(Error::Unsuitable(install::RESTORE_UNDER_WAY.into()));
            }
            install::repair(&feed.postgres, &trigger).await?;
            // The repair has changed the fingerprint, so that poll leads back here.
            feed.catch_up(&[id]).await;
        }
        Ok(())
    }

    /// Keeps the gauges current, and logs each change of state once.
    async fn keep_reporting(&self) {
        let (id, name) = (self.resource.id, &self.resource.name);
        let [vouched, gate_ready, gate_bytes] = [names::VOUCHED, names::GATE_READY, names::GATE_BYTES]
            .map(|metric| gauge!(metric, "resource" => name.clone()));
        let (mut reported, mut unlinked) = (None, Vec::new());
        loop {
            let state = self.feed.kept_state();
            if let Some(plan) = state.plan(id) {
                vouched.set(u8::from(state.stamp(&[id]).is_some()));
                gate_ready.set(u8::from(state.gate(id).is_some()));
                gate_bytes.set(state.gate(id).map_or(0, |gate| gate.bytes()) as f64);
                let problem = plan.problem();
                match &problem {
                    _ if problem == reported => {}
                    Some(problem) => tracing::warn!(resource = name, problem, "a resource cannot be cached"),
                    None => tracing::info!(resource = name, "a resource is cached again"),
                }
                reported = problem;
                let faults = plan.embedding_faults(&self.resource);
                for problem in faults.iter().filter(|fault| !unlinked.contains(*fault)) {
                    tracing::warn!(resource = name, problem, "a resource cannot embed another");
                }
                unlinked = faults;
            }
            sleep(REPORT_INTERVAL).await;
        }
    }
}
