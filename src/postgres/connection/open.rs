//! The open connections of one pool.
//!
//! Failing to open one more is no outage: the application may have taken all that Postgres allows.
//! Those that work are kept, and callers wait for them. That also holds where a standby among the
//! hosts would take the connection that the primary has refused.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::{Connection as _, PgConnection};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::endpoint::{Endpoint, Opened, Sharing};
use super::purpose::{Purpose, Tuning};
use crate::postgres::Error;

/// A connection that has rested this long is pinged before use.
const RESTED: Duration = Duration::from_secs(1);
/// After a connection could not be opened, no other is tried for this long while some are open.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
/// Where connections are renewed, one of this age is replaced if another can be opened.
const RENEWAL_AGE: Duration = Duration::from_secs(10);
/// A caller that waits for a connection looks this often whether all have been lost.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Connections {
    endpoint: Arc<Endpoint>,
    purpose: Purpose,
    state: Mutex<PoolContents>,
    returned: Notify,
}

pub struct Connection {
    pub conn: PgConnection,
    pub origin: Origin,
    pub setup: Setup,
}

/// What its session was last given. A session that others share is given all of it for each transaction.
#[derive(Default)]
pub struct Setup {
    /// The version of the environment, or `None` before its first use.
    pub version: Option<u64>,
    pub tuning: Tuning,
    /// The id of the server's process.
    pub backend: Option<i32>,
}

/// How and when a connection was opened.
pub struct Origin {
    pub sharing: Sharing,
    pub opened: Instant,
    generation: Arc<Generation>,
    /// The generation's count of writable connections, if this was opened as one.
    writable: Option<Arc<()>>,
}

/// The connections opened since all were last closed. Each holds a reference, which counts them.
#[derive(Default)]
struct Generation {
    writable: Arc<()>,
}

impl Origin {
    fn new(sharing: Sharing, opened: Instant, generation: Arc<Generation>, is_writable: bool) -> Self {
        Self { sharing, opened, writable: is_writable.then(|| generation.writable.clone()), generation }
    }

    fn was_writable(&self) -> bool {
        self.writable.is_some()
    }
}

#[derive(Default)]
struct PoolContents {
    /// Each with the time until which it is used without a ping.
    idle: Vec<(Connection, Instant)>,
    generation: Arc<Generation>,
    refused_at: Option<Instant>,
}

enum NextMove {
    Use(Connection),
    Ping(Connection),
    Renew(Connection),
    Open,
    Wait,
}

impl PoolContents {
    fn has_open(&self) -> bool {
        Arc::strong_count(&self.generation) > 1
    }

    fn has_writable(&self) -> bool {
        Arc::strong_count(&self.generation.writable) > 1
    }

    fn next_step(&mut self, is_renewed: bool) -> NextMove {
        let was_refused = self.refused_at.is_some_and(|refused| refused.elapsed() < REFUSAL_PAUSE);
        let is_due = |origin: &Origin| is_renewed && origin.opened.elapsed() > RENEWAL_AGE;
        match self.idle.pop() {
            Some((connection, _)) if is_due(&connection.origin) && !was_refused => {
                NextMove::Renew(connection)
            }
            Some((connection, trusted_until)) if Instant::now() < trusted_until => NextMove::Use(connection),
            Some((connection, _)) => NextMove::Ping(connection),
            None if was_refused && self.has_open() => NextMove::Wait,
            None => NextMove::Open,
        }
    }
}

impl Connections {
    pub fn new(endpoint: Arc<Endpoint>, purpose: Purpose) -> Self {
        Self { endpoint, purpose, state: Mutex::default(), returned: Notify::new() }
    }

    /// An idle connection, a new one, or else one that is given back before `deadline`.
    pub async fn take(&self, deadline: Instant) -> Result<Connection, Error> {
        loop {
            let step = self.state.lock().next_step(self.purpose.is_renewed());
            match step {
                NextMove::Use(connection) => return Ok(connection),
                NextMove::Ping(mut connection) => {
                    match timeout(self.endpoint.timeout, connection.conn.ping()).await {
                        Ok(Ok(())) => return Ok(connection),
                        Ok(Err(_)) => {}
                        Err(_) => {
                            self.close_all();
                            return Err(Error::Silent);
                        }
                    }
                }
                NextMove::Renew(old) => {
                    let _turn = self.endpoint.extra_connection.lock().await;
                    match self.open().await {
                        Ok(connection) => return Ok(connection),
                        Err(_) => self.keep_unrenewed(old),
                    }
                }
                NextMove::Open => match self.open().await {
                    Ok(connection) => return Ok(connection),
                    Err(error) => self.note_refusal(error)?,
                },
                NextMove::Wait if Instant::now() >= deadline => return Err(Error::Busy),
                NextMove::Wait => drop(timeout(LOOK_INTERVAL, self.returned.notified()).await),
            }
        }
    }

    /// Puts back a connection for which no other could be opened. It is pinged before its next use.
    fn keep_unrenewed(&self, connection: Connection) {
        let mut state = self.state.lock();
        state.refused_at = Some(Instant::now());
        if Arc::ptr_eq(&connection.origin.generation, &state.generation) {
            state.idle.push((connection, Instant::now()));
        }
    }

    /// Fails with `error` only if there is no other connection to wait for.
    fn note_refusal(&self, error: Error) -> Result<(), Error> {
        let mut state = self.state.lock();
        state.refused_at = Some(Instant::now());
        if state.has_open() { Ok(()) } else { Err(error) }
    }

    async fn open(&self) -> Result<Connection, Error> {
        let (endpoint, opened) = (&self.endpoint, Instant::now());
        // Weak, so that it does not count as open yet.
        let generation = Arc::downgrade(&self.state.lock().generation);
        let Opened { conn, sharing, is_writable, other_failure } =
            endpoint.open(self.purpose.application_name, endpoint.timeout).await?;
        if let Some(refusal) = other_failure
            && self.state.lock().has_writable()
        {
            return Err(refusal);
        }
        let origin = Origin::new(sharing, opened, generation.upgrade().unwrap_or_default(), is_writable);
        Ok(Connection { conn, origin, setup: Setup::default() })
    }

    pub fn give_back(&self, connection: Connection) {
        let mut state = self.state.lock();
        // A connection to a standby must not take turns with those to the primary.
        let keeps_unwritable = !state.has_writable() && !self.purpose.is_renewed();
        let is_wanted = connection.origin.was_writable() || keeps_unwritable;
        if is_wanted && Arc::ptr_eq(&connection.origin.generation, &state.generation) {
            state.idle.push((connection, Instant::now() + RESTED));
            self.returned.notify_one();
        }
    }

    /// Has each idle connection pinged before its next use.
    pub fn doubt_all(&self) {
        let now = Instant::now();
        self.state.lock().idle.iter_mut().for_each(|(_, trusted_until)| *trusted_until = now);
    }

    /// Closes the idle connections now, and the others when they are given back.
    pub fn close_all(&self) {
        *self.state.lock() = PoolContents::default();
    }

    /// Dials the address afresh. Only if that leads to a writable server are the others closed.
    pub async fn replace_all(&self) {
        if let Ok(Connection { conn, origin, setup }) = self.open().await
            && origin.was_writable()
        {
            let mut state = self.state.lock();
            let generation = Arc::<Generation>::default();
            let origin = Origin::new(origin.sharing, origin.opened, generation.clone(), true);
            let idle = vec![(Connection { conn, origin, setup }, Instant::now() + RESTED)];
            *state = PoolContents { idle, generation, refused_at: None };
        }
    }
}
