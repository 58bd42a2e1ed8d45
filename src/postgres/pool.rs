//! A bounded set of connections, and the only way to use one.
//!
//! sqlx's pool costs two extra round trips a use, and hands back connections whose work was
//! abandoned. Here a connection returns only after its work has ended cleanly; any other is closed,
//! so none is ever left in a transaction.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use secrecy::SecretString;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Error;
use super::address::{Address, Host, Startup};

/// Time for Postgres's own `statement_timeout` to be heard of, before the connection is given up.
const GRACE: Duration = Duration::from_millis(500);
/// A connection that has rested this long is pinged before use.
const RESTED: Duration = Duration::from_secs(1);
const OLDEST_VERSION: i32 = 130_000;

/// With sqlx's time zone and date style, these make a row's JSON the same for every role.
const COMMON: &[&str] = &[
    "default_transaction_isolation = 'read committed'",
    "IntervalStyle = postgres",
    "bytea_output = hex",
    "extra_float_digits = 1",
    "jit = off",
];

/// What a pool's connections are for.
#[derive(Clone, Copy)]
pub struct Purpose {
    application_name: &'static str,
    settings: &'static [&'static str],
    /// Follows each BEGIN.
    preamble: &'static str,
    /// How many times `database.timeout` one use may take.
    patience: u32,
}

// With `row_security` off, a policy that would hide rows is an error instead.
pub const READS: Purpose = Purpose {
    application_name: "levee-read",
    settings: &["row_security = off", "plan_cache_mode = force_generic_plan"],
    preamble: "",
    patience: 1,
};
pub const WRITES: Purpose = Purpose {
    application_name: "levee-write",
    settings: &[],
    preamble: "SET CONSTRAINTS ALL IMMEDIATE; \
               SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
    patience: 2,
};
pub const FEED: Purpose = Purpose {
    application_name: "levee-feed",
    settings: &["plan_cache_mode = force_generic_plan"],
    preamble: "",
    patience: 1,
};
pub const UPKEEP: Purpose = Purpose {
    application_name: "levee-upkeep",
    settings: &["row_security = off", "lock_timeout = '300ms'"],
    preamble: "",
    patience: 5,
};

/// What a URL leads to.
#[derive(Clone)]
pub struct Endpoint {
    host: Host,
    timeout: Duration,
    /// A pooler may run each transaction in another session, so nothing may be kept in one.
    pub pooled: bool,
    pub role: String,
    /// Equal for two URLs of one database.
    pub identity: String,
}

impl Endpoint {
    pub async fn probe(url: &SecretString, limit: Duration) -> Result<Self, Error> {
        let host = Address::parse(url)?.hosts()[0].clone();
        let address = host.to_string();
        let probed = timeout(limit.max(Duration::from_secs(5)), Self::interview(host, limit)).await;
        probed.unwrap_or(Err(Error::Silent)).map_err(|error| match error {
            Error::Unsuitable(_) => error,
            _ => Error::Unsuitable(format!(
                "cannot use Postgres at {address}: {error}. Check that it is running, and the host, port, \
                 database, user and password in database.url (or DATABASE_URL)"
            )),
        })
    }

    async fn interview(host: Host, timeout: Duration) -> Result<Self, Error> {
        let startup =
            Startup { application_name: UPKEEP.application_name, options: &[], caches_statements: false };
        let mut pair = [host.connect(startup).await?, host.connect_with_server_defaults(startup).await?];
        let facts = "SELECT current_setting('server_version_num')::int, pg_is_in_recovery(), current_user::text, \
                     concat(pg_postmaster_start_time(), current_database())";
        let facts = pair[0].fetch_one(facts).await?;
        if facts.try_get::<i32, _>(0)? < OLDEST_VERSION {
            return Err(Error::Unsuitable("Levee needs Postgres 13 or later".into()));
        }
        if facts.try_get(1)? {
            return Err(Error::Unsuitable(
                "this Postgres is a standby: give Levee the primary's address".into(),
            ));
        }
        // Two sessions of our own have one server process each, and not the same one.
        let mut processes = [Vec::new(), Vec::new()];
        for turn in [0, 0, 1, 1, 0, 1, 0, 1] {
            processes[turn]
                .push(pair[turn].fetch_one("SELECT pg_backend_pid()").await?.try_get::<i32, _>(0)?);
        }
        processes.iter_mut().for_each(Vec::dedup);
        let pooled = processes[0] == processes[1] || processes.iter().any(|seen| seen.len() > 1);
        for conn in pair {
            conn.close().await?;
        }
        Ok(Self { host, timeout, pooled, role: facts.try_get(2)?, identity: facts.try_get(3)? })
    }
}

