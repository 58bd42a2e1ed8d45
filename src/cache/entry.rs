//! What a load learned about one key: its row or its absence, and the stamp that dates it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::etag::ETag;
use crate::redis::Record;
use crate::resource::{CachePolicy, Resource};
use crate::row::Row;
use crate::stamp::{Need, Stamp};

/// How soon a refresh that brought nothing is tried again, in milliseconds.
const REFRESH_RETRY: u64 = 500;
const RETRY_BITS: u32 = 20;
const MOST_RETRIES: u64 = (1 << RETRY_BITS) - 1;

/// With its `Arc`'s counts it fills one cache line.
#[derive(Debug)]
pub struct Entry {
    pub stamp: Stamp,
    pub etag: ETag,
    /// The logical expiry, in milliseconds of Unix time, as instances share it. Below it, in
    /// [`RETRY_BITS`], how many times [`REFRESH_RETRY`] after that the next refresh is due.
    times: AtomicU64,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Plain(Box<[u8]>),
    /// `None` if there is no such row.
    Other(Option<Box<Rare>>),
}

#[derive(Debug)]
struct Rare {
    row: Row,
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
        Self {
            stamp: record.stamp,
            etag: ETag::of(record.row.as_ref().map_or(&[], |row| &row.body)),
            times: AtomicU64::new(record.expires_at << RETRY_BITS),
            content: match record.row {
                Some(Row { body, owner: None }) if budget.is_none() => Content::Plain(body),
                row => Content::Other(row.map(|row| Box::new(Rare { row, _budget: budget }))),
            },
        }
    }

    /// Another encoding of this entry's body. It keeps the tag, which tells whose it is.
    pub(super) fn encoded(&self, body: Vec<u8>) -> Self {
        let row = Some(Row { body: body.into(), owner: None });
        Self { etag: self.etag, ..Self::new(Record { stamp: Stamp::default(), expires_at: 0, row }, None) }
    }

    /// `None` if there is no such row.
    pub fn body(&self) -> Option<&[u8]> {
        match &self.content {
            Content::Plain(body) => Some(body),
            Content::Other(rare) => Some(&rare.as_ref()?.row.body),
        }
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
        let Content::Other(Some(rare)) = &self.content else { return None };
        rare.row.owner.as_deref()
    }

    /// Whether it may be served unmarked. Where triggers report every change, the TTL only schedules
    /// a refresh; where they do not, it is the promise.
    pub(super) fn answers(&self, resource: &Resource, need: Need, now: u64) -> bool {
        need.accepts(self.stamp) && (resource.capture || !self.is_expired(now, Duration::ZERO))
    }

    /// Whether it is past its TTL by `slack` or more.
    pub(super) fn is_expired(&self, now: u64, slack: Duration) -> bool {
        now >= (self.times.load(Relaxed) >> RETRY_BITS).saturating_add(slack.as_millis() as u64)
    }

    /// True for one caller once the entry has expired, and then again at intervals.
    pub(super) fn claims_refresh(&self, now: u64) -> bool {
        let times = self.times.load(Relaxed);
        let Some(overdue) = now.checked_sub(times >> RETRY_BITS) else { return false };
        let next = times & !MOST_RETRIES | (overdue / REFRESH_RETRY + 1).min(MOST_RETRIES);
        overdue / REFRESH_RETRY >= times & MOST_RETRIES
            && self.times.compare_exchange(times, next, Relaxed, Relaxed).is_ok()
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
