//! Everything that talks to Redis. No other module imports fred.
//!
//! Redis is never trusted to be up or current. Every call has a timeout and goes through a breaker,
//! and no command is sent twice. [`Redis`] is the connection, and hands each job to the module that explains it.

mod address;
mod counters;
mod entries;
mod queue;
mod record;
mod settings;
mod trial;

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use fred::interfaces::EventInterface;
use fred::prelude::{Client, ClientLike, KeysInterface, Options, ReconnectPolicy, Value};
use fred::types::config::ReconnectError;
use fred::types::scripts::Script;
use fred::types::{Builder, ClusterHash, CustomCommand, FromValue};
use fred::util::redis_keyslot;
use metrics::{Counter, counter, gauge};
use secrecy::{ExposeSecret, SecretString};

use self::counters::CounterCopy;
use self::entries::Store;
pub use self::entries::{Found, Lock, Namespace};
pub use self::queue::{Enqueued, QueueEntry, QueueSize, RedisQueue};
pub use self::record::Record;
pub use self::trial::Usage;
use crate::breaker::Breaker;
use crate::model::{Key, Need};
use crate::telemetry::metrics::{DEGRADED, REDIS_ERRORS};

/// For connecting, and for giving up on a connection that has gone quiet.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(1);
const MOST_QUEUED_COMMANDS: usize = 16_384;

static NOTHING: LazyLock<Script> = LazyLock::new(|| Script::from_lua("return 0"));
/// A write that needs memory, and never stores anything, as its key does not exist.
static ROOM: LazyLock<Script> =
    LazyLock::new(|| Script::from_lua("return redis.call('SET', KEYS[1], '', 'XX')"));

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("redis.url is not usable: {0}")]
    Url(String),
    #[error("Redis is not answering")]
    Down,
    #[error("Redis failed: {0}")]
    Failed(String),
}

impl Error {
    fn unusable(error: fred::error::Error) -> Self {
        Self::Url(error.details().to_owned())
    }
}

pub struct Redis {
    client: Client,
    timeout: Duration,
    errors: Counter,
    pub breaker: Breaker,
}

impl Redis {
    /// Starts connecting, and waits briefly. A Redis that is down is no error: the breaker is open.
    pub async fn connect(url: &SecretString, timeout: Duration) -> Result<Self, Error> {
        let client = Builder::from_config(address::parse(url.expose_secret())?)
            .set_policy(ReconnectPolicy::new_constant(0, 200))
            .with_connection_config(|connection| {
                connection.connection_timeout = CONNECTION_TIMEOUT;
                connection.internal_command_timeout = CONNECTION_TIMEOUT;
                connection.unresponsive.max_timeout = Some(CONNECTION_TIMEOUT.max(timeout) * 2);
                connection.unresponsive.interval = CONNECTION_TIMEOUT / 2;
                connection.max_command_attempts = 1;
                connection.max_command_buffer_len = MOST_QUEUED_COMMANDS;
                connection.tcp.nodelay = Some(true);
                connection.reconnect_errors = vec![ReconnectError::ReadOnly, ReconnectError::ClusterDown];
            })
            .build()
            .map_err(Error::unusable)?;
        let breaker = Breaker::new("redis", gauge!(DEGRADED, "dependency" => "redis"));
        let redis = Self { client, timeout, errors: counter!(REDIS_ERRORS), breaker };
        redis.errors.increment(0);
        redis.start().await;
        Ok(redis)
    }

    async fn start(&self) {
        let fault = self.fault(CONNECTION_TIMEOUT / 2);
        self.client.connect();
        if let Some(cause) = fault.await {
            self.breaker.open(&cause);
        }
    }

    /// Succeeds only on a Redis that Levee can use, so that the breaker stays open on any other.
    async fn touch(&self, timeout: Duration) -> Result<i64, fred::error::Error> {
        let key = Bytes::from(format!("levee:probe:{}", fastrand::u16(..)));
        // These keys are in two slots, so a cluster that was taken for a single server refuses them.
        let in_two_slots = ["levee:probe:a", "levee:probe:b"].map(Bytes::from);
        // Some hosted clusters refuse a script that names no key.
        let keys = if self.client.is_clustered() { vec![key.clone()] } else { in_two_slots.to_vec() };
        self.eval::<i64>(&NOTHING, keys, Vec::new(), timeout).await?;
        // A write that needs no memory: a replica refuses it, which sends the client to the primary.
        self.client.with_options(&within(timeout)).del(key).await
    }

    pub async fn probe(&self) -> bool {
        self.touch(self.timeout).await.is_ok()
    }

    /// Why Levee cannot use it, if so. A failure to connect says more than the timeout that follows from it.
    /// It hears of those from the moment of the call.
    pub fn fault(&self, timeout: Duration) -> impl Future<Output = Option<String>> {
        let mut failures = self.client.error_rx();
        async move {
            tokio::select! {
                result = self.touch(timeout) => result.err().map(|error| explain(&error)),
                Ok((error, _)) = failures.recv() => Some(explain(&error)),
            }
        }
    }

