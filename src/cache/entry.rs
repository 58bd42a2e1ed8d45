//! What a load learned: a row, its absence or the answer to a query, and the stamp that dates it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Subject;
use super::churn::OwnLoad;
use crate::admission::BUDGET;
use crate::config::{CachePolicy, ResourceConfig};
use crate::model::{ETag, Key, Moment, Page, Row, Scope, Stamp, Tag};
use crate::redis::Record;

/// What an entry takes beside its body and key: the struct, and the local tier's bookkeeping.
const OVERHEAD: usize = 352;
/// How soon a refresh that brought nothing is tried again, in milliseconds.
const REFRESH_RETRY: u64 = 500;
const RETRY_BITS: u32 = 20;
const MOST_RETRIES: u64 = (1 << RETRY_BITS) - 1;

/// With its `Arc`'s counts it takes 72 bytes, which the allocator rounds up to 80.
#[derive(Debug)]
pub struct Entry {
    pub stamp: Stamp,
    pub etag: ETag,
    /// The logical expiry, in milliseconds of Unix time, as instances share it. Below it, in
    /// [`RETRY_BITS`], how many times [`REFRESH_RETRY`] after that the next refresh is due.
    times: AtomicU64,
    content: Held,
}

/// Two variants and no more, so that it is no larger than the first.
#[derive(Debug)]
enum Held {
    /// The body of a row that has no owner, and no tag but its key.
    Body(Box<[u8]>),
    /// `None` is an absence that has no tag but its key.
    Other(Option<Box<Details>>),
}

#[derive(Debug)]
struct Details {
    row: Option<Row>,
    tags: Box<[Tag]>,
    /// The last position at which none of its tags had changed.
    checked_at: AtomicU64,
    ends_at: Moment,
    /// `None` for a row that is watched, and for an entry from Redis.
    own_load: Option<OwnLoad>,
    /// What the body of a membership's list says.
    scope: OnceLock<Scope>,
}

/// How an entry's body stands in a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Framing {
    Bare,
    /// A row is presented as a list.
    InArray,
}

struct EntryBytes(Arc<Entry>);

impl AsRef<[u8]> for EntryBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.body().unwrap_or_default()
    }
}

impl Entry {
    pub(super) fn new(record: Record) -> Self {
        Self::loaded(record, None)
    }

    pub(super) fn loaded(record: Record, own_load: Option<OwnLoad>) -> Self {
        let etag = ETag::of(record.row.as_ref().map_or(&[], |row| &row.body));
        let entry = Self {
            stamp: record.stamp,
            etag: record.row.as_ref().and_then(|row| row.page).map_or(etag, |page| etag.with_page(page)),
            times: AtomicU64::new(record.expires_at << RETRY_BITS),
            content: match (record.row, record.tags) {
                (Some(Row { body, owner: None, page: None }), tags) if tags.is_empty() => Held::Body(body),
                (None, tags) if tags.is_empty() => Held::Other(None),
                (row, tags) => Held::Other(Some(Box::new(Details {
                    row,
                    tags,
                    checked_at: AtomicU64::new(0),
                    ends_at: record.ends_at,
                    own_load,
                    scope: OnceLock::new(),
                }))),
            },
        };
        BUDGET.add_entry(entry.weight());
        entry
    }

    /// Another encoding of this entry's body. It keeps the tag, which tells whose it is.
    pub(super) fn encoded(&self, body: Vec<u8>) -> Self {
        let row = Some(Row::new(body));
        let (stamp, tags) = Default::default();
        let mut encoded = Self::new(Record { stamp, expires_at: 0, row, tags, ends_at: Moment::NEVER });
        encoded.etag = self.etag;
        encoded
    }

    /// `None` if there is no such row.
    pub fn body(&self) -> Option<&[u8]> {
        match &self.content {
            Held::Body(body) => Some(body),
            Held::Other(details) => Some(&details.as_ref()?.row.as_ref()?.body),
        }
    }

    /// The memory that it takes. The allocator rounds sizes up, by an eighth on average.
    pub(super) fn weight(&self) -> usize {
        let details = self.details().map_or(0, |details| size_of::<Details>() + size_of_val(&*details.tags));
        let held = self.size() + details + self.owner().map_or(0, str::len);
        OVERHEAD + held + held / 8
    }

    /// The length of the body.
    pub fn size(&self) -> usize {
        self.body().map_or(0, <[u8]>::len)
    }

    /// The body, without copying it.
    pub fn into_bytes(self: Arc<Self>) -> Bytes {
        Bytes::from_owner(EntryBytes(self))
    }

    pub fn owner(&self) -> Option<&str> {
        self.details()?.row.as_ref()?.owner.as_deref()
    }

