//! A bounded set of connections, and the only way to use one.
//!
//! sqlx's pool costs two extra round trips a use, and hands back connections whose work was
//! abandoned. Here a connection returns only after its work has ended cleanly; any other is closed,
//! so none is ever left in a transaction.
//!
//! Postgres does not notice a timeout or a closed connection in the middle of some functions, such as LIKE. So a
//! connection that was given up keeps its place in the pool until its backend has stopped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, Connection as _, Executor, PgConnection, Row};
use tokio::time::{sleep, timeout, timeout_at};

use super::endpoint::{Endpoint, Sharing};
use super::open::{Connection, Connections, Origin, Setup};
use super::primary::{Incarnation, Primary, ServerAnswer, Trust};
use super::purpose::{Purpose, Tuning, WorkKind};
use crate::admission::{Charge, Shares, Ticket};
use crate::postgres::Error;
use crate::query::UserCode;

/// A connection leads to where the address does only while it is younger than this.
const YOUNG: Duration = Duration::from_secs(5);
/// The application's time zone and date style are asked for again after this long.
const SETTINGS_LIFE: Duration = Duration::from_mins(1);

/// A backend that has outlasted its timeout is looked at this often.
const OVERDUE_INTERVAL: Duration = Duration::from_millis(500);

/// A write is flushed even where the database would not, and its server says who it is.
const BEFORE_A_WRITE: &str = "SELECT levee.server(), CASE current_setting('synchronous_commit') \
                              WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";

pub struct Pool {
    endpoint: Arc<Endpoint>,
    primary: Arc<Primary>,
    purpose: Purpose,
    /// What each transaction in a shared session begins with.
    local_settings: String,
    /// What each transaction that writes begins with, and when to ask for it again.
    application_settings: Mutex<Option<(Arc<str>, Instant)>>,
    /// Held while those are asked for the first time, so that other writers wait for the answer.
    asking: tokio::sync::Mutex<()>,
    places: Shares,
    connections: Connections,
}

/// A connection on loan. The lifetime lets the work borrow from its caller.
pub struct Session<'a> {
    pub conn: PgConnection,
    origin: Origin,
    setup: Setup,
    primary: &'a Primary,
}

pub trait Work<'a, T>: for<'s> FnOnce(&'s mut Session<'a>) -> BoxFuture<'s, Result<T, Error>> {}
impl<'a, T, F: for<'s> FnOnce(&'s mut Session<'a>) -> BoxFuture<'s, Result<T, Error>>> Work<'a, T> for F {}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode<'a> {
    Statement(Tuning),
    /// A statement for which any tuning will do, so it takes the one that its connection has.
    AnyStatement,
    /// A read that may run any code of the user's. Its transaction is read-only, and is rolled back, so that no setting
    /// reaches the next read.
    Guarded(Tuning, UserCode),
    /// The same in one snapshot, after these statements have made the session a user's.
    AsUser(Tuning, UserCode, &'a str),
    /// It commits if the work succeeds.
    Transaction,
    /// A transaction whose statements all see one snapshot.
    Snapshot,
}

impl Mode<'_> {
    pub fn of_read(tuning: Tuning, code: UserCode) -> Self {
        if code == UserCode::Plain { Self::Statement(tuning) } else { Self::Guarded(tuning, code) }
    }
}

impl Session<'_> {
    /// What the server's `answer` is worth. An old connection to anything but the current primary
    /// fails with [`Error::Moved`], as the address may lead elsewhere by now.
    pub fn judge(&self, answer: &ServerAnswer, followed: Option<&Incarnation>) -> Result<Trust, Error> {
        let trust = answer.trust(followed);
        match trust {
            Ok(Trust::Current) => {}
            _ if self.origin.opened.elapsed() > YOUNG => return Err(Error::Moved),
            Ok(Trust::OtherPrimary) => self.primary.report_move(),
            Ok(Trust::ReadOnly) | Err(_) => {}
        }
        trust
    }
}

impl Pool {
    pub fn new(endpoint: &Arc<Endpoint>, primary: &Arc<Primary>, purpose: Purpose, places: Shares) -> Self {
        Self {
            endpoint: endpoint.clone(),
            primary: primary.clone(),
            purpose,
            local_settings: purpose.settings_sql("LOCAL", endpoint.timeout),
            application_settings: Mutex::new(None),
            asking: tokio::sync::Mutex::new(()),
            places,
            connections: Connections::new(endpoint.clone(), purpose),
        }
    }

    pub fn timeout(&self) -> Duration {
        self.endpoint.timeout
    }

    /// Waits for up to `patience` for the right to one connection.
    pub async fn admit(&self, charge: Charge, patience: Duration) -> Result<Arc<Ticket>, Error> {
        self.places.take(charge, patience).await.map(Arc::new).ok_or(Error::Busy)
    }