    /// Whether the node with the queue of `installation` has reached `maxmemory`, and can evict nothing.
    pub async fn is_full(&self, installation: &str, timeout: Duration) -> bool {
        let key = self.queue(installation).key("room");
        let stored = self.eval::<Value>(&ROOM, vec![key], Vec::new(), timeout).await;
        stored.is_err_and(|error| error.details().contains("OOM "))
    }

    pub async fn fetch(
        &self,
        namespace: &Namespace,
        wanted: &[(&Key, Need)],
        lock: Option<&Lock>,
        now: u64,
    ) -> Result<Vec<Found>, Error> {
        entries::fetch(self, namespace, wanted, lock, now).await
    }

    pub async fn store(&self, namespace: &Namespace, stores: &[Store<'_>], lock: Option<&Lock>) {
        entries::store(self, namespace, stores, lock).await
    }

    pub async fn forget(&self, namespace: &Namespace, key: &Key, counters: &[String]) -> Result<(), Error> {
        entries::forget(self, namespace, key, counters).await
    }

    pub fn counter_copy(&self, namespace: &Namespace, key: &Key, column: &str) -> CounterCopy<'_> {
        CounterCopy { redis: self, name: namespace.counter(key, column) }
    }

    pub fn queue<'a>(&'a self, installation: &'a str) -> RedisQueue<'a> {
        RedisQueue { redis: self, installation }
    }

    pub async fn installations(&self) -> Result<Vec<String>, Error> {
        queue::installations(self).await
    }

    pub async fn denial(&self, usage: Usage) -> Result<Option<String>, Error> {
        trial::denial(self, usage).await
    }

    /// Closes the connections.
    pub async fn quit(&self) {
        let _ = tokio::time::timeout(self.timeout, self.client.quit()).await;
    }

    /// Runs `work` if the breaker allows, and tells the breaker how it went.
    async fn guarded<T>(
        &self,
        work: impl Future<Output = Result<T, fred::error::Error>>,
    ) -> Result<T, Error> {
        if self.breaker.is_open() {
            return Err(Error::Down);
        }
        let result = work.await.map_err(|error| Error::Failed(explain(&error)));
        match &result {
            Ok(_) => self.breaker.succeeded(),
            Err(error) => {
                self.errors.increment(1);
                // A full Redis still answers reads, and quickly.
                if !error.to_string().contains("OOM ") {
                    self.breaker.failed(error);
                }
            }
        }
        result
    }

    async fn eval<T: FromValue>(
        &self,
        script: &Script,
        keys: Vec<Bytes>,
        arguments: Vec<Value>,
        timeout: Duration,
    ) -> Result<T, fred::error::Error> {
        // Sent as custom commands: fred's own `evalsha` silently drops the options, and so the timeout.
        let client = self.client.with_options(&within(timeout));
        let slot = slot_of(&keys);
        let call = |command, script: Value| {
            let head = [script, (keys.len() as i64).into()];
            let all = head
                .into_iter()
                .chain(keys.iter().cloned().map(Value::Bytes))
                .chain(arguments.iter().cloned());
            client.custom(CustomCommand::new_static(command, slot.clone(), false), all.collect())
        };
        match call("EVALSHA", script.sha1().clone().into()).await {
            // Unlike SCRIPT LOAD, EVAL goes to the one node that needs the script.
            Err(error) if error.details().starts_with("NOSCRIPT") => {
                call("EVAL", script.lua().cloned().unwrap_or_default().into()).await
            }
            result => result,
        }
    }
}

/// Redis's own words, with the fix where they point to one.
fn explain(error: &fred::error::Error) -> String {
    let details = error.details();
    // fred gives a socket's error as Rust's `Debug` prints it.
    let message = details.strip_prefix("Os {").and_then(|rest| rest.split('"').nth(1));
    let words = message.unwrap_or(details);
    let advice = match words.split(' ').next() {
        Some("CROSSSLOT") => {
            "This Redis is a cluster: start redis.url with redis-cluster://, or rediss-cluster://"
        }
        Some("NOPERM") => "Levee's user needs scripts (EVAL and EVALSHA), DEL, and the keys levee:*",
        _ if words.contains("NotValidForName") => "Give redis.url a host name that Redis's certificate holds",
        _ if words.contains("UnknownIssuer") => "Name the certificate of Redis's authority in SSL_CERT_FILE",
        _ if words.contains("cluster support disabled") => "Remove -cluster from the start of redis.url",
        _ => return words.to_owned(),
    };
    format!("{words}. {advice}")
}

fn slot_of(keys: &[Bytes]) -> ClusterHash {
    keys.first().map_or(ClusterHash::Random, |key| ClusterHash::Custom(redis_keyslot(key)))
}

fn within(timeout: Duration) -> Options {
    Options { timeout: Some(timeout), ..Options::default() }
}

fn milliseconds(duration: Duration) -> Value {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX).max(1).into()
}
