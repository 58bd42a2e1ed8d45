//! What a watcher has for its subscribers.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::alarm::Alarm;
use crate::admission::BUDGET;
use crate::cache::{Failure, is_unchanged};
use crate::feed::FeedState;
use crate::model::{ETag, Moment, Need, ResourceId, Scope, Stamp, Tag};

#[derive(Debug, Clone, Default)]
pub enum Value {
    /// The first load is out.
    #[default]
    Pending,
    Current(Message),
    Doubted(Doubt),
}

#[derive(Debug, Clone)]
pub struct Message {
    pub etag: ETag,
    /// The whole server-sent event, which all subscribers send from this one buffer.
    pub event: Bytes,
    /// What it says, if it is a user's groups or their pass.
    pub groups: Option<Scope>,
    pub(super) basis: Arc<Basis>,
}

/// What the rule judges a value by.
#[derive(Debug)]
pub(super) struct Basis {
    pub resources: Box<[ResourceId]>,
    pub stamp: Stamp,
    pub tags: Box<[Tag]>,
    pub ends_at: Moment,
    pub is_unwatched: bool,
    /// When the cache was asked for it.
    pub read_at: Instant,
    /// That of its watcher.
    pub alarm: Arc<Alarm>,
}

impl Basis {
    pub fn need(&self, state: &FeedState) -> Option<Need> {
        state.need(&self.resources, &self.tags)
    }

    pub fn is_current(&self, state: &FeedState) -> bool {
        is_unchanged(state, &self.resources, &self.tags, self.stamp, None)
            && state.clock < self.ends_at
            && !(self.is_unwatched && state.has_any_write_after(self.read_at))
    }
}

/// Why a watcher cannot vouch for a value. The texts reach clients.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("the gateway cannot see changes to these rows at present")]
    Blind,
    #[error("the value may have changed, and is still being loaded")]
    Loading,
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl Message {
    pub fn read_at(&self) -> Instant {
        self.basis.read_at
    }

    /// Its buffer, with `more_bytes`, takes a share of the memory that nothing else needs. So however much is
    /// watched, ordinary reads have theirs.
    pub(super) fn new(
        etag: ETag,
        json: [&[u8]; 3],
        basis: Arc<Basis>,
        more_bytes: usize,
    ) -> Result<Self, Failure> {
        let mut event = Vec::with_capacity(json[1].len() + 64);
        let share = BUDGET.spare(event.capacity() + more_bytes).ok_or(Failure::Memory)?;
        event.extend_from_slice(b"id: ");
        event.extend_from_slice(&etag.quoted());
        event.extend_from_slice(b"\ndata: ");
        // A `json` column keeps its line ends, which would end the data. In JSON they mean no more than a space.
        event.extend(
            json.into_iter().flatten().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }),
        );
        event.extend_from_slice(b"\n\n");
        Ok(Self { etag, event: share.with(event), groups: None, basis })
    }
}
