//! One POST, PUT, PATCH or DELETE. The write-behind queue stores these, which makes them a stored format.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{PendingWrite, ReceiptKey};
use crate::config::Method;
use crate::model::{Key, Names, Precondition};
use crate::postgres::{SourceId, Target};

/// A body's members by column, as the client spelled them.
pub type Values = BTreeMap<String, Box<RawValue>>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Change {
    pub target: Arc<Target>,
    pub method: Method,
    /// `None` for a POST.
    pub key: Option<Key>,
    /// A column that is not writable must come with the value that it has.
    pub values: Values,
    #[serde(default)]
    pub edit: Edit,
    pub if_match: Option<Precondition>,
    #[serde(default)]
    pub if_none_match: Option<Precondition>,
    pub announce: Vec<Announcement>,
    /// No reply will ever show its row, so its outcome has an empty one.
    #[serde(skip)]
    pub is_unseen: bool,
}

/// What an object in the body does to the value in its column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    #[default]
    Replace,
    Merge,
}

/// A source on the written table that may have no trigger, so the write logs its keys itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcement {
    pub source: SourceId,
    /// The columns that hold a resource's key.
    pub column: Option<Names>,
}

/// An entry of the write-behind queue, and so a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Queued {
    #[serde(rename = "claim")]
    pub receipt_key: ReceiptKey,
    /// Release 0.1.0 stored it as `change`.
    #[serde(rename = "write", alias = "change")]
    pub change: Change,
    /// By Redis's clock, for an entry that was read from there.
    #[serde(skip)]
    pub queued_at: Option<SystemTime>,
}

impl Queued {
    pub fn pending(&self) -> PendingWrite<'_> {
        PendingWrite { change: &self.change, receipt_key: Some(&self.receipt_key), queued_at: self.queued_at }
    }
}

impl Change {
    /// Empty for a POST.
    pub(super) fn key_parts(&self) -> Vec<Cow<'_, str>> {
        self.key.as_ref().map(|key| key.parts(self.target.key.len())).unwrap_or_default()
    }

    /// The columns whose values are patches to what they hold.
    pub(super) fn merged(&self) -> impl Iterator<Item = &str> {
        let objects = self.values.iter().filter(|(_, value)| value.get().starts_with('{'));
        let names = objects.map(|(name, _)| name.as_str());
        names.filter(|name| self.edit == Edit::Merge && self.target.is_writable(name))
    }

    /// Whether both do the same, so that only their rows and values differ.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.method == other.method && self.values.keys().eq(other.values.keys())
    }
}
