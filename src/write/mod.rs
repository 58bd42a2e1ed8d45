//! Writes: at once, through a queue, or to a counter.
//!
//! A write runs on a task of its own. A client that leaves cannot stop it between its commit and
//! the step that keeps this instance from serving the earlier value.

mod aftermath;
mod backlog;
mod behind;
mod counter;
mod direct;
mod drainer;
mod durability;
mod group;
mod stream;
mod turns;
mod user;

use std::sync::Arc;

use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;

pub use self::backlog::{Backlog, Owner, backlogs};
pub use self::behind::{Intervention, WriteState};
pub use self::user::Author;
use crate::admission::Share;
use crate::cache::ResourceCache;
use crate::config::{Config, Method, ResourceConfig, WritePolicy};
use crate::feed::Feed;
use crate::model::{Condition, Key};
use crate::postgres::{
    self, Applied, Cause, Change, Changes, Claim, Edit, Logged, Postgres, Rights, SourceId, Target, Values,
};
use crate::redis::{self, Redis};

const MOST_WRITES_IN_FLIGHT: usize = 4096;

/// What the writes of all resources share, and the write-behind queues.
pub struct Writer {
    /// As at the start. Only its settings for the stores are used, which a reload does not change.
    config: Arc<Config>,
    feed: Arc<Feed>,
    postgres: Postgres,
    redis: Option<Arc<Redis>>,
    tasks: TaskTracker,
    in_flight: Arc<Semaphore>,
    /// Users' writes may take half of the places in flight.
    users_in_flight: Arc<Semaphore>,
    users_connections: turns::AllButOne,
    drainer: drainer::Drainer,
    durability: durability::Durability,
}

/// Writes the rows of one resource.
pub struct ResourceWriter {
    writer: Arc<Writer>,
    resource: Arc<ResourceConfig>,
    cache: Arc<ResourceCache>,
    turns: turns::Turns,
    /// Each direct write holds a reference, which counts them.
    under_way: Arc<()>,
    waiting: group::WaitingWrites,
    orders: counter::WaitingOrders,
}

/// A POST, PUT, PATCH or DELETE. A receipt holds the digest of its JSON, so a repeat must give the
/// same JSON in every release. That is why the fields that came later are left out of it.
#[derive(Serialize)]
pub struct Request {
    pub method: Method,
    pub key: Option<Key>,
    pub values: Values,
    #[serde(skip)]
    pub edit: Edit,
    pub if_match: Option<Condition>,
    #[serde(skip)]
    pub if_none_match: Option<Condition>,
    /// The memory of its values and their copies, which is returned when the write has ended.
    #[serde(skip)]
    pub memory: Option<Share>,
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
            _ if error.cause() == Cause::Schema => Self::Schema(error),
            _ => Self::Postgres(error),
        }
    }
}

impl ResourceWriter {
    pub fn new(writer: &Arc<Writer>, resource: &Arc<ResourceConfig>, cache: &Arc<ResourceCache>) -> Self {
        if resource.write == WritePolicy::Behind {
            writer.expect_queue(&resource.name);
        }
        Self {
            writer: writer.clone(),
            resource: resource.clone(),
            cache: cache.clone(),
            turns: turns::Turns::new(writer.config.database.write_pool_size),
            under_way: Arc::default(),
            waiting: group::WaitingWrites::default(),
            orders: counter::WaitingOrders::default(),
        }
    }

    /// A write with the service token.
    pub async fn write(
        self: &Arc<Self>,
        target: Arc<Target>,
        request: Request,
        idempotency_key: Option<&[u8]>,
    ) -> Result<Written, WriteError> {
        let claim = idempotency_key.map(|key| Claim::of_service(key, &(&self.resource.name, &request)));
        if self.resource.write == WritePolicy::Behind {
            let ((change, _memory), _place) = (self.change(target, request), self.writer.place()?);
            return self.writer.enqueue(&self.resource, change, claim).await;
        }
        self.write_now(target, request, claim, None).await.map(Written::Applied)
    }

    async fn write_now(
        self: &Arc<Self>,
        target: Arc<Target>,
        request: Request,
        claim: Option<Claim>,
        rights: Option<Rights>,
    ) -> Result<Applied, WriteError> {
        let (this, (change, memory)) = (self.clone(), self.change(target, request));
        let users_place = rights.as_ref().map(|_| place_in(&self.writer.users_in_flight)).transpose()?;
        let commit = async move {
            let _held = (memory, users_place);
            this.commit(Arc::new(change), claim.as_ref(), rights.as_ref()).await
        };
        self.writer.detached(commit).await
    }

    /// The change that `request` asks for, and the memory that it holds.
    fn change(&self, target: Arc<Target>, request: Request) -> (Change, Option<Share>) {
        let Request { method, key, values, edit, if_match, if_none_match, memory } = request;
        let [if_match, if_none_match] =
            [if_match, if_none_match].map(|condition| condition.map(Condition::without_former_tags));
        let announce = self.writer.announcements(&target);
        (
            Change { target, method, key, values, edit, if_match, if_none_match, announce, is_unseen: false },
            memory,
        )
    }

    /// Invalidates a key on every instance, or without one all keys.
    pub async fn purge(&self, key: Option<&Key>) -> Result<(), WriteError> {
        let (writer, resource) = (&self.writer, &self.resource);
        let purged = key.map_or(Logged::All, |key| Logged::key(key, resource.key.len()));
        writer.postgres.log.purge(&resource.name, &purged).await?;
        let mut changes = Changes::none();
        changes.push(SourceId::purges(&resource.name), purged);
        writer.forget_all(&writer.feed.kept_state(), &changes, None).await;
        writer.feed.absorb(&changes, &[]).await;
        Ok(())
    }
}

impl Writer {
    pub fn new(config: Arc<Config>, feed: Arc<Feed>, postgres: Postgres, redis: Option<Arc<Redis>>) -> Self {
        Self {
            users_connections: turns::AllButOne::of(config.database.write_pool_size),
            config,
            feed,
            postgres,
            redis,
            tasks: TaskTracker::new(),
            in_flight: Arc::new(Semaphore::new(MOST_WRITES_IN_FLIGHT)),
            users_in_flight: Arc::new(Semaphore::new(MOST_WRITES_IN_FLIGHT / 2)),
            drainer: drainer::Drainer::default(),
            durability: durability::Durability::default(),
        }
    }

    /// Runs `work` on a task of its own, which goes on if the client leaves.
    async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, WriteError>> + Send + 'static,
    ) -> Result<T, WriteError> {
        let place = self.place()?;
        let task = self.tasks.spawn(async move {
            let _place = place;
            work.await
        });
        task.await.unwrap_or(Err(WriteError::Overloaded))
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

    fn place(&self) -> Result<OwnedSemaphorePermit, WriteError> {
        place_in(&self.in_flight)
    }
}

fn place_in(places: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, WriteError> {
    places.clone().try_acquire_owned().map_err(|_| WriteError::Overloaded)
}
