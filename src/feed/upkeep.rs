//! What keeps the feed sound while it runs: new inspections, repairs, and pruning.
//!
//! A restore drops Levee's objects and creates them again. It would fail on any that a gateway had
//! put back in between, so nothing is repaired while one is under way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::Feed;
use super::install::{self, ASK_A_DBA};
use crate::postgres::{Error, SchemaState};
use crate::resource::Resource;

const RETRY: Duration = Duration::from_secs(1);
/// What has been wrong for minutes is looked at less often.
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
/// A restore creates the schema again within this time of dropping it.
const RESTORE_GAP: Duration = Duration::from_secs(2);

pub(super) const RESTORE_UNDER_WAY: &str = "a restore of this database is under way, and Levee changes nothing \
                                            until it ends. If it stopped half way, run `levee migrate`";

impl Feed {
    /// Acts at once when a poll finds something new, and tries again at intervals what failed.
    pub(super) async fn tend(&self) {
        let (mut is_retry, mut last_news) = (false, Instant::now());
        loop {
            let mut result = self.tend_log(is_retry).await;
            for resource in &self.config.resources {
                result = result.and(self.tend_resource(resource).await);
            }
            self.repair_problem.note("a repair", &result);
            is_retry = result.is_err_and(|error| error.is_timeout());
            let pause = (last_news.elapsed() / 20).clamp(RETRY, SLOWEST_RETRY);
            if timeout(pause, self.tend_now.notified()).await.is_ok() {
                last_news = Instant::now();
            }
        }
    }

    async fn tend_log(&self, is_retry: bool) -> Result<(), Error> {
        let view = self.kept_view();
        let lacks_write_tables =
            install::automatic(&self.config).has_writes && view.installation.id.is_empty();
        match self.poll_error() {
            Some(error) if error.is_missing_object() => self.tend_schema().await,
            Some(_) => {
                // So that an outage shows in the breaker even while nobody reads.
                self.postgres.probe().await;
                Ok(())
            }
            None if view.overflowed => {
                self.tend_schema().await?;
                // After a restart the first try need not wait for anyone, and usually succeeds.
                if view.incarnation().is_some() || is_retry {
                    self.postgres.look_before_locking("levee.log", true).await?;
                }
                self.postgres.renew().await?;
                self.poll_now.notify_one();
                Ok(())
            }
            None if lacks_write_tables => self.tend_schema().await,
            None => Ok(()),
        }
    }

    /// Succeeds if the schema `levee` is whole. It installs one that is gone, as after the restore of a
    /// dump that was made without it.
    async fn tend_schema(&self) -> Result<(), Error> {
        let install = install::automatic(&self.config);
        let mut schema = self.postgres.schema().await?;
        if schema.state(install.has_writes) == SchemaState::Absent {
            sleep(RESTORE_GAP).await;
            schema = self.postgres.schema().await?;
        }
        if install::schema_step(&self.config, &schema)? == install::SchemaStep::Use {
            return Ok(());
        }
        // A schema without a version may be a restore's, in its first or last moments.
        if schema.state(false) == SchemaState::Incomplete {
            return Err(Error::Unsuitable(format!("the schema levee is incomplete or old. {ASK_A_DBA}")));
        }
        self.postgres.migrate(install).await.map_err(install::with_advice)?;
        Ok(())
    }

    async fn tend_resource(&self, resource: &Resource) -> Result<(), Error> {
        let known = self.plans.load()[resource.index].clone();
        let is_confirmed = known.fingerprint == self.view().resources[resource.index].fingerprint;
        let may_repair = self.config.database.auto_migrate;
        let is_unfinished = may_repair && install::own_repairs(resource, &known).next().is_some();
        if is_confirmed && known.is_provable && !is_unfinished || self.poll_error().is_some() {
            return Ok(());
        }
        let plan = Arc::new(self.postgres.inspect(resource, true).await?);
        if plan.fingerprint != known.fingerprint || plan.faults != known.faults {
            self.plans.rcu(|plans| {
                let mut plans = Vec::clone(plans);
                plans[resource.index] = plan.clone();
                plans
            });
            self.poll_now.notify_one();
        }
        // A repair changes the fingerprint, so the next poll leads back here.
        for source in install::own_repairs(resource, &plan).filter(|_| may_repair) {
            if self.postgres.schema().await?.state(false) != SchemaState::Current {
                return Err(Error::Unsuitable(RESTORE_UNDER_WAY.into()));
            }
            install::repair(&self.postgres, source).await?;
            self.poll_now.notify_one();
        }
        Ok(())
    }

    pub(super) async fn prune(&self) {
        let retention = self.config.feed.retention;
        let interval = (retention / 20).clamp(Duration::from_millis(100), Duration::from_secs(30));
        loop {
            // While polls fail, the feed's own problem says why.
            if self.poll_error().is_none() {
                let mut pruned = self.postgres.prune(retention).await;
                if !self.view().installation.id.is_empty() {
                    pruned = pruned.and(self.postgres.expire_receipts().await);
                }
                self.prune_problem.note("pruning", &pruned);
            }
            sleep(interval).await;
        }
    }

    /// Why repairs or pruning are failing, if they are.
    pub fn upkeep_problem(&self) -> Option<String> {
        self.repair_problem.get().or(self.prune_problem.get())
    }
}
