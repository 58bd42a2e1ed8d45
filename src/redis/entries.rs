//! The shared tier: entries, and the locks that elect one loader for a key across the fleet.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use fred::prelude::{ClientLike, KeysInterface, Value};
use fred::types::CustomCommand;
use fred::types::scripts::Script;
use futures_util::future::try_join_all;
use xxhash_rust::xxh3::xxh3_64;

use super::record::FORMAT;
use super::{Error, Record, Redis, milliseconds, slot_of, within};
use crate::model::{Key, Need};

static FETCH: LazyLock<Script> = LazyLock::new(|| Script::from_lua(include_str!("lua/fetch.lua")));
static STORE: LazyLock<Script> = LazyLock::new(|| Script::from_lua(include_str!("lua/store.lua")));

/// Where one definition of one resource in one history of a database keeps its keys.
#[derive(Debug, Clone)]
pub struct Namespace(String);

/// One loader's title to the locks that it takes.
#[derive(Clone)]
pub struct Lock {
    token: String,
    life: Duration,
}

#[derive(Debug, Default)]
pub struct Found {
    pub record: Option<Record>,
    /// Another loader holds the key's lock.
    pub is_taken: bool,
}

/// A key to unlock, and perhaps its entry, with the time for which Redis keeps it.
pub type Store<'a> = (&'a Key, Option<(&'a Record, Duration)>);

impl Namespace {
    pub fn new(incarnation: &str, definition: u64) -> Self {
        Self(format!("levee:{{{:016x}:", xxh3_64(format!("{incarnation} {FORMAT} {definition}").as_bytes())))
    }

    /// The braces put all that belongs to one key in one slot of a cluster.
    fn key(&self, key: &Key, suffix: &str) -> Bytes {
        [&self.0, key.as_str(), "}", suffix].concat().into()
    }

    pub(super) fn counter(&self, key: &Key, column: &str) -> Bytes {
        self.key(key, &format!(":counter:{column}"))
    }
}

impl Lock {
    pub fn new(life: Duration) -> Self {
        Self { token: format!("{:x}", fastrand::u64(..)), life }
    }
}

/// Gets the entries for `wanted`, in order. With a `lock`, also tries to lock each key whose
/// entry is absent, short of its need or expired at `now`.
pub async fn fetch(
    redis: &Redis,
    namespace: &Namespace,
    wanted: &[(&Key, Need)],
    lock: Option<&Lock>,
    now: u64,
) -> Result<Vec<Found>, Error> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let names: Vec<_> = wanted.iter().map(|(key, _)| namespace.key(key, "")).collect();
    let groups = by_slot(redis, &names);
    let calls = groups.iter().map(async |group| {
        let Some(lock) = lock else { return get_all(redis, keys_of(group, &names)).await };
        let needs =
            group.iter().map(|&place| wanted[place].1).flat_map(|need| [need.epoch.0, need.position.0]);
        let needs: Vec<u8> = needs.flat_map(u64::to_be_bytes).collect();
        let arguments = vec![
            lock.token.as_str().into(),
            milliseconds(lock.life),
            now.cast_signed().into(),
            Value::Bytes(needs.into()),
        ];
        redis.eval::<Value>(&FETCH, keys_of(group, &names), arguments, redis.timeout).await
    });
    let replies = redis.guarded(try_join_all(calls)).await?;

    let mut found: Vec<_> = wanted.iter().map(|_| Found::default()).collect();
    for (group, reply) in groups.iter().zip(replies) {
        let reply = reply.into_array();
        for (&place, entry) in group.iter().zip(&reply) {
            found[place].record = entry.as_bytes().and_then(|bytes| Record::decode(&names[place], bytes));
        }
        let taken =
            reply.iter().skip(group.len()).filter_map(|nth| group.get(nth.as_usize()?.checked_sub(1)?));
        taken.for_each(|&place| found[place].is_taken = true);
    }
    Ok(found)
}

/// `keys` are in one slot. Unlike fred's own `mget`, this gives an array for a single key too.
async fn get_all(redis: &Redis, keys: Vec<Bytes>) -> Result<Value, fred::error::Error> {
    let command = CustomCommand::new_static("MGET", slot_of(&keys), false);
    redis.client.with_options(&within(redis.timeout)).custom(command, keys).await
}

/// Stores entries, and releases those of their locks that are still `lock`'s. A failure costs
/// only a later load, and the locks expire by themselves.
pub async fn store(redis: &Redis, namespace: &Namespace, stores: &[Store<'_>], lock: Option<&Lock>) {
    if stores.is_empty() {
        return;
    }
    let names: Vec<_> = stores.iter().map(|(key, _)| namespace.key(key, "")).collect();
    let calls = by_slot(redis, &names).into_iter().map(|group| {
        let entries = group.iter().flat_map(|&place| match stores[place].1 {
            Some((record, life)) => [Value::Bytes(record.encode(&names[place])), milliseconds(life)],
            None => ["".into(), 0.into()],
        });
        let arguments = [lock.map_or("", |lock| &lock.token).into()].into_iter().chain(entries).collect();
        redis.eval::<Value>(&STORE, keys_of(&group, &names), arguments, redis.timeout)
    });
    let _ = redis.guarded(try_join_all(calls)).await;
}

/// Deletes a key's entry and the copies of its `counters`.
pub async fn forget(
    redis: &Redis,
    namespace: &Namespace,
    key: &Key,
    counters: &[String],
) -> Result<(), Error> {
    let copies = counters.iter().map(|column| namespace.counter(key, column));
    let keys: Vec<_> = copies.chain([namespace.key(key, "")]).collect();
    redis.guarded(redis.client.with_options(&within(redis.timeout)).del::<i64, _>(keys)).await.map(drop)
}

/// The places in `names` that one script may touch together.
fn by_slot(redis: &Redis, names: &[Bytes]) -> Vec<Vec<usize>> {
    if !redis.client.is_clustered() {
        return vec![(0..names.len()).collect()];
    }
    let mut slots = HashMap::<_, Vec<_>>::new();
    for (place, entry) in names.iter().enumerate() {
        slots.entry(fred::util::redis_keyslot(entry)).or_default().push(place);
    }
    slots.into_values().collect()
}

fn keys_of(group: &[usize], names: &[Bytes]) -> Vec<Bytes> {
    group.iter().map(|&place| names[place].clone()).collect()
}
