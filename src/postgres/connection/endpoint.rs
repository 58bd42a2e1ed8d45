//! Opens connections: finds the writable host, and learns whether a pooler is in between.
//!
//! A pooler may run each transaction in another session, and give that session to the application
//! next, so nothing may be left in one. Levee assumes a pooler unless it has proof that there is
//! none: Postgres says that a setting came from the start-up packet only if this very connection
//! started the session.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use secrecy::{ExposeSecret, SecretString};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::address::{self, Host, Startup};
use super::purpose::UPKEEP;
use super::settings::DatabaseSettings;
use crate::config::{DatabaseSection, Pooler};
use crate::postgres::Error;

const OLDEST_VERSION: i32 = 130_000;
/// The first connection may have to wake a server that scales to zero.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
/// The round trip is the quickest of this many, so that a busy moment is not taken for distance.
const TIMINGS: usize = 5;

const PROOF: &[(&str, &str)] = &[("jit", "off")];
const SESSION: &str = "SELECT current_setting('transaction_read_only') = 'off', source = 'client' \
                       FROM pg_settings WHERE name = 'jit'";

/// What a URL leads to.
pub struct Endpoint {
    hosts: Vec<Host>,
    pooler: Pooler,
    /// The host that was last found writable, which is tried first.
    preferred: AtomicUsize,
    /// Held while a connection is opened beyond its pool's size, so that there is one such at a time.
    pub extra_connection: Mutex<()>,
    pub timeout: Duration,
    /// These stay as they were when Levee started.
    pub kept: DatabaseSettings,
    /// The role that its connections have.
    pub role: String,
    /// Equal for two URLs of one database.
    pub identity: String,
    pub round_trip: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// The server's session is this connection's alone.
    Private,
    /// Others may use the session between transactions.
    Shared,
}

pub struct Opened {
    pub conn: PgConnection,
    pub sharing: Sharing,
    pub is_writable: bool,
    /// Why another host, which may be the writable one, could not be used in place of this one.
    pub other_failure: Option<Error>,
}

impl Endpoint {
    /// Connects once, and refuses a server that cannot work. `setting` is the one that gives the `url`.
    pub async fn probe(setting: &str, url: &SecretString, database: &DatabaseSection) -> Result<Self, Error> {
        let hosts = address::parse(url.expose_secret())
            .map_err(|fault| Error::Unsuitable(format!("{setting} is not usable: {fault}")))?;
        let mut endpoint = Self {
            hosts,
            pooler: database.pooler,
            preferred: AtomicUsize::new(0),
            extra_connection: Mutex::new(()),
            timeout: database.timeout,
            kept: DatabaseSettings::default(),
            role: String::new(),
            identity: String::new(),
            round_trip: Duration::MAX,
        };
        let patience = database.timeout.max(FIRST_PATIENCE);
        match timeout(2 * patience, endpoint.greet(patience)).await.unwrap_or(Err(Error::Silent)) {
            Ok(()) => Ok(endpoint),
            Err(error @ Error::Unsuitable(_)) => Err(error),
            Err(error) => {
                let hosts: Vec<_> = endpoint.hosts.iter().map(Host::to_string).collect();
                let kind = if error.is_outage() { Error::Unreachable } else { Error::Unsuitable };
                Err(kind(format!(
                    "cannot use Postgres at {}: {error}. Check that it is running, and the host, port, \
                     database, user and password in {setting}",
                    hosts.join(", ")
                )))
            }
        }
    }

    /// For a replica of this database, which need not be up. With a `login`, it logs in as that address does.
    pub fn of_replica(&self, url: &str, login: Option<&str>, pooler: Pooler) -> Result<Self, Error> {
        let unusable = |fault| Error::Unsuitable(format!("database.replicas is not usable: {fault}"));
        let hosts = login.map_or_else(|| address::parse(url), |login| address::parse_with_login(url, login));
        let [host] = <[Host; 1]>::try_from(hosts.map_err(unusable)?)
            .map_err(|_| unusable("give each host an address of its own".into()))?;
        let Self { timeout, kept, role, .. } = self;
        Ok(Self {
            hosts: vec![host],
            pooler,
            preferred: AtomicUsize::new(0),
            extra_connection: Mutex::new(()),
            timeout: *timeout,
            kept: kept.clone(),
            role: role.clone(),
            identity: String::new(),
            // It may be down now, so it is taken to be as far away as the primary.
            round_trip: self.round_trip,
        })
    }

    /// Its first host and port.
    pub fn name(&self) -> String {
        self.hosts[0].to_string()
    }

    async fn greet(&mut self, patience: Duration) -> Result<(), Error> {
        let Opened { mut conn, sharing, other_failure, .. } =
            self.open(UPKEEP.application_name, patience).await?;
        let facts = format!(
            "SELECT current_setting('server_version_num')::int, pg_is_in_recovery(), current_user::text, \
             concat(extract(epoch FROM pg_postmaster_start_time()), current_database()), {}",
            DatabaseSettings::kept_sql()
        );
        let facts = conn.fetch_one(AssertSqlSafe(facts)).await?;
        self.kept = DatabaseSettings::parse(facts.try_get(4)?)?;
        for _ in 0..TIMINGS {
            let sent = Instant::now();
            // Not a ping, which a pooler may answer itself.
            conn.execute("SELECT 1").await?;
            self.round_trip = self.round_trip.min(sent.elapsed());
        }
        conn.close().await?;
        if facts.try_get::<i32, _>(0)? < OLDEST_VERSION {
            return Err(Error::Unsuitable("Levee needs Postgres 13 or later".into()));
        }
        if facts.try_get(1)? {
            // The host that has failed may be the primary.
            return Err(other_failure.unwrap_or_else(|| {
                Error::Unsuitable("this Postgres is a standby: give Levee the primary's address".into())
            }));
        }
        if sharing == Sharing::Shared {
            // Each further try for proof would only leave a complaint in the pooler's log.
            self.pooler = Pooler::Transaction;
        }
        (self.role, self.identity) = (facts.try_get(2)?, facts.try_get(3)?);
        Ok(())
    }

