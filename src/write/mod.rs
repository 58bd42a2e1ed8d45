//! Writes: at once, through a queue, or to a counter.
//!
//! A write runs on a task of its own. A client that leaves cannot stop it between its commit and
//! the step that keeps this instance from serving the earlier value.

mod backlog;
mod behind;
mod counter;
mod direct;
mod drainer;
mod durability;
mod stream;

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::join_all;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub use self::backlog::{Backlog, Owner, backlogs};
pub use self::behind::{Obeyed, WriteState};
use crate::cache::{Cache, Stores};
use crate::etag::Condition;
use crate::feed::View;
use crate::key::Key;
use crate::postgres::{
    self, Announcement, Applied, Cause, Change, Changes, Claim, Edit, Shape, Source, Target, Values,
};
use crate::redis;
use crate::resource::{Method, Resource, WritePolicy};

const MOST_WRITES_IN_FLIGHT: usize = 4096;
/// Deleting from Redis only frees memory, so a write that changed many keys deletes just these.
const MOST_DELETES: usize = 32;

pub struct Writer {
    stores: Stores,
    cache: Arc<Cache>,
    tasks: TaskTracker,
    in_flight: Arc<Semaphore>,
    /// For each resource, all write connections but one, so that a locked table leaves the others that.
    shares: Vec<Semaphore>,
    orders: counter::WaitingOrders,
    drainer: drainer::Drainer,
    durability: durability::Durability,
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
}

pub enum Written {
    Applied(Applied),
    Queued { id: String },
}

/// The write was not acknowledged. The texts reach only clients that hold the write token.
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
            _ if error.cause() == Cause::Schema => Self::Schema(error),
            _ => Self::Postgres(error),
        }
    }
}

impl Writer {
    pub fn new(stores: Stores, cache: Arc<Cache>) -> Self {
        let share = (stores.config.database.write_pool_size - 1).max(1);
        Self {
            shares: stores.config.resources.iter().map(|_| Semaphore::new(share)).collect(),
            stores,
            cache,
            tasks: TaskTracker::new(),
            in_flight: Arc::new(Semaphore::new(MOST_WRITES_IN_FLIGHT)),
            orders: counter::WaitingOrders::default(),
            drainer: drainer::Drainer::default(),
            durability: durability::Durability::default(),
        }
    }

    pub async fn write(
        self: &Arc<Self>,
        resource: &Arc<Resource>,
        shape: &Shape,
        request: Request,
        idempotency_key: Option<&[u8]>,
    ) -> Result<Written, WriteError> {
        let claim = idempotency_key.map(|key| claim(key, &(&resource.name, &request)));
        let Request { method, key, values, edit, if_match, if_none_match } = request;
        let (target, announce) = (shape.target.clone(), self.announcements(&shape.target));
        let change = Change { target, method, key, values, edit, if_match, if_none_match, announce };
        if resource.write == WritePolicy::Behind {
            let _place = self.place()?;
            return self.enqueue(resource, change, claim).await;
        }
        let (writer, resource) = (self.clone(), resource.clone());
        self.detached(
            async move { writer.commit(&resource, &change, claim.as_ref()).await.map(Written::Applied) },
        )
        .await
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

    /// Invalidates a key of a resource, or all of them, on every instance.
    pub async fn purge(&self, resource: &Resource, key: Option<Key>) -> Result<(), WriteError> {
        self.stores.postgres.purge(&resource.name, key.as_ref()).await?;
        self.absorb(Some(vec![(postgres::SourceId::purges(&resource.name), key)]), None).await;
        Ok(())
    }

    /// Waits for the writes that are under way.
    pub async fn finish(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn place(&self) -> Result<OwnedSemaphorePermit, WriteError> {
        self.in_flight.clone().try_acquire_owned().map_err(|_| WriteError::Overloaded)
    }

    /// Every resource's sources on the table that `target` writes to.
    fn sources<'a>(
        &'a self,
        view: &'a View,
        target: &'a Target,
    ) -> impl Iterator<Item = (&'a Resource, &'a Source)> {
        let resources = self.stores.config.resources.iter();
        let all = resources.flat_map(|resource| {
            view.plan(resource.index).sources.iter().map(move |source| (&**resource, source))
        });
        all.filter(|(_, source)| source.table.schema == target.schema && source.table.name == target.table)
    }

    fn announcements(&self, target: &Target) -> Vec<Announcement> {
        let view = self.stores.feed.view();
        let uncaptured = self.sources(&view, target).filter(|(resource, _)| !resource.capture);
        let announce = |(_, source): (_, &Source)| Announcement {
            source: source.id,
            column: source.column.as_ref().map(|column| column.name.clone()),
        };
        uncaptured.map(announce).collect()
    }

    /// Adds "every key" for each source on the table that logged nothing: its trigger may just have gone.
    fn complete(&self, target: &Target, mut changes: Changes) -> Changes {
        if let Some(logged) = changes.as_mut().filter(|logged| !logged.is_empty()) {
            for (_, source) in self.sources(&self.stores.feed.view(), target) {
                if logged.iter().all(|(id, _)| *id != source.id) {
                    logged.push((source.id, None));
                }
            }
        }
        changes
    }

    /// What follows a commit: Redis forgets the keys, except those of `spared`, and this instance learns of them.
    async fn absorb(&self, changes: Changes, spared: Option<&Resource>) {
        let view = self.stores.feed.kept_view();
        let mut deletes = Vec::new();
        for resource in &self.stores.config.resources {
            if spared.is_none_or(|spared| spared.index != resource.index) {
                let keys = view.affected(resource.index, &changes).flatten().take(MOST_DELETES);
                deletes.extend(keys.map(|key| self.forget(&view, resource, key)));
            }
        }
        tokio::join!(join_all(deletes), self.stores.feed.absorb(&changes));
    }

    async fn forget(&self, view: &View, resource: &Resource, key: &Key) {
        if let Some((redis, namespace)) = self.stores.shared_tier(view, resource) {
            let _ = redis.forget(&namespace, key, &resource.counters).await;
        }
    }
}

/// The receipt that an `Idempotency-Key` names, and the digest that tells this request from another.
fn claim(idempotency_key: &[u8], request: &impl Serialize) -> Claim {
    let short = |bytes: &[u8]| {
        Uuid::from_slice(&digest(&SHA256, bytes).as_ref()[..16]).unwrap_or_default().to_string()
    };
    Claim { id: short(idempotency_key), digest: short(&serde_json::to_vec(request).unwrap_or_default()) }
}
