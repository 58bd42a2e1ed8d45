//! Everything that talks to Postgres. No other module imports sqlx.
//!
//! Reads, writes, the feed and upkeep each have their own connections, so none can starve another.

mod address;
mod capture;
mod catalog;
mod change;
mod counter;
mod error;
mod feed;
mod inspect;
mod install;
mod keyed;
mod plan;
mod pool;
mod proof;
mod quote;
mod receipts;
mod rows;
mod sqlstate;
mod target;
mod write;

use futures_util::FutureExt;
use metrics::gauge;
use sqlx::Executor;

pub use self::capture::{Capture, Source, SourceId};
pub use self::catalog::{Column, Index, Relation, RelationKind};
pub use self::change::{Announcement, Change};
pub use self::counter::{Order, Sale, Settled};
pub use self::error::Error;
pub use self::feed::{Changes, Cursor, Incarnation, Installation, Poll};
pub use self::install::SCHEMA_VERSION;
pub use self::plan::{Fault, Plan, Shape};
use self::pool::{Endpoint, Pool};
pub use self::receipts::{Applied, Claim, Receipt, Refusal};
pub use self::rows::{BATCH_BYTES, Loaded};
pub use self::sqlstate::Cause;
pub use self::target::Target;
pub use self::write::{Committed, Queued};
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
    /// The role that Levee runs as.
    role: String,
    pooled: bool,
    pub breaker: Breaker,
}

impl Postgres {
    /// Connects once, to learn what is at the other end, and refuses a server that cannot work.
    pub async fn connect(config: &Config) -> Result<Self, Error> {
        let database = &config.database;
        let main = Endpoint::probe(&database.url, database.timeout).await?;
        let direct = match &config.feed.url {
            Some(url) => Endpoint::probe(url, database.timeout).await?,
            None => main.clone(),
        };
        if direct.identity != main.identity {
            return Err(Error::Unsuitable("feed.url and database.url must lead to the same database".into()));
        }
        Ok(Self {
            reads: Pool::new(&main, pool::READS, database.pool_size),
            writes: Pool::new(&main, pool::WRITES, database.write_pool_size),
            feed: Pool::new(&direct, pool::FEED, 1),
            upkeep: Pool::new(&main, pool::UPKEEP, UPKEEP_CONNECTIONS),
            pooled: main.pooled,
            role: main.role,
            breaker: Breaker::new("postgres", gauge!(DEGRADED, "dependency" => "postgres")),
        })
    }

    /// Whether a pooler shares this instance's server connections with others between transactions.
    pub fn is_pooled(&self) -> bool {
        self.pooled
    }

    /// Tries a connection for reads, and tells the breaker.
    pub async fn probe(&self) -> bool {
        let ping = self.reads.statement(|db| async { Ok(db.conn.execute("SELECT").await?) }.boxed());
        self.watched(ping.await).is_ok()
    }

    /// Closes the idle connections, which may lead to a server that is no longer the primary.
    pub fn reconnect(&self) {
        [&self.reads, &self.writes, &self.upkeep].into_iter().for_each(Pool::close_idle);
    }

    fn watched<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        match &result {
            Ok(_) | Err(Error::Sql(_)) => self.breaker.succeeded(),
            Err(error @ (Error::Connection(_) | Error::Silent)) => self.breaker.failed(error),
            Err(_) => {}
        }
        result
    }
}