    pub fn is_pooled(&self) -> bool {
        self.pooler == Pooler::Transaction
    }

    /// A connection to the writable host; if there is none, to the first that answers.
    pub async fn open(&self, application_name: &'static str, patience: Duration) -> Result<Opened, Error> {
        let patience = patience / self.hosts.len() as u32;
        let (mut unwritable, mut failure) = (None, None);
        for (place, host) in self.hosts_in_turn() {
            let opened = timeout(patience, self.open_host(host, application_name)).await;
            match opened.unwrap_or(Err(Error::Silent)) {
                Ok(opened) if opened.is_writable => {
                    self.preferred.store(place, Relaxed);
                    return Ok(opened);
                }
                Ok(opened) => unwritable = unwritable.or(Some(opened)),
                Err(error) => failure = Some(error),
            }
        }
        match unwritable {
            Some(opened) => Ok(Opened { other_failure: failure, ..opened }),
            None => Err(failure.unwrap_or(Error::Silent)),
        }
    }

    /// Whether the process `backend` is still at work on a statement that has outlasted its timeout.
    pub async fn is_overdue(&self, backend: i32) -> Result<bool, Error> {
        let _turn = self.extra_connection.lock().await;
        let Opened { mut conn, sharing, .. } = self.open(UPKEEP.application_name, self.timeout).await?;
        // A role sees only its own sessions. Without track_activities, a pooler's could be another client's by now.
        let sql = format!(
            "SET LOCAL ROLE NONE; SELECT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {backend} \
             AND wait_event_type IS DISTINCT FROM 'Client' \
             AND (state = 'active' AND query_start < now() - interval '{} ms' OR state = 'disabled' AND {}))",
            self.timeout.as_millis(),
            sharing == Sharing::Private
        );
        let ask = async {
            let is_overdue = conn.fetch_one(AssertSqlSafe(sql)).await?.try_get(0)?;
            conn.close().await?;
            Ok(is_overdue)
        };
        timeout(self.timeout, ask).await.unwrap_or(Err(Error::Silent))
    }

    /// Each host with its place in the address, starting with the preferred one.
    fn hosts_in_turn(&self) -> impl Iterator<Item = (usize, &Host)> {
        self.hosts.iter().enumerate().cycle().skip(self.preferred.load(Relaxed)).take(self.hosts.len())
    }

    async fn open_host(&self, host: &Host, application_name: &'static str) -> Result<Opened, Error> {
        let connect = async |options, sharing| {
            let caches_statements = sharing == Sharing::Private;
            let startup = Startup { application_name, options, caches_statements, left_out: &[] };
            let mut conn = host.connect(startup).await?;
            let session = conn.fetch_one(SESSION).await?;
            let is_direct: bool = session.try_get(1)?;
            let opened = Opened { conn, sharing, is_writable: session.try_get(0)?, other_failure: None };
            Ok::<_, Error>((opened, is_direct))
        };
        // A pooler refuses the option or drops it.
        if self.pooler == Pooler::Auto
            && let Ok((opened, true)) = connect(PROOF, Sharing::Private).await
        {
            return Ok(opened);
        }
        let sharing = if self.pooler == Pooler::None { Sharing::Private } else { Sharing::Shared };
        Ok(connect(&[], sharing).await?.0)
    }

    /// They come from the writable host; if there is none, from the one that last was.
    pub async fn application_settings(
        &self,
        application_name: &'static str,
    ) -> Result<ApplicationSettings, Error> {
        let patience = self.timeout / self.hosts.len() as u32;
        let _turn = self.extra_connection.lock().await;
        let mut first = None;
        for (_, host) in self.hosts_in_turn() {
            let answer = timeout(patience, settings_of(host, application_name)).await;
            match answer.unwrap_or(Err(Error::Silent)) {
                Ok((settings, true)) => return Ok(settings),
                answer => first = first.or(Some(answer)),
            }
        }
        first.unwrap_or(Err(Error::Silent)).map(|(settings, _)| settings)
    }
}

/// Those of the application's sessions. An ordinary connection cannot learn them, as sqlx sets its own when it connects.
pub struct ApplicationSettings {
    /// The statements that give a transaction its time zone and date style.
    pub sql: String,
    pub is_in_utc: bool,
}

/// The application's settings on `host`, and whether it takes writes.
async fn settings_of(
    host: &Host,
    application_name: &'static str,
) -> Result<(ApplicationSettings, bool), Error> {
    let left_out = &["TimeZone", "DateStyle"];
    let startup = Startup { application_name, options: &[], caches_statements: false, left_out };
    let mut conn = host.connect(startup).await?;
    let sql = "SELECT format('SET LOCAL TimeZone = %L; SET LOCAL DateStyle = %L;', \
               current_setting('TimeZone'), current_setting('DateStyle')), \
               current_setting('TimeZone') ~* '^(etc/)?(utc|gmt)$', current_setting('transaction_read_only') = 'off'";
    let row = conn.fetch_one(sql).await?;
    conn.close().await?;
    Ok((ApplicationSettings { sql: row.try_get(0)?, is_in_utc: row.try_get(1)? }, row.try_get(2)?))
}
