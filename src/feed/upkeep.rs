//! What keeps the feed sound while it runs: new inspections, repairs, and pruning.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::{Feed, install};
use crate::postgres::Error;
use crate::resource::Resource;

const RETRY: Duration = Duration::from_secs(1);
/// What has been wrong for minutes is looked at less often.
const SLOWEST_RETRY: Duration = Duration::from_secs(10);

impl Feed {
    /// Acts at once when a poll finds something new, and tries again at intervals what failed.
    pub(super) async fn tend(&self) {
        let (mut reported, mut last_news) = (None, Instant::now());
        loop {
            let is_retry = reported.as_ref().is_some_and(Error::is_timeout);
            let mut obstacle = self.tend_log(is_retry).await.err();
            for resource in &self.config.resources {
                obstacle = self.tend_resource(resource, is_retry).await.err().or(obstacle);
            }
            if let Some(error) = &obstacle
                && reported.as_ref().map(Error::to_string) != Some(error.to_string())
            {
                tracing::warn!(cause = error.to_string(), "a repair has to wait");
            }
            reported = obstacle;
            let pause = (last_news.elapsed() / 20).clamp(RETRY, SLOWEST_RETRY);
            if timeout(pause, self.tend_now.notified()).await.is_ok() {
                last_news = Instant::now();
            }
        }
    }

    async fn tend_log(&self, is_retry: bool) -> Result<(), Error> {
        let failure = self.attempts.borrow().1.clone();
        let view = self.kept_view();
        match failure {
            // As after the restore of a dump that was made without the schema.
            Some(error) if error.is_missing_object() && self.config.database.auto_migrate => {
                return self.postgres.migrate(self.config.feed.max_log_size, false).await;
            }
            // So that an outage shows in the breaker even while nobody reads.
            Some(_) => drop(self.postgres.probe().await),
            None if view.overflowed => {
                // After a restart the first try need not wait for anyone, and usually succeeds.
                if view.incarnation().is_some() || is_retry {
                    self.postgres.look_before_locking("levee.log", true).await?;
                }
                self.postgres.renew().await?;
                self.poll_now.notify_one();
            }
            None => {}
        }
        Ok(())
    }

    async fn tend_resource(&self, resource: &Resource, is_retry: bool) -> Result<(), Error> {
        let known = self.plans.load()[resource.index].clone();
        let is_confirmed = known.fingerprint == self.view().resources[resource.index].fingerprint;
        let is_unfinished = is_retry && install::repairs(resource, &known).next().is_some();
        if is_confirmed && known.is_provable && !is_unfinished || self.attempts.borrow().1.is_some() {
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
        if self.config.database.auto_migrate && plan.shape.is_some() {
            for source in install::repairs(resource, &plan).filter(|source| source.table.is_ours) {
                install::repair(&self.postgres, source).await?;
                self.poll_now.notify_one();
            }
        }
        Ok(())
    }

    pub(super) async fn prune(&self) {
        let retention = self.config.feed.retention;
        let interval = (retention / 20).clamp(Duration::from_millis(100), Duration::from_secs(30));
        loop {
            let pruned = self.postgres.prune(retention).await.and(self.postgres.expire_receipts().await);
            if let Err(error) = pruned {
                tracing::debug!(cause = error.to_string(), "pruning failed");
            }
            sleep(interval).await;
        }
    }
}
