//! Writes: at once, through a queue, or to a counter.
//!
//! A write runs on a task of its own. A client that leaves cannot stop it between its commit and
//! the step that keeps this instance from serving the earlier value.

mod aftermath;
mod backlog;
pub mod behind;
mod combiner;
mod counter;
mod drainer;
pub mod durability;
mod group;
mod queue_states;
mod reader;
mod resource;

use std::sync::Arc;

use tokio_util::task::TaskTracker;

pub use self::backlog::{Backlog, QueueOwner, backlogs};
pub use self::drainer::keep_draining;
use self::queue_states::QueueStates;
pub use self::resource::{Author, ResourceWriter, WriteRequest};
use crate::admission::{Charge, Shares, Ticket};
use crate::config::Config;
use crate::feed::{Feed, FeedState};
use crate::limits::MOST_WRITES_IN_FLIGHT;
use crate::postgres::{self, Applied, BatchKind, ErrorCause, PendingWrite, Postgres};
use crate::redis::{self, Redis, RedisQueue};

/// What the writes of all resources share.
pub struct Writer {
    /// As at the start. Only its settings for the stores are used, which a reload does not change.
    config: Arc<Config>,
    feed: Arc<Feed>,
    postgres: Postgres,
    redis: Option<Arc<Redis>>,
    tasks: TaskTracker,
    in_flight: Shares,
    pub queues: QueueStates,
    durability: durability::Durability,
}

pub enum Written {
    Applied(Applied),
    Queued { id: String },
}

/// The write was not acknowledged. What Postgres says reaches only clients that hold the write token.
#[derive(Debug, Clone, thiserror::Error)]
pub enum WriteError {
    #[error("too many writes are waiting, and this one was not applied; try again shortly")]
    Overloaded,
    #[error("Postgres is not answering, and the write was not applied; try again shortly")]
    PostgresDown,
    #[error("the write-behind queue is full, and this write was not queued; try again shortly")]
    QueueFull,
    #[error("the write was not queued, as {0}")]
    QueueUnsafe(String),
    #[error(
        "{0}. If that came during the commit, the write may have been applied: retry with an Idempotency-Key"
    )]
    Postgres(postgres::Error),
    #[error("{0}. The write was not applied; try again shortly")]
    NotBegun(postgres::Error),
    #[error("Postgres is read-only or a standby, and the write was not applied; try again shortly")]
    ReadOnly,
    #[error("the database lacks something that this write needs, so it was not applied: {0}")]
    Schema(postgres::Error),
    #[error("the resource no longer matches its table, so the write was not applied; /status says why")]
    ResourceRefused,
    #[error("{0}. The write may have been queued: retry with an Idempotency-Key")]
    Redis(#[from] redis::Error),
}

impl From<postgres::Error> for WriteError {
    fn from(error: postgres::Error) -> Self {
        match error {
            postgres::Error::Busy => Self::Overloaded,
            postgres::Error::ReadOnly => Self::ReadOnly,
            postgres::Error::NotBegun(cause) => Self::NotBegun(*cause),
            _ if error.cause() == ErrorCause::Schema => Self::Schema(error),
            _ => Self::Postgres(error),
        }
    }
}

impl Writer {
    pub fn new(config: Arc<Config>, feed: Arc<Feed>, postgres: Postgres, redis: Option<Arc<Redis>>) -> Self {
        let (in_flight, queues) = (Shares::new(MOST_WRITES_IN_FLIGHT), QueueStates::new(&config));
        let (tasks, durability) = Default::default();
        Self { config, feed, postgres, redis, tasks, in_flight, queues, durability }
    }

    /// How many columns the key of the resource `name` has; one if it is served no more.
    pub fn key_length(&self, name: &str) -> usize {
        let state = self.feed.state();
        let served = state.resources().find(|inspected| inspected.resource.name == name);
        served.map_or(1, |inspected| inspected.resource.key.len())
    }

    /// Waits for the writes that are under way.
    pub async fn finish(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// A place among the writes that are under way, at once or not at all.
    fn place(&self, charge: Charge) -> Result<Ticket, WriteError> {
        self.in_flight.try_take(charge, 1).ok_or(WriteError::Overloaded)
    }

    /// Runs `work` on a task of its own, which goes on if the client leaves.
    async fn detached<T: Send + 'static>(
        &self,
        charge: Charge,
        work: impl Future<Output = Result<T, WriteError>> + Send + 'static,
    ) -> Result<T, WriteError> {
        let place = self.place(charge)?;
        let task = self.tasks.spawn(async move {
            let _place = place;
            work.await
        });
        task.await.unwrap_or(Err(WriteError::Overloaded))
    }

    /// Waits for the right to a connection, for a write whose client waits too.
    async fn admit(&self, charge: Charge) -> Result<Arc<Ticket>, WriteError> {
        if self.postgres.reads.breaker.is_open() {
            return Err(WriteError::PostgresDown);
        }
        Ok(self.postgres.writes.admit(charge).await?)
    }

    /// Commits a batch of one, and makes it known.
    async fn commit_one(
        &self,
        charge: Charge,
        resource: &str,
        kind: BatchKind<'_>,
        write: PendingWrite<'_>,
    ) -> Result<Option<Applied>, WriteError> {
        let ticket = self.admit(charge).await?;
        let mut committed = self.postgres.writes.commit(ticket, resource, kind, &[write]).await?;
        aftermath::absorb(self, &write.change.target, committed.changes, None).await;
        Ok(committed.outcomes.pop().flatten())
    }

    fn redis(&self) -> Result<&Redis, redis::Error> {
        self.redis.as_deref().ok_or(redis::Error::Down)
    }

    fn queue<'a>(&'a self, state: &'a FeedState) -> Result<RedisQueue<'a>, redis::Error> {
        match state.installation.id.as_str() {
            "" => Err(redis::Error::Failed("the queue has no name until `levee migrate` has run".into())),
            id => Ok(self.redis()?.queue(id)),
        }
    }
}
