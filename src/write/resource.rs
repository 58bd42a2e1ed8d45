//! Sends each write of one resource on its way: to Postgres at once, to a queue, or to a counter.

use std::sync::Arc;

use serde::Serialize;

use super::counter::Counters;
use super::group::{DirectWrite, WriteGroups};
use super::{WriteError, Writer, Written, aftermath, behind};
use crate::admission::{Charge, Client, Share};
use crate::cache::{ResourceCache, Subject};
use crate::config::{Method, ResourceConfig, WritePolicy};
use crate::model::{Key, Precondition};
use crate::postgres::{Applied, BatchKind, Change, Edit, Error, ReceiptKey, Rights, Target, Values};

pub struct ResourceWriter {
    writer: Arc<Writer>,
    resource: Arc<ResourceConfig>,
    cache: Arc<ResourceCache>,
    /// Each direct write holds a reference, which counts them.
    under_way: Arc<()>,
    groups: Arc<WriteGroups>,
    pub counters: Arc<Counters>,
}

/// A POST, PUT, PATCH or DELETE. A receipt holds the digest of its JSON, so a repeat must give the
/// same JSON in every release. That is why the fields that came later are left out of it.
#[derive(Serialize)]
pub struct WriteRequest {
    pub method: Method,
    pub key: Option<Key>,
    pub values: Values,
    #[serde(skip)]
    pub edit: Edit,
    pub if_match: Option<Precondition>,
    #[serde(skip)]
    pub if_none_match: Option<Precondition>,
    /// The memory of its values and their copies, which is returned when the write has ended.
    #[serde(skip)]
    pub memory: Option<Share>,
}

/// The user who sent a write.
pub struct Author {
    pub subject: Option<String>,
    pub rights: Rights,
}

impl ResourceWriter {
    pub fn new(writer: &Arc<Writer>, resource: &Arc<ResourceConfig>, cache: &Arc<ResourceCache>) -> Self {
        if resource.write == WritePolicy::Behind {
            writer.queues.add(&resource.name);
        }
        Self {
            writer: writer.clone(),
            resource: resource.clone(),
            cache: cache.clone(),
            under_way: Arc::default(),
            groups: Arc::new(WriteGroups::new(writer, &resource.name)),
            counters: Arc::new(Counters::new(writer, resource)),
        }
    }

    /// A write with the service token.
    pub async fn write(
        self: &Arc<Self>,
        target: Arc<Target>,
        request: WriteRequest,
        idempotency_key: Option<&[u8]>,
    ) -> Result<Written, WriteError> {
        let receipt_key =
            idempotency_key.map(|key| ReceiptKey::of_service(key, &(&self.resource.name, &request)));
        let charge = Charge::write(target.table_id());
        let (change, memory) = self.change(target, request);
        if self.resource.write == WritePolicy::Behind {
            let _place = self.writer.place(charge)?;
            return behind::enqueue(&self.writer, &self.resource.name, change, receipt_key).await;
        }
        let commit = self.clone().commit(DirectWrite { change, receipt_key }, charge.clone(), None, memory);
        self.writer.detached(charge, commit).await.map(Written::Applied)
    }

    /// A user's write is never queued, as a right must hold when the row is locked. An `idempotency_key` needs an
    /// author with a subject.
    pub async fn write_as(
        self: &Arc<Self>,
        Author { subject, rights }: Author,
        target: Arc<Target>,
        request: WriteRequest,
        idempotency_key: Option<&[u8]>,
    ) -> Result<Written, WriteError> {
        let charge = Charge::users_write(target.table_id(), subject.as_deref().map(Client::user));
        let receipt_key = idempotency_key
            .zip(subject)
            .map(|(key, subject)| ReceiptKey::of_user(&subject, key, &(&self.resource.name, &request)));
        let (change, memory) = self.change(target, request);
        let commit =
            self.clone().commit(DirectWrite { change, receipt_key }, charge.clone(), Some(rights), memory);
        let applied =
            self.writer.detached(charge, commit).await.map_err(|error| self.without_cause(error))?;
        let is_hidden = applied.shows_a_row() && !self.resource.is_read_by_users();
        Ok(Written::Applied(if is_hidden { Applied::Diverted } else { applied }))
    }

    /// Invalidates a key on every instance, or without one all keys.
    pub async fn purge(&self, key: Option<&Key>) -> Result<(), WriteError> {
        aftermath::purge(&self.writer, &self.resource, key).await
    }

    /// The change that `request` asks for, and the memory that it holds.
    fn change(&self, target: Arc<Target>, request: WriteRequest) -> (Change, Option<Share>) {
        let WriteRequest { method, key, values, edit, if_match, if_none_match, memory } = request;
        let [if_match, if_none_match] =
            [if_match, if_none_match].map(|condition| condition.map(Precondition::without_former_tags));
        let (announce, is_unseen) = (aftermath::announcements(&self.writer, &target), false);
        (Change { target, method, key, values, edit, if_match, if_none_match, announce, is_unseen }, memory)
    }

    /// The policies `invalidate` and `through`, under which the reply waits for the commit.
    async fn commit(
        self: Arc<Self>,
        write: DirectWrite,
        charge: Charge,
        rights: Option<Rights>,
        _memory: Option<Share>,
    ) -> Result<Applied, WriteError> {
        let (write, under_way) = (Arc::new(write), self.under_way.clone());
        // Two groups take turns, one at the database and one at its clients. Each should outdo the connections.
        let connections = (self.writer.config.database.write_pool_size - 1).max(1);
        let is_crowded = Arc::strong_count(&under_way) - 1 > 2 * connections;
        let mut applied =
            if is_crowded && rights.is_none() { self.groups.commit(&write).await? } else { None };
        if applied.is_none() {
            let kind = BatchKind::Direct(rights.as_ref());
            applied = self.writer.commit_one(charge, &self.resource.name, kind, write.pending()).await?;
        }
        let applied = applied.ok_or(WriteError::Overloaded)?;

        // An ordinary read fills the tiers. What RETURNING gave has no stamp, and another trigger
        // or writer may have changed the row since.
        if self.resource.write == WritePolicy::Through
            && let Some(key) = applied.key()
        {
            self.cache
                .read(&Subject::Row(key.clone()), self.cache.bounded(&self.writer.feed.kept_state()))
                .await;
        }
        Ok(applied)
    }

    /// What Postgres said goes to the log, and not to the user.
    fn without_cause(&self, mut error: WriteError) -> WriteError {
        if let WriteError::Postgres(cause) | WriteError::NotBegun(cause) | WriteError::Schema(cause) =
            &mut error
        {
            tracing::warn!(resource = self.resource.name, %cause, "a user's write failed");
            *cause = Error::Unsuitable("the database failed, and the gateway's log says why".into());
        }
        error
    }
}
