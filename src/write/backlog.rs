//! Every queue that holds writes for this database, also under a name that it no longer has.
//!
//! A queue is named by a row of `levee.installation`, the database's oid and the cluster's id. A dump
//! or `pg_upgrade` keeps the row and changes the rest. So does a copy for staging, which must never
//! take the original's writes, so a queue with other numbers is drained only by `levee adopt`.

use std::fmt;
use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use super::Writer;
use super::drainer::LOOK_INTERVAL;
use super::reader::{QueuePause, QueueReader};
use crate::postgres::{Installation, Writes};
use crate::redis;
use crate::redis::{QueueSize, Redis};

const BATCH_TIME: Duration = Duration::from_millis(250);
const WAIT_FOR_TURN: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QueueOwner {
    ThisDatabase,
    /// This one before it moved, or a copy of it.
    AnotherDatabase,
}

/// The writes that wait in one resource's queue.
pub struct Backlog {
    pub installation: Installation,
    pub owner: QueueOwner,
    pub resource: String,
    pub length: u64,
    oldest: SystemTime,
}

#[derive(Default)]
pub struct Adopted {
    pub applied: usize,
    pub refused: usize,
}

/// The queues that are not empty, of the database's `own` installations and of their kin among `in_redis`.
pub async fn backlogs(
    redis: &Redis,
    own: &[Installation],
    in_redis: &[String],
) -> Result<Vec<Backlog>, redis::Error> {
    let mut queues: Vec<_> = own.iter().map(|own| (own.clone(), QueueOwner::ThisDatabase)).collect();
    for id in in_redis.iter().filter(|id| own.iter().all(|own| own.id != **id)) {
        if let Some(kin) = own.iter().find(|own| own.id.split('.').next() == id.split('.').next()) {
            queues.push((
                Installation { id: id.clone(), secret: kin.secret.clone() },
                QueueOwner::AnotherDatabase,
            ));
        }
    }
    let mut backlogs = Vec::new();
    for (installation, owner) in queues {
        let queue = redis.queue(&installation.id);
        for resource in queue.resources().await? {
            let (QueueSize { writes: length, .. }, first) = queue.peek(&resource, &[], 1).await?;
            if let Some(first) = first.first() {
                let installation = installation.clone();
                backlogs.push(Backlog { installation, owner, resource, length, oldest: first.queued_at() });
            }
        }
    }
    Ok(backlogs)
}

impl Backlog {
    /// Applies all its writes, in order and once each.
    pub async fn adopt(&self, postgres: &Writes, redis: &Redis) -> Result<Adopted, QueuePause> {
        let mut reader = QueueReader::new(redis, &self.installation, &self.resource);
        let mut adopted = Adopted::default();
        while reader.read().await?.writes > 0 {
            match reader.apply(postgres, BATCH_TIME).await? {
                Some(receipts) => {
                    let refused = receipts.iter().filter(|receipt| receipt.outcome.is_refusal()).count();
                    adopted.refused += refused;
                    adopted.applied += receipts.len() - refused;
                }
                None => sleep(WAIT_FOR_TURN).await,
            }
        }
        Ok(adopted)
    }
}

/// What to tell the operator of another database's backlog.
impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { length, resource, installation: Installation { id, .. }, .. } = self;
        write!(
            f,
            "{length} accepted writes to {resource} wait in Redis under another name of this database. If it was \
             moved here by a dump or by pg_upgrade, apply them with `levee adopt {id}`. If they belong to another \
             copy that is in use, leave them"
        )
    }
}

/// Looks after what a restore or a move has left in Redis. Never returns.
pub(super) async fn keep_surveying(writer: &Writer, redis: &Redis) {
    let interval = writer.config.feed.upkeep_interval();
    let (mut last_survey, mut problem) = (SystemTime::now(), None);
    // The installations that Redis had when this database had the installation `scanned_for`.
    let (mut in_redis, mut scanned_for) = (Vec::new(), String::new());
    loop {
        let (id, started) = (writer.feed.state().installation.id.clone(), SystemTime::now());
        // While either is away, its own warning says so.
        if id.is_empty() || redis.breaker.is_open() || writer.postgres.reads.breaker.is_open() {
            sleep(LOOK_INTERVAL).await;
            continue;
        }
        let mut scanned = Ok(());
        if scanned_for != id {
            scanned = redis.installations().await.map(|found| (in_redis, scanned_for) = (found, id.clone()));
        }
        let surveyed =
            survey(writer, redis, &id, &in_redis, last_survey).await.and(scanned.map_err(QueuePause::from));
        let cause = surveyed.err().map(|pause| pause.to_string());
        if let Some(cause) = cause.as_ref().filter(|_| cause != problem) {
            tracing::warn!(cause, "could not look after the queues that a restore or a move may have left");
        }
        (problem, last_survey) = (cause, started);
        sleep(interval).await;
    }
}

/// Drains the queues of this database's other installations, reports those of other databases,
/// and lets receipts expire if nothing has been waiting since `last_survey`.
async fn survey(
    writer: &Writer,
    redis: &Redis,
    in_use: &str,
    in_redis: &[String],
    last_survey: SystemTime,
) -> Result<(), QueuePause> {
    let postgres = &writer.postgres.writes;
    let backlogs = backlogs(redis, &postgres.installations().await?, in_redis).await?;
    writer
        .queues
        .set_stranded(backlogs.iter().filter(|backlog| backlog.owner == QueueOwner::AnotherDatabase));
    for backlog in &backlogs {
        if backlog.owner == QueueOwner::ThisDatabase && backlog.installation.id != in_use {
            backlog.adopt(postgres, redis).await?;
        }
    }
    if backlogs.iter().all(|backlog| backlog.oldest > last_survey) {
        postgres.expire_queued_receipts().await?;
    }
    Ok(())
}
