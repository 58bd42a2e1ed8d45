//! What this instance knows of the write-behind queues, for `/status`, the metrics and the log.

use std::collections::HashMap;

use metrics::{counter, gauge};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Backlog;
use crate::config::Config;
use crate::redis::QueueSize;
use crate::telemetry::metrics::{QUEUE_REFUSALS, WRITE_QUEUE};

/// A queue has this much room for each of `redis.max_queued_writes`, so that large writes fill it sooner.
const BYTES_PER_WRITE: u64 = 4 << 10;
const LEAST_QUEUE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct QueueStates {
    /// How much each queue may hold.
    pub(super) limit: QueueSize,
    pub(super) wake: Notify,
    by_resource: Mutex<HashMap<String, QueueState>>,
    /// By resource, what to say of writes that wait where this instance does not apply them.
    stranded: Mutex<HashMap<String, String>>,
}

#[derive(Clone, Default)]
struct QueueState {
    size: QueueSize,
    pause: Option<String>,
}

impl QueueStates {
    pub(super) fn new(config: &Config) -> Self {
        let writes = config.redis.max_queued_writes.into();
        let limit = QueueSize { writes, bytes: (writes * BYTES_PER_WRITE).max(LEAST_QUEUE_BYTES) };
        Self { limit, ..Self::default() }
    }

    /// The length of a resource's queue when it was last seen, and why writes are not being applied.
    pub fn backlog(&self, resource: &str) -> (u64, Option<String>) {
        let QueueState { size, pause } = self.by_resource.lock().get(resource).cloned().unwrap_or_default();
        (size.writes, pause.or_else(|| self.stranded.lock().get(resource).cloned()))
    }

    /// Whether a resource's queue took no more writes when it was last seen.
    pub fn is_full(&self, resource: &str) -> bool {
        let is_full = |size: QueueSize| size.writes >= self.limit.writes || size.bytes >= self.limit.bytes;
        self.by_resource.lock().get(resource).is_some_and(|queue| is_full(queue.size))
    }

    /// Gives a queue its metrics before it has a write.
    pub(super) fn add(&self, resource: &str) {
        let size = self.by_resource.lock().entry(resource.into()).or_default().size;
        self.set_size(resource, size);
        counter!(QUEUE_REFUSALS, "resource" => resource.to_owned()).increment(0);
    }

    pub(super) fn set_size(&self, resource: &str, size: QueueSize) {
        self.by_resource.lock().entry(resource.into()).or_default().size = size;
        gauge!(WRITE_QUEUE, "resource" => resource.to_owned()).set(size.writes as f64);
    }

    pub(super) fn set_pause(&self, resource: &str, pause: Option<String>) {
        let mut queues = self.by_resource.lock();
        let known = queues.entry(resource.into()).or_default();
        match (&known.pause, &pause) {
            (before, Some(cause)) if *before != pause => {
                tracing::warn!(resource, cause, "the write-behind queue is paused")
            }
            (Some(_), None) => tracing::info!(resource, "the write-behind queue drains again"),
            _ => {}
        }
        known.pause = pause;
    }

    pub(super) fn set_stranded<'a>(&self, backlogs: impl Iterator<Item = &'a Backlog>) {
        let now: HashMap<_, _> =
            backlogs.map(|backlog| (backlog.resource.clone(), backlog.to_string())).collect();
        let mut stranded = self.stranded.lock();
        for (resource, advice) in now.iter().filter(|(resource, _)| !stranded.contains_key(*resource)) {
            tracing::warn!(resource, "{advice}");
        }
        *stranded = now;
    }
}
