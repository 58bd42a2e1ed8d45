//! A short-lived copy of a counter, which turns a sold-out crowd away before it reaches the row.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use fred::prelude::KeysInterface;
use fred::prelude::{ClientLike, Expiration};
use fred::types::scripts::Script;

use super::{Error, Namespace, Redis, within};
use crate::key::Key;

static ADMIT: LazyLock<Script> = LazyLock::new(|| Script::from_lua(include_str!("lua/admit.lua")));

/// Lua's numbers are exact up to here.
const LARGEST_COPY: i64 = 1 << 53;

impl Namespace {
    pub(super) fn counter(&self, key: &Key, column: &str) -> Bytes {
        self.key(key, &format!(":counter:{column}"))
    }
}

impl Redis {
    /// Says for each amount whether the copy had that much left. Without a copy, all pass.
    pub async fn admit(
        &self,
        namespace: &Namespace,
        key: &Key,
        column: &str,
        amounts: &[i64],
    ) -> Result<Vec<bool>, Error> {
        let amounts = amounts.iter().map(|&amount| amount.into()).collect();
        self.guarded(self.eval(&ADMIT, vec![namespace.counter(key, column)], amounts, self.timeout)).await
    }

    /// Sets the copy to `value` for `life`, or deletes it if the value is unknown or too old.
    pub async fn copy_counter(
        &self,
        namespace: &Namespace,
        key: &Key,
        column: &str,
        value: Option<i64>,
        life: Duration,
    ) -> Result<(), Error> {
        let (client, name) =
            (self.client.with_options(&within(self.timeout)), namespace.counter(key, column));
        let life = i64::try_from(life.as_millis()).unwrap_or_default();
        match value.filter(|value| *value < LARGEST_COPY && life > 0) {
            Some(value) => {
                self.guarded(client.set(name, value, Some(Expiration::PX(life)), None, false)).await
            }
            None => self.guarded(client.del(name)).await,
        }
    }
}
