//! The write-behind queue: a stream for each resource, and a hash of the ids that wait in any. That hash
//! also has the bytes of each stream.
//!
//! None of its keys expires, so a `volatile-*` eviction policy never takes one.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use fred::prelude::{ClientLike, Value};
use fred::types::scan::Scanner;
use fred::types::scripts::Script;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::settings::RedisInfo;
use super::{Error, Redis};

static ENQUEUE: LazyLock<Script> = LazyLock::new(|| Script::from_lua(include_str!("lua/enqueue.lua")));
static PEEK: LazyLock<Script> = LazyLock::new(|| Script::from_lua(include_str!("lua/peek.lua")));
static SETTINGS: LazyLock<Script> = LazyLock::new(|| Script::from_lua(include_str!("lua/settings.lua")));
static RESOURCES: LazyLock<Script> =
    LazyLock::new(|| Script::from_lua("return redis.call('SMEMBERS', KEYS[1])"));
static HOLDS: LazyLock<Script> =
    LazyLock::new(|| Script::from_lua("return redis.call('HEXISTS', KEYS[1], ARGV[1])"));

/// A reply that is given up on leaves a client in doubt, so the queue waits longer than the cache.
const PATIENCE: Duration = Duration::from_secs(1);
/// A peek ends with the entry that takes it to this size.
const PEEK_BYTES: u32 = 2 << 20;
/// Small enough that Redis answers others in between.
const SCAN_PAGE: u32 = 1000;

/// The queues of one installation.
#[derive(Clone, Copy)]
pub struct RedisQueue<'a> {
    pub(super) redis: &'a Redis,
    pub(super) installation: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Enqueued {
    Accepted,
    /// Another request waits under this id.
    Reused,
    Full,
}

/// What a queue holds, or may hold.
#[derive(Debug, Clone, Copy, Default)]
pub struct QueueSize {
    pub writes: u64,
    pub bytes: u64,
}

#[derive(Debug)]
pub struct QueueEntry {
    place: Bytes,
    id: Bytes,
    pub signature: Bytes,
    pub write: Bytes,
}

/// Every installation that has queued a write here. This walks all of Redis's keys. Redis may
/// not allow that, which says nothing of its health, so the breaker is not told.
pub async fn installations(redis: &Redis) -> Result<Vec<String>, Error> {
    let (pattern, size) = ("levee:*:streams", Some(SCAN_PAGE));
    let mut pages = if redis.client.is_clustered() {
        redis.client.scan_cluster(pattern, size, None).boxed()
    } else {
        redis.client.scan(pattern, size, None).boxed()
    };
    let mut found = Vec::new();
    while let Some(page) =
        timeout(PATIENCE.max(redis.timeout), pages.next()).await.map_err(|_| Error::Down)?
    {
        let mut page = page.map_err(|error| Error::Failed(error.details().to_owned()))?;
        for key in page.take_results().unwrap_or_default() {
            let name = key.as_str().and_then(|key| key.strip_prefix("levee:{")?.strip_suffix("}:streams"));
            found.extend(name.map(str::to_owned));
        }
        page.next();
    }
    found.sort();
    found.dedup();
    Ok(found)
}

impl QueueEntry {
    /// By Redis's clock.
    pub fn queued_at(&self) -> SystemTime {
        let millis = str::from_utf8(&self.place).ok().and_then(|place| place.split('-').next()?.parse().ok());
        UNIX_EPOCH + Duration::from_millis(millis.unwrap_or_default())
    }
}

impl RedisQueue<'_> {
    pub(super) fn key(&self, name: &str) -> Bytes {
        format!("levee:{{{}}}:{name}", self.installation).into()
    }

    fn stream(&self, resource: &str) -> Bytes {
        self.key(&format!("writes:{resource}"))
    }

    async fn run(&self, script: &Script, keys: Vec<Bytes>, arguments: Vec<Value>) -> Result<Value, Error> {
        self.redis.guarded(self.redis.eval(script, keys, arguments, PATIENCE.max(self.redis.timeout))).await
    }

    pub async fn push(
        &self,
        resource: &str,
        most: QueueSize,
        (id, digest): (&str, &str),
        signature: &[u8],
        write: Vec<u8>,
    ) -> Result<Enqueued, Error> {
        let keys = vec![self.stream(resource), self.key("waiting"), self.key("streams")];
        let arguments = vec![
            resource.into(),
            most.writes.to_string().into(),
            id.into(),
            digest.into(),
            signature.into(),
            Value::Bytes(write.into()),
            most.bytes.to_string().into(),
        ];
        match self.run(&ENQUEUE, keys, arguments).await?.as_str().as_deref() {
            Some("accepted") => Ok(Enqueued::Accepted),
            Some("reused") => Ok(Enqueued::Reused),
            _ => Ok(Enqueued::Full),
        }
    }

    /// Removes `done`, and returns the size of what is left with its first `most` entries, or
    /// fewer if they are large.
    pub async fn peek(
        &self,
        resource: &str,
        done: &[QueueEntry],
        most: u32,
    ) -> Result<(QueueSize, Vec<QueueEntry>), Error> {
        let done = done.iter().flat_map(|QueueEntry { place, id, write, .. }| {
            [Value::Bytes(place.clone()), Value::Bytes(id.clone()), write.len().to_string().into()]
        });
        let keys = vec![self.stream(resource), self.key("waiting")];
        let arguments = [resource.into(), most.into(), PEEK_BYTES.into()].into_iter().chain(done).collect();
        let reply = self.run(&PEEK, keys, arguments).await?.into_array();
        let Some((size, fields)) = reply.split_first_chunk::<2>() else { return Ok(Default::default()) };
        let [writes, bytes] = size.each_ref().map(|number| number.as_u64().unwrap_or_default());
        let entries = fields.as_chunks::<4>().0.iter().map(|fields| {
            let [place, id, signature, write] =
                fields.clone().map(|field| field.into_bytes().unwrap_or_default());
            QueueEntry { place, id, signature, write }
        });
        Ok((QueueSize { writes, bytes }, entries.collect()))
    }

    /// Every resource that has had a write queued, whether or not it is still configured.
    pub async fn resources(&self) -> Result<Vec<String>, Error> {
        let names = self.run(&RESOURCES, vec![self.key("streams")], Vec::new()).await?;
        Ok(names.into_array().into_iter().filter_map(Value::into_string).collect())
    }

    /// Of the node that holds the queue. Empty where INFO is not allowed.
    pub async fn settings(&self) -> Result<RedisInfo, Error> {
        let info = self.run(&SETTINGS, vec![self.key("streams")], Vec::new()).await?;
        Ok(RedisInfo(info.into_string().unwrap_or_default()))
    }

    pub async fn holds(&self, id: &str) -> Result<bool, Error> {
        Ok(self.run(&HOLDS, vec![self.key("waiting")], vec![id.into()]).await?.as_i64() == Some(1))
    }
}