pub struct Pool {
    host: Host,
    startup: Startup,
    pooled: bool,
    settings: String,
    preamble: &'static str,
    wait: Duration,
    limit: Duration,
    permits: Semaphore,
    idle: Mutex<Vec<(PgConnection, Instant)>>,
}

/// A connection on loan. The lifetime lets the work borrow from its caller.
pub struct Session<'a> {
    pub conn: PgConnection,
    caller: PhantomData<&'a ()>,
}

pub trait Work<'a, T>: for<'s> FnOnce(&'s mut Session<'a>) -> BoxFuture<'s, Result<T, Error>> {}
impl<'a, T, F: for<'s> FnOnce(&'s mut Session<'a>) -> BoxFuture<'s, Result<T, Error>>> Work<'a, T> for F {}

impl Pool {
    pub fn new(endpoint: &Endpoint, purpose: Purpose, size: usize) -> Self {
        let limit = endpoint.timeout * purpose.patience + GRACE;
        // The second keeps a paused gateway from holding the application's rows locked.
        let timeouts = [
            format!("statement_timeout = {}", endpoint.timeout.as_millis()),
            format!("idle_in_transaction_session_timeout = {}", limit.as_millis().min(i32::MAX as u128)),
        ];
        let scope = if endpoint.pooled { "LOCAL" } else { "SESSION" };
        let settings =
            COMMON.iter().chain(purpose.settings).copied().chain(timeouts.iter().map(String::as_str));
        Self {
            host: endpoint.host.clone(),
            startup: Startup {
                application_name: purpose.application_name,
                options: &[],
                caches_statements: !endpoint.pooled,
            },
            pooled: endpoint.pooled,
            settings: settings.map(|setting| format!("SET {scope} {setting};")).collect(),
            preamble: purpose.preamble,
            wait: endpoint.timeout,
            limit,
            permits: Semaphore::new(size),
            idle: Mutex::new(Vec::new()),
        }
    }

    /// Runs work that is a single statement.
    pub async fn statement<'a, T>(&self, work: impl Work<'a, T>) -> Result<T, Error> {
        self.run(self.pooled.then_some("READ COMMITTED"), work).await
    }

    /// Runs work in a transaction, which commits if the work succeeds.
    pub async fn transaction<'a, T>(&self, work: impl Work<'a, T>) -> Result<T, Error> {
        self.run(Some("READ COMMITTED"), work).await
    }

    /// Runs work whose statements all see one snapshot.
    pub async fn snapshot<'a, T>(&self, work: impl Work<'a, T>) -> Result<T, Error> {
        self.run(Some("REPEATABLE READ"), work).await
    }

    async fn run<'a, T>(&self, isolation: Option<&str>, work: impl Work<'a, T>) -> Result<T, Error> {
        let Ok(Ok(_permit)) = timeout(self.wait, self.permits.acquire()).await else {
            return Err(Error::Busy);
        };
        let result = timeout(self.limit, self.lend(isolation, work)).await.unwrap_or(Err(Error::Silent));
        if matches!(result, Err(Error::Connection(_) | Error::Silent | Error::Moved | Error::ReadOnly)) {
            // The others lead to the same place.
            self.close_idle();
        }
        result
    }

    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }

    async fn lend<'a, T>(&self, isolation: Option<&str>, work: impl Work<'a, T>) -> Result<T, Error> {
        let mut session = Session { conn: self.connection().await?, caller: PhantomData };
        if let Some(isolation) = isolation {
            let settings = if self.pooled { self.settings.as_str() } else { "" };
            let begin = format!("BEGIN ISOLATION LEVEL {isolation}; {settings} {}", self.preamble);
            session.conn.execute(AssertSqlSafe(begin)).await?;
        }
        let result = work(&mut session).await;
        if matches!(result, Ok(_) | Err(Error::Sql(_))) {
            if isolation.is_some() {
                session.conn.execute(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
            }
            self.idle.lock().push((session.conn, Instant::now()));
        }
        result
    }

    async fn connection(&self) -> Result<PgConnection, Error> {
        let idle = self.idle.lock().pop();
        if let Some((mut conn, since)) = idle
            && (since.elapsed() < RESTED || conn.ping().await.is_ok())
        {
            return Ok(conn);
        }
        let mut conn = self.host.connect(self.startup).await?;
        if !self.pooled {
            conn.execute(AssertSqlSafe(self.settings.as_str())).await?;
        }
        Ok(conn)
    }
}
