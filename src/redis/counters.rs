//! A short-lived copy of a counter, which turns a sold-out crowd away before it reaches the row.
//!
//! A copy has a generation, which begins before a sale reads the row and ends when a restock deletes
//! the copy. Only a sale of the current generation may set it, so a slow one can't hide a restock.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use fred::prelude::{ClientLike, KeysInterface, Value};
use fred::types::scripts::Script;

use super::{Error, Redis, milliseconds, within};

static ADMIT: LazyLock<Script> = LazyLock::new(|| Script::from_lua(include_str!("lua/admit.lua")));
static COPY: LazyLock<Script> = LazyLock::new(|| Script::from_lua(include_str!("lua/copy.lua")));

/// Lua's numbers are exact up to here.
const LARGEST_COPY: i64 = 1 << 53;

#[derive(Debug, Clone, Copy)]
pub struct CopyGeneration(i64);

pub struct CounterCopy<'a> {
    pub(super) redis: &'a Redis,
    pub(super) name: Bytes,
}

impl CounterCopy<'_> {
    /// Says for each amount whether the copy had that much left. Without a value, all pass.
    pub async fn admit(&self, amounts: &[i64], life: Duration) -> Result<(CopyGeneration, Vec<bool>), Error> {
        let head = [fastrand::i64(0..LARGEST_COPY).into(), milliseconds(life)];
        let arguments = head.into_iter().chain(amounts.iter().map(|&amount| amount.into())).collect();
        let mut reply = self.run(&ADMIT, arguments).await?.into_array().into_iter();
        let generation = CopyGeneration(reply.next().and_then(|first| first.as_i64()).unwrap_or_default());
        Ok((generation, reply.map(|flag| flag.as_i64() == Some(1)).collect()))
    }

    /// Sets the copy to `value` for `life`, unless `generation` has ended.
    pub async fn set(&self, generation: CopyGeneration, value: i64, life: Duration) -> Result<(), Error> {
        if value >= LARGEST_COPY || life.is_zero() {
            return self.delete().await;
        }
        self.run(&COPY, vec![generation.0.into(), milliseconds(life), value.into()]).await.map(drop)
    }

    pub async fn delete(&self) -> Result<(), Error> {
        let client = self.redis.client.with_options(&within(self.redis.timeout));
        self.redis.guarded(client.del(self.name.clone())).await
    }

    async fn run(&self, script: &Script, arguments: Vec<Value>) -> Result<Value, Error> {
        let redis = self.redis;
        redis.guarded(redis.eval(script, vec![self.name.clone()], arguments, redis.timeout)).await
    }
}
