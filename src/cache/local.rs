//! The local tier: one moka cache for all resources, bounded in bytes.
//!
//! Nothing here expires or is invalidated. An entry stays until it is replaced or evicted, or its
//! resource is gone, and each read judges its stamp.

use std::io::Write;
use std::sync::Arc;

use bytesize::ByteSize;
use flate2::Compression;
use flate2::write::GzEncoder;
use metrics::gauge;
use moka::Equivalent;
use tokio::runtime::Handle;

use super::{Entry, Framing};
use crate::admission::BUDGET;
use crate::model::{Key, ResourceId};
use crate::telemetry::metrics::{LOCAL_BYTES, LOCAL_ENTRIES};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct LocalKey<K = Key> {
    key: K,
    resource: ResourceId,
    /// `None` for the entry itself.
    gzip: Option<Framing>,
}

/// Looks an entry up without copying its key.
#[derive(Hash)]
struct SoughtKey<'a>(LocalKey<&'a Key>);

impl Equivalent<LocalKey> for SoughtKey<'_> {
    fn equivalent(&self, kept: &LocalKey) -> bool {
        (self.0.key, self.0.resource, self.0.gzip) == (&kept.key, kept.resource, kept.gzip)
    }
}

pub struct LocalTier {
    entries: moka::sync::Cache<LocalKey, Arc<Entry>>,
}

impl LocalTier {
    pub(super) fn new(size: ByteSize) -> Self {
        let weigh = |slot: &LocalKey, entry: &Arc<Entry>| {
            u32::try_from(entry.weight() + slot.key.as_str().len()).unwrap_or(u32::MAX)
        };
        let entries = moka::sync::Cache::builder().max_capacity(size.as_u64()).weigher(weigh).build();
        Self { entries }
    }

    pub(super) fn get(&self, resource: ResourceId, key: &Key) -> Option<Arc<Entry>> {
        self.entries.get(&SoughtKey(slot(resource, key)))
    }

    /// Like `get`, but a miss does not count as demand for the key.
    pub(super) fn recheck(&self, resource: ResourceId, key: &Key) -> Option<Arc<Entry>> {
        let slot = SoughtKey(slot(resource, key));
        if self.entries.contains_key(&slot) { self.entries.get(&slot) } else { None }
    }

    pub(super) fn insert(&self, resource: ResourceId, key: &Key, entry: Arc<Entry>) {
        self.entries.insert(slot(resource, key.clone()), entry);
    }

    /// Whether it has so little room left that it turns entries away.
    pub(super) fn is_full(&self) -> bool {
        self.entries
            .policy()
            .max_capacity()
            .is_some_and(|most| self.entries.weighted_size() >= most - most / 16)
    }

    pub(super) fn remove(&self, resource: ResourceId, key: &Key) {
        self.entries.invalidate(&SoughtKey(slot(resource, key)));
    }

    /// Removes the entries of a resource that is gone. moka would never evict the popular ones for
    /// newcomers. It takes a walk over all entries, so it runs on a thread that serves no requests.
    pub(super) fn remove_all(&self, resource: ResourceId) {
        let Ok(runtime) = Handle::try_current() else { return };
        let entries = self.entries.clone();
        runtime.spawn_blocking(move || {
            for (slot, _) in entries.iter().filter(|(slot, _)| slot.resource == resource) {
                entries.invalidate(&*slot);
            }
        });
    }

    /// The gzip of `entry`, which is made once and then kept like any other entry. It is not made
    /// while memory is short.
    pub(super) fn gzip(
        &self,
        resource: ResourceId,
        key: &Key,
        entry: &Entry,
        framing: Framing,
    ) -> Option<Arc<Entry>> {
        let compress = || {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
            // Writing to memory cannot fail.
            let written = framing
                .parts(entry.body())
                .iter()
                .try_for_each(|part| encoder.write_all(part))
                .and_then(|()| encoder.finish());
            Arc::new(entry.encoded(written.unwrap_or_default()))
        };
        let slot = LocalKey { gzip: Some(framing), ..slot(resource, key.clone()) };
        let is_of_entry = |kept: &Arc<Entry>| kept.etag == entry.etag;
        if let Some(kept) = self.entries.get(&slot).filter(is_of_entry) {
            return Some(kept);
        }
        if !BUDGET.has_room() {
            return None;
        }
        // Concurrent readers share one compression, but that may be of a neighbouring version of the row.
        let shared =
            self.entries.entry(slot).or_insert_with_if(compress, |kept| !is_of_entry(kept)).into_value();
        Some(if is_of_entry(&shared) { shared } else { compress() })
    }

    /// The number of entries, and their bytes.
    pub fn size(&self) -> (u64, u64) {
        (self.entries.entry_count(), self.entries.weighted_size())
    }

    /// Evicts what is over the limit, which moka otherwise does only as it is used.
    pub(super) fn tidy(&self) {
        self.entries.run_pending_tasks();
        let (entries, bytes) = self.size();
        gauge!(LOCAL_ENTRIES).set(entries as f64);
        gauge!(LOCAL_BYTES).set(bytes as f64);
    }
}

fn slot<K>(resource: ResourceId, key: K) -> LocalKey<K> {
    LocalKey { key, resource, gzip: None }
}
