//! Every queue that holds writes for this database, also under a name that it no longer has.
//!
//! A queue is named by a row of `levee.installation`, the database's oid and the cluster's id. A dump
//! or `pg_upgrade` keeps the row and changes the rest. So does a copy for staging, which must never
//! take the original's writes, so a queue with other numbers is drained only by `levee adopt`.

use std::fmt;
use std::time::{Duration, SystemTime};

use super::stream::{Pause, Stream};
use crate::postgres::{Installation, Writes};
use crate::redis;
use crate::redis::{QueueSize, Redis};

const BATCH_TIME: Duration = Duration::from_millis(250);
const WAIT_FOR_TURN: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    ThisDatabase,
    /// This one before it moved, or a copy of it.
    AnotherDatabase,
}

/// The writes that wait in one resource's queue.
pub struct Backlog {
    pub installation: Installation,
    pub owner: Owner,
    pub resource: String,
    pub length: u64,
    pub(super) oldest: SystemTime,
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
    let mut queues: Vec<_> = own.iter().map(|own| (own.clone(), Owner::ThisDatabase)).collect();
    for id in in_redis.iter().filter(|id| own.iter().all(|own| own.id != **id)) {
        if let Some(kin) = own.iter().find(|own| own.id.split('.').next() == id.split('.').next()) {
            queues
                .push((Installation { id: id.clone(), secret: kin.secret.clone() }, Owner::AnotherDatabase));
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
    pub async fn adopt(&self, postgres: &Writes, redis: &Redis) -> Result<Adopted, Pause> {
        let mut stream = Stream::new(redis, &self.installation, &self.resource);
        let mut adopted = Adopted::default();
        while stream.read().await?.writes > 0 {
            match stream.apply(postgres, BATCH_TIME).await? {
                Some(drained) => {
                    let refused =
                        drained.receipts.iter().filter(|receipt| receipt.outcome.is_refusal()).count();
                    adopted.refused += refused;
                    adopted.applied += drained.receipts.len() - refused;
                }
                None => tokio::time::sleep(WAIT_FOR_TURN).await,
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