    /// Empty where its only tag is its key.
    pub(super) fn tags(&self) -> &[Tag] {
        self.details().map_or(&[], |details| &details.tags)
    }

    /// When the clock may change its answer.
    pub fn ends_at(&self) -> Moment {
        self.details().map_or(Moment::NEVER, |details| details.ends_at)
    }

    /// Whether not every change to it is reported, so that only its own load vouches for it.
    pub fn is_unwatched(&self) -> bool {
        self.own_load().is_some_and(|load| load.is_unwatched)
    }

    pub fn time_to_live(&self) -> Duration {
        Duration::from_millis((self.times.load(Relaxed) >> RETRY_BITS).saturating_sub(unix_millis()))
    }

    /// The time since it was loaded, by this instance or another.
    pub fn age(&self, subject: &Subject, resource: &ResourceConfig) -> Duration {
        let ttl = ttl(subject.key(), self.body().is_some(), self.stamp, subject.policy(resource));
        Duration::from_millis(
            (unix_millis() + ttl.as_millis() as u64).saturating_sub(self.times.load(Relaxed) >> RETRY_BITS),
        )
    }

    pub fn page(&self) -> Option<Page> {
        self.details()?.row.as_ref()?.page
    }

    /// The scope that `read` makes of its body, which is read only once.
    pub fn scope(&self, read: impl FnOnce(&[u8]) -> Scope) -> Scope {
        let body = self.body().unwrap_or_default();
        match self.details() {
            Some(details) => details.scope.get_or_init(|| read(body)).clone(),
            None => read(body),
        }
    }

    /// Where it has so many tags that the judge should not look at them for each read.
    pub(super) fn checked_at(&self) -> Option<&AtomicU64> {
        self.details().filter(|details| details.tags.len() > 1).map(|details| &details.checked_at)
    }

    pub(super) fn own_load(&self) -> Option<&OwnLoad> {
        self.details()?.own_load.as_ref()
    }

    fn details(&self) -> Option<&Details> {
        let Held::Other(details) = &self.content else { return None };
        details.as_deref()
    }

    /// Whether it is past its TTL by `slack` or more.
    pub(super) fn is_expired(&self, now: u64, slack: Duration) -> bool {
        now >= (self.times.load(Relaxed) >> RETRY_BITS).saturating_add(slack.as_millis() as u64)
    }

    /// True for one caller once the entry has expired, and then again at intervals.
    pub(super) fn claims_refresh(&self, now: u64) -> bool {
        let times = self.times.load(Relaxed);
        let Some(overdue) = now.checked_sub(times >> RETRY_BITS) else { return false };
        let (tries_due, tries_made) = (overdue / REFRESH_RETRY + 1, times & MOST_RETRIES);
        if tries_due <= tries_made {
            return false;
        }
        let next = (times & !MOST_RETRIES) | tries_due.min(MOST_RETRIES);
        self.times.compare_exchange(times, next, Relaxed, Relaxed).is_ok()
    }
}

impl Framing {
    /// The parts of the JSON of a `body`, which is `None` if there is no such row.
    pub fn parts(self, body: Option<&[u8]>) -> [&[u8]; 3] {
        match self {
            Self::Bare => [b"", body.unwrap_or(b"null"), b""],
            Self::InArray => [b"[", body.unwrap_or_default(), b"]"],
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        BUDGET.remove_entry(self.weight());
    }
}

/// A record of `row` with what ends it, and how long Redis should keep it.
pub(super) fn record(
    key: &Key,
    row: Option<Row>,
    (tags, ends_at): (Box<[Tag]>, Moment),
    stamp: Stamp,
    policy: &CachePolicy,
    now: u64,
) -> (Record, Duration) {
    let kept_longer =
        if row.is_some() { policy.stale_if_error } else { life_of_absence(policy) - policy.negative_ttl };
    let ttl = ttl(key, row.is_some(), stamp, policy);
    (Record { stamp, expires_at: now + ttl.as_millis() as u64, row, tags, ends_at }, ttl + kept_longer)
}

/// The jitter follows from the key and the stamp, so an entry's expiry also tells when it was loaded.
fn ttl(key: &Key, is_found: bool, stamp: Stamp, policy: &CachePolicy) -> Duration {
    let chance = xxh3_64_with_seed(key.as_str().as_bytes(), stamp.position.0) as f64 / u64::MAX as f64;
    // Only ever shorter: without capture, the TTL is the promise.
    (if is_found { policy.ttl } else { policy.negative_ttl }).mul_f64(1.0 - policy.jitter * chance)
}

/// Junk ids make absences without end, so those do not get all of `stale_if_error` more in Redis.
pub(super) fn life_of_absence(policy: &CachePolicy) -> Duration {
    policy.negative_ttl + policy.negative_ttl.min(policy.stale_if_error)
}

pub(super) fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
