//! What a load learned about one key: its row or its absence, and the stamp that dates it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::etag::ETag;
use crate::redis::Record;
use crate::resource::CachePolicy;
use crate::row::Row;
use crate::stamp::Stamp;

/// How soon a refresh that brought nothing is tried again, in milliseconds.
const REFRESH_RETRY: u64 = 500;

#[derive(Debug)]
pub struct Entry {
    pub stamp: Stamp,
    pub etag: ETag,
    /// The logical expiry, in milliseconds of Unix time, as instances share it.
    expires_at: u64,
    next_refresh: AtomicU64,
    body: Option<Box<[u8]>>,
    /// Boxed, as most entries have none of it.
    rare: Option<Box<Rare>>,
}

#[derive(Debug)]
struct Rare {
    owner: Option<Box<str>>,
    /// An oversize row's share of memory, returned when its last reply has been sent.
    _budget: Option<OwnedSemaphorePermit>,
}

struct Body(Arc<Entry>);

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self.0.body().unwrap_or_default()
    }
}

impl Entry {
    pub(super) fn new(record: Record, budget: Option<OwnedSemaphorePermit>) -> Self {
        let (body, owner) = record.row.map_or((None, None), |row| (Some(row.body), row.owner));
        Self {
            stamp: record.stamp,
            etag: ETag::of(body.as_deref().unwrap_or_default()),
            expires_at: record.expires_at,
            next_refresh: AtomicU64::new(record.expires_at),
            body,
            rare: (owner.is_some() || budget.is_some()).then(|| Box::new(Rare { owner, _budget: budget })),
        }
    }

    /// Another encoding of this entry's body. It keeps the tag, which tells whose it is.
    pub(super) fn encoded(&self, body: Vec<u8>) -> Self {
        let row = Some(Row { body: body.into(), owner: None });
        Self { etag: self.etag, ..Self::new(Record { stamp: Stamp::default(), expires_at: 0, row }, None) }
    }

    /// `None` if there is no such row.
    pub fn body(&self) -> Option<&[u8]> {
        self.body.as_deref()
    }

    /// The length of the body.
    pub fn size(&self) -> usize {
        self.body().map_or(0, <[u8]>::len)
    }

    /// The body, without copying it.
    pub fn into_bytes(self: Arc<Self>) -> Bytes {
        Bytes::from_owner(Body(self))
    }

    pub fn owner(&self) -> Option<&str> {
        self.rare.as_ref()?.owner.as_deref()
    }

    /// Whether it is past its TTL by `slack` or more.
    pub(super) fn is_expired(&self, now: u64, slack: Duration) -> bool {
        now >= self.expires_at.saturating_add(slack.as_millis() as u64)
    }

    /// True for one caller once the entry has expired, and then again at intervals.
    pub(super) fn claims_refresh(&self, now: u64) -> bool {
        let due = self.next_refresh.load(Relaxed);
        now >= due && self.next_refresh.compare_exchange(due, now + REFRESH_RETRY, Relaxed, Relaxed).is_ok()
    }
}

/// A record of `row`, and how long Redis should keep it.
pub(super) fn record(row: Option<Row>, stamp: Stamp, policy: &CachePolicy, now: u64) -> (Record, Duration) {
    // Junk ids make absences without end, so those do not get `stale_if_error` more in Redis.
    let (ttl, afterlife) = match row {
        Some(_) => (policy.ttl, policy.stale_if_error),
        None => (policy.negative_ttl, policy.negative_ttl.min(policy.stale_if_error)),
    };
    // Only ever shorter: without capture, the TTL is the promise.
    let ttl = ttl.mul_f64(1.0 - policy.jitter * fastrand::f64());
    (Record { stamp, expires_at: now + ttl.as_millis() as u64, row }, ttl + afterlife)
}

pub(super) fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
