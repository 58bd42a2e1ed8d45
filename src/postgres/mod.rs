//! Everything that talks to Postgres. No other module imports sqlx.
//!
//! Reads, writes, the feed and upkeep each have their own connections, so none can starve another.

mod address;
mod capture;
mod catalog;
mod connections;
mod endpoint;
mod error;
mod feed;
mod inspect;
mod keyed;
mod partitions;
mod plan;
mod pool;
mod primary;
mod proof;
mod purpose;
mod quote;
mod repair;
mod rows;
mod scan;
mod schema;
mod sqlstate;
mod target;
mod value;
mod write;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use metrics::gauge;
use sqlx::Executor;

pub use self::capture::{Capture, Source, SourceId};
pub use self::catalog::{Column, Index, Relation, RelationKind};
use self::endpoint::Endpoint;
pub use self::error::Error;
pub use self::feed::{Changes, Cursor, Installation, Poll};
pub use self::partitions::Locking;
pub use self::plan::{Fault, Plan, Shape};
use self::pool::Pool;
use self::primary::Primary;
pub use self::primary::{Incarnation, Trust};
pub use self::rows::{BATCH_BYTES, Loaded};
pub use self::schema::{Install, Schema, SchemaState};
pub use self::sqlstate::Cause;
pub use self::target::Target;
pub use self::value::{Form, Members, Spelling, whole};
use self::write::Tables;
pub use self::write::{
    Announcement, Applied, Change, Claim, Committed, Counter, Drained, Edit, Order, Queued, Receipt, Refusal,
    Replay, Retried, Settlement, Values,
};
use crate::breaker::Breaker;
use crate::config::Config;
use crate::telemetry::metrics::DEGRADED;

/// One for a gate's scan, and one so that repairs need not wait for it.
const UPKEEP_CONNECTIONS: usize = 2;

pub struct Postgres {
    reads: Pool,
    writes: Pool,
    feed: Pool,
    upkeep: Pool,
    primary: Arc<Primary>,
    tables: Tables,
    timeout: Duration,
    /// The role that Levee runs as.
    role: String,
    pooled: bool,
    pub breaker: Breaker,
}

impl Postgres {
    /// Connects once, to learn what is at the other end, and refuses a server that cannot work.
    pub async fn connect(config: &Config) -> Result<Self, Error> {
        let database = &config.database;
        let (main, greeting) = Endpoint::probe(&database.url, database).await?;
        let (main, primary) = (Arc::new(main), Arc::default());
        let mut direct = main.clone();
        if let Some(url) = &config.feed.url {
            let (endpoint, its_greeting) = Endpoint::probe(url, database).await?;
            if its_greeting.identity != greeting.identity {
                return Err(Error::Unsuitable(
                    "feed.url and database.url must lead to the same database".into(),
                ));
            }
            direct = Arc::new(endpoint);
        }
        Ok(Self {
            reads: Pool::new(&main, &primary, purpose::READS, database.pool_size),
            writes: Pool::new(&main, &primary, purpose::WRITES, database.write_pool_size),
            feed: Pool::new(&direct, &primary, purpose::FEED, 1),
            upkeep: Pool::new(&main, &primary, purpose::UPKEEP, UPKEEP_CONNECTIONS),
            primary,
            tables: Tables::default(),
            timeout: database.timeout,
            pooled: main.is_pooled(),
            role: greeting.role,
            breaker: Breaker::new("postgres", gauge!(DEGRADED, "dependency" => "postgres")),
        })
    }

    /// Whether a pooler may share this instance's server connections with others between transactions.
    pub fn is_pooled(&self) -> bool {
        self.pooled
    }

    /// Tries a connection for reads, and tells the breaker.
    pub async fn probe(&self) -> bool {
        let ping = self.reads.statement(|db| async { Ok(db.conn.execute("SELECT").await?) }.boxed());
        self.watched(ping.await).is_ok()
    }

    /// Closes all connections but the feed's, as they may lead to a server that is no longer the primary.
    pub fn reconnect(&self) {
        [&self.reads, &self.writes, &self.upkeep].into_iter().for_each(Pool::close_all);
    }

    /// Only reads tell the breaker, as it stops reads: a write may fail where they work.
    fn watched<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        match &result {
            Ok(_) | Err(Error::Sql(_)) => self.breaker.succeeded(),
            Err(error @ (Error::Connection(_) | Error::Silent)) => self.breaker.failed(error),
            Err(_) => {}
        }
        result
    }
}
