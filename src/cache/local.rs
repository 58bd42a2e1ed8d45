//! The local tier: one moka cache for all resources, bounded in bytes.
//!
//! Nothing here expires or is invalidated. An entry stays until it is replaced or evicted, and
//! each read judges its stamp.

use std::io::Write;
use std::sync::Arc;

use bytesize::ByteSize;
use flate2::Compression;
use flate2::write::GzEncoder;
use metrics::gauge;

use super::Entry;
use crate::key::Key;
use crate::telemetry::metrics::{LOCAL_BYTES, LOCAL_ENTRIES};

/// What an entry takes beside its body and key: the struct, and moka's bookkeeping.
const OVERHEAD: usize = 336;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Slot {
    key: Key,
    resource: u32,
    is_gzip: bool,
}

pub struct Local(moka::sync::Cache<Slot, Arc<Entry>>);

impl Local {
    pub(super) fn new(size: ByteSize) -> Self {
        let weigh = |slot: &Slot, entry: &Arc<Entry>| {
            let held = entry.size() + entry.owner().map_or(0, |owner| owner.len() + 48);
            // The allocator rounds sizes up, by an eighth on average.
            u32::try_from(OVERHEAD + slot.key.as_str().len() + held + held / 8).unwrap_or(u32::MAX)
        };
        Self(moka::sync::Cache::builder().max_capacity(size.as_u64()).weigher(weigh).build())
    }

    pub(super) fn get(&self, resource: usize, key: &Key) -> Option<Arc<Entry>> {
        self.0.get(&slot(resource, key))
    }

    /// Like `get`, but a miss does not count as demand for the key.
    pub(super) fn recheck(&self, resource: usize, key: &Key) -> Option<Arc<Entry>> {
        let slot = slot(resource, key);
        self.0.contains_key(&slot).then(|| self.0.get(&slot))?
    }

    pub(super) fn insert(&self, resource: usize, key: &Key, entry: Arc<Entry>) {
        self.0.insert(slot(resource, key), entry);
    }

    pub(super) fn remove(&self, resource: usize, key: &Key) {
        self.0.invalidate(&slot(resource, key));
    }

    /// The gzip of `entry`, which is made once and then kept like any other entry.
    pub fn gzip(&self, resource: usize, key: &Key, entry: &Entry) -> Arc<Entry> {
        let compress = || {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
            // Writing to memory cannot fail.
            let written = encoder.write_all(entry.body().unwrap_or_default()).and_then(|()| encoder.finish());
            Arc::new(entry.encoded(written.unwrap_or_default()))
        };
        let slot = Slot { is_gzip: true, ..slot(resource, key) };
        match self.0.get(&slot).filter(|kept| kept.etag == entry.etag) {
            Some(kept) => kept,
            None => {
                let shared = self.0.entry(slot).or_insert_with_if(compress, |kept| kept.etag != entry.etag);
                // The one that was shared may have been made for a neighbouring version of the row.
                Some(shared.into_value()).filter(|shared| shared.etag == entry.etag).unwrap_or_else(compress)
            }
        }
    }

    /// The number of entries, and their bytes.
    pub fn size(&self) -> (u64, u64) {
        (self.0.entry_count(), self.0.weighted_size())
    }

    /// Evicts what is over the limit, which moka otherwise does only as it is used.
    pub(super) fn tidy(&self) {
        self.0.run_pending_tasks();
        let (entries, bytes) = self.size();
        gauge!(LOCAL_ENTRIES).set(entries as f64);
        gauge!(LOCAL_BYTES).set(bytes as f64);
    }
}

fn slot(resource: usize, key: &Key) -> Slot {
    Slot { key: key.clone(), resource: resource as u32, is_gzip: false }
}