    /// This and the next two are for Levee's own work, which counts against no table and no client.
    pub async fn statement<'a, T>(&'a self, work: impl Work<'a, T>) -> Result<T, Error> {
        let ticket = self.admit(Charge::default(), self.endpoint.timeout).await?;
        self.run(&ticket, Mode::Statement(Tuning::default()), work).await
    }

    pub async fn transaction<'a, T>(&'a self, work: impl Work<'a, T>) -> Result<T, Error> {
        self.run(&self.admit(Charge::default(), self.endpoint.timeout).await?, Mode::Transaction, work).await
    }

    pub async fn snapshot<'a, T>(&'a self, work: impl Work<'a, T>) -> Result<T, Error> {
        self.run(&self.admit(Charge::default(), self.endpoint.timeout).await?, Mode::Snapshot, work).await
    }

    /// Closes every connection, as they may lead to a server that is no longer the primary.
    pub fn close_all(&self) {
        self.connections.close_all();
        if let Some((_, due)) = &mut *self.application_settings.lock() {
            *due = Instant::now();
        }
    }

    /// Opens a connection that takes the place of all others, if it leads to a writable server.
    pub async fn replace_all(&self) {
        self.connections.replace_all().await;
    }

    /// `ticket` comes from [`Self::admit`], and serves one piece of work at a time.
    pub async fn run<'a, T>(
        &'a self,
        ticket: &Arc<Ticket>,
        mode: Mode<'_>,
        work: impl Work<'a, T>,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + self.endpoint.timeout;
        // Nothing has been done yet, so a connection that has gone wrong need not fail the work.
        let begun = match self.begin(mode, deadline).await {
            Err(Error::Moved | Error::Connection(_)) => self.begin(mode, deadline).await,
            begun => begun,
        };
        let (mut session, is_in_transaction) = begun.map_err(|error| match error {
            Error::Moved | Error::Connection(_) | Error::Silent if self.purpose.is_writing() => {
                Error::NotBegun(error.into())
            }
            other => other,
        })?;
        let finish = async {
            let result = work(&mut session).await;
            if is_clean(&result) && is_in_transaction {
                let commits = result.is_ok() && !matches!(mode, Mode::Guarded(..) | Mode::AsUser(..));
                session.conn.execute(if commits { "COMMIT" } else { "ROLLBACK" }).await?;
            }
            result
        };
        let result = self.bounded(finish).await;
        let may_have_moved = self.purpose.is_renewed() && matches!(result, Err(Error::ReadOnly));
        if is_clean(&result) && !may_have_moved {
            self.give_back(session);
        } else if let (Err(Error::Silent), Some(backend)) = (&result, session.setup.backend)
            && self.purpose.work != WorkKind::Polling
        {
            tokio::spawn(keep_while_overdue(ticket.clone(), self.endpoint.clone(), backend));
        }
        result
    }

    fn give_back(&self, Session { conn, origin, setup, .. }: Session) {
        self.connections.give_back(Connection { conn, origin, setup });
    }

    /// Takes a connection, and says whether it began a transaction on it.
    async fn begin(&self, mode: Mode<'_>, deadline: Instant) -> Result<(Session<'_>, bool), Error> {
        // These come first, as asking for them takes a connection, and Postgres may have only one free.
        let application_settings =
            if self.purpose.is_writing() { Some(self.application_settings(deadline).await?) } else { None };
        let Connection { conn, origin, setup } = self.connections.take(deadline).await?;
        let mut session = Session { conn, origin, setup, primary: &self.primary };
        let is_shared = session.origin.sharing == Sharing::Shared;
        let (tuning, transaction) = match mode {
            Mode::Statement(tuning) => (tuning, "READ COMMITTED"),
            Mode::AnyStatement => (session.setup.tuning, "READ COMMITTED"),
            Mode::Guarded(tuning, _) => (tuning, "READ COMMITTED READ ONLY"),
            // A volatile function would otherwise take a new snapshot for each row.
            Mode::AsUser(tuning, ..) => (tuning, "REPEATABLE READ READ ONLY"),
            Mode::Transaction => (Tuning::default(), "READ COMMITTED"),
            Mode::Snapshot => (Tuning::default(), "REPEATABLE READ"),
        };
        if !is_shared {
            self.bounded(self.set_up(&mut session, tuning)).await?;
            if matches!(mode, Mode::Statement(_) | Mode::AnyStatement) && !self.purpose.is_writing() {
                return Ok((session, false));
            }
        }

        let mut sql = format!("BEGIN ISOLATION LEVEL {transaction};");
        // A function's plans keep the policies of a role that was revoked since, and no epoch ends a pooler's session.
        let has_doubtful_plans = match mode {
            Mode::Guarded(_, code) => code == UserCode::Misdeclared,
            Mode::AsUser(_, code, _) => code == UserCode::Misdeclared || is_shared,
            _ => false,
        };
        if has_doubtful_plans {
            sql += "DISCARD PLANS;";
        }
        if is_shared {
            sql += &self.local_settings;
            sql += &self.purpose.tuning_sql("LOCAL", tuning);
            sql += &self
                .purpose
                .following_sql([&self.primary.environment().followed, &self.endpoint.kept], true);
        }
        if let Some(application_settings) = application_settings {
            sql += &application_settings;
            sql += BEFORE_A_WRITE;
        }
        if let Mode::AsUser(.., statements) = mode {
            sql += statements;
        }
        let verdict = self.bounded(self.begin_transaction(&mut session, sql)).await;
        let is_denial = matches!((mode, &verdict), (Mode::AsUser(..), Err(Error::Sql(_))));
        if let Err(refusal) = &verdict
            && (is_denial || matches!(refusal, Error::ReadOnly))
        {
            // Kept, so that refused writes and users do not each open a connection.
            self.bounded(async { Ok(session.conn.execute("ROLLBACK").await?) }).await?;
            self.give_back(session);
            return Err(refusal.clone());
        }
        verdict.map(|()| (session, true))
    }

    /// Brings a session that is Levee's alone in step with the environment. That is seldom any work.
    async fn set_up(&self, session: &mut Session<'_>, tuning: Tuning) -> Result<(), Error> {
        let (environment, setup) = (self.primary.environment(), &mut session.setup);
        let tune = || self.purpose.tuning_sql("SESSION", tuning);
        if setup.version != Some(environment.version) {
            session.conn.clear_cached_statements().await?;
            // A function keeps its plans too, and with them the tables that its names once stood for.
            let sql = "DISCARD PLANS;".to_owned()
                + &self.purpose.settings_sql("SESSION", self.endpoint.timeout)
                + &tune()
                + &self.purpose.following_sql([&environment.followed, &self.endpoint.kept], false);
            let rows = session.conn.fetch_all(AssertSqlSafe(sql)).await?;
            setup.backend = rows.first().map(|row| row.try_get(0)).transpose()?;
        } else if setup.tuning != tuning {
            session.conn.execute(AssertSqlSafe(tune())).await?;
        }
        (setup.version, setup.tuning) = (Some(environment.version), tuning);
        Ok(())
    }

    /// A write begins only on the writable primary.
    async fn begin_transaction(&self, session: &mut Session<'_>, sql: String) -> Result<(), Error> {
        let describe = if self.purpose.is_writing() { Error::from } else { Error::of_read };
        let rows = session.conn.fetch_all(AssertSqlSafe(sql)).await.map_err(describe)?;
        if session.origin.sharing == Sharing::Shared {
            session.setup.backend = rows.first().map(|row| row.try_get(0)).transpose()?;
        }
        if !self.purpose.is_writing() {
            return Ok(());
        }
        let answer =
            rows.last().map_or(Ok(ServerAnswer::default()), |row| ServerAnswer::parse(row.try_get(0)?))?;
        match session.judge(&answer, self.primary.followed().as_ref())? {
            Trust::Current | Trust::OtherPrimary => Ok(()),
            Trust::ReadOnly => Err(Error::ReadOnly),
        }
    }

    /// While they cannot be asked for again, those that were last known will do.
    async fn application_settings(&self, deadline: Instant) -> Result<Arc<str>, Error> {
        let mut known = None;
        if let Some((settings, due)) = &mut *self.application_settings.lock() {
            if Instant::now() < *due {
                return Ok(settings.clone());
            }
            *due = Instant::now() + SETTINGS_LIFE;
            known = Some(settings.clone());
        }
        if let Some(known) = known {
            return Ok(self.ask_for_application_settings().await.unwrap_or(known));
        }
        let _asking = timeout_at(deadline.into(), self.asking.lock()).await.map_err(|_| Error::Busy)?;
        if let Some((settings, _)) = &*self.application_settings.lock() {
            return Ok(settings.clone());
        }
        self.ask_for_application_settings().await
    }

    async fn ask_for_application_settings(&self) -> Result<Arc<str>, Error> {
        let settings =
            Arc::<str>::from(self.endpoint.application_settings(self.purpose.application_name).await?.sql);
        *self.application_settings.lock() = Some((settings.clone(), Instant::now() + SETTINGS_LIFE));
        Ok(settings)
    }

    /// Gives `work` its time, and draws the lesson of its failure for the other connections.
    async fn bounded<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let limit = self.purpose.limit(self.endpoint.timeout);
        let result = timeout(limit, work).await.unwrap_or(Err(Error::Silent));
        match &result {
            Err(Error::Silent | Error::Moved) => self.close_all(),
            // Perhaps only this one was ended, and there may be none to be had in place of the others.
            Err(Error::Connection(_)) => self.connections.doubt_all(),
            _ => {}
        }
        result
    }
}

/// Where Postgres cannot be asked, it cannot be given another statement either.
async fn keep_while_overdue(_ticket: Arc<Ticket>, endpoint: Arc<Endpoint>, backend: i32) {
    while endpoint.is_overdue(backend).await.unwrap_or(false) {
        sleep(OVERDUE_INTERVAL).await;
    }
}

/// Whether work has left its connection fit for more.
fn is_clean<T>(result: &Result<T, Error>) -> bool {
    matches!(result, Ok(_) | Err(Error::Sql(_) | Error::ReadOnly))
}
