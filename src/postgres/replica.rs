//! A standby that loads may go to, and what must be known of it first.
//!
//! A position in the WAL means something only within one history. So a replica is believed only if it is in recovery,
//! in the same cluster and database, receives the primary's timeline, and has replayed a mark that the current incarnation wrote.

use std::sync::Arc;

use futures_util::FutureExt;
use metrics::Gauge;
use secrecy::ExposeSecret;
use serde::Deserialize;
use sqlx::types::Json;

use super::connection::purpose::{self, Purpose};
use super::connection::{Endpoint, Pool, Primary};
use super::{Error, Incarnation, Queries, Reads, query_pool_size};
use crate::admission::Shares;
use crate::breaker::Breaker;
use crate::config::Config;

/// A byte of the write-ahead log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct WalPosition(pub u64);

pub struct Replica {
    /// Its host and port.
    pub name: String,
    pub reads: Reads,
    pub queries: Queries,
    probes: Pool,
    /// Its connections forget their plans when a change has reached it, which is later than the primary's do.
    own: Arc<Primary>,
    primary: Arc<Primary>,
}

/// What a server says of the history that it has. It is a row of `sql/lineage.sql`.
#[derive(Debug, Clone, Deserialize)]
pub struct Lineage {
    /// The cluster's identifier, and the database's.
    database: String,
    role: String,
    /// `None` for a standby that receives no WAL.
    timeline: Option<u32>,
    may_see_timeline: bool,
    mark: Option<i64>,
    standby: Option<Replayed>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Replayed {
    /// What that run of the standby calls itself in each load.
    pub server: Incarnation,
    pub position: WalPosition,
}

/// Why a replica is not used.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Unfit {
    #[error("it cannot be asked: {0}")]
    Unreachable(Error),
    #[error("it is not a standby, as it has been promoted or is a primary")]
    NoStandby,
    #[error("it is a standby of another cluster, or its address names another database")]
    OtherDatabase,
    #[error("its address logs in as {0}, and database.url as another role")]
    OtherRole(String),
    #[error("Levee may not see its timeline. On the primary, run: GRANT pg_read_all_stats TO {0:?};")]
    HiddenTimeline(String),
    #[error("it is not receiving WAL")]
    NotReceiving,
    #[error("it is on another timeline, as it follows a former primary or a promoted standby")]
    OtherTimeline,
    #[error("it has not replayed the primary's current history, as it lags far or follows a former primary")]
    Unmarked,
}

impl Replica {
    /// `main` is the primary's endpoint.
    pub(super) fn new(
        url: &str,
        main: &Endpoint,
        primary: &Arc<Primary>,
        config: &Config,
    ) -> Result<Self, Error> {
        let (database, own) = (&config.database, Arc::<Primary>::default());
        let endpoint = |login| main.of_replica(url, login, database.pooler).map(Arc::new);
        let login = config.policies.url.as_ref().map(ExposeSecret::expose_secret);
        let (server, as_user) = (endpoint(None)?, login.map(|login| endpoint(Some(login))).transpose()?);
        let pool =
            |endpoint, purpose: Purpose, places| Pool::new(endpoint, &own, purpose.on_replica(), places);
        Ok(Self {
            name: server.name(),
            reads: Reads {
                pool: pool(&server, purpose::READS, Shares::new(database.pool_size)),
                // Its probes say whether it is used, so nothing asks this.
                breaker: Breaker::new(format!("replica {}", server.name()), Gauge::noop()),
            },
            queries: Queries {
                pool: pool(
                    &server,
                    purpose::QUERIES,
                    Shares::for_queries(query_pool_size(config, main.round_trip)),
                ),
                users: as_user.as_ref().map(|users| pool(users, purpose::USERS, Shares::new(1))),
            },
            probes: pool(&server, purpose::PROBES, Shares::new(1)),
            primary: primary.clone(),
            own,
        })
    }

    /// Has its connections take the primary's settings, and prepare their statements anew.
    pub fn forget_statements(&self) {
        self.own.renew_environment(self.primary.environment().followed.clone());
    }

    /// Tries the login of `policies.url`, if there is one.
    pub async fn try_users_login(&self) -> Result<(), Error> {
        let Some(users) = &self.queries.users else { return Ok(()) };
        users.statement(|_| async { Ok(()) }.boxed()).await
    }

    /// How far it has replayed the history of the `primary`.
    pub async fn replayed(&self, primary: &Lineage) -> Result<Replayed, Unfit> {
        let own = Lineage::of(&self.probes).await.map_err(Unfit::Unreachable)?;
        let replayed = own.standby.ok_or(Unfit::NoStandby)?;
        if own.database != primary.database {
            Err(Unfit::OtherDatabase)
        } else if own.role != primary.role {
            Err(Unfit::OtherRole(own.role))
        } else if !own.may_see_timeline {
            Err(Unfit::HiddenTimeline(own.role))
        } else if own.timeline.is_none() {
            Err(Unfit::NotReceiving)
        } else if own.timeline != primary.timeline {
            Err(Unfit::OtherTimeline)
        } else if own.mark != primary.mark {
            Err(Unfit::Unmarked)
        } else {
            Ok(replayed)
        }
    }
}

impl Lineage {
    pub(super) async fn of(pool: &Pool) -> Result<Self, Error> {
        let query = sqlx::query_scalar::<_, Json<Self>>(include_str!("sql/lineage.sql"));
        Ok(pool.statement(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed()).await?.0)
    }

    /// That of the primary, once it has written the mark of `incarnation`. Every gateway writes the same one.
    pub(super) async fn marked(pool: &Pool, incarnation: &Incarnation) -> Result<Self, Error> {
        let mark = (xxhash_rust::xxh3::xxh3_64(incarnation.0.as_bytes()) >> 1).cast_signed();
        let sql = "SELECT setval('levee.mark', $1) FROM levee.current, levee.mark \
                   WHERE token = $2::uuid AND (last_value <> $1 OR NOT is_called)";
        let write = sqlx::query(sql).bind(mark).bind(&incarnation.0);
        pool.statement(|db| async { Ok(write.execute(&mut db.conn).await?) }.boxed()).await?;
        let lineage = Self::of(pool).await?;
        if lineage.mark == Some(mark) && lineage.standby.is_none() { Ok(lineage) } else { Err(Error::Moved) }
    }
}
