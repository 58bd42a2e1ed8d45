//! Everything that talks to Postgres. No other module imports sqlx.
//!
//! Rows, queries, writes, polls and upkeep each have their own connections, so none can starve another.

mod capture;
mod catalog;
mod connection;
mod distance;
mod error;
mod lookups;
mod plain;
mod query;
mod quote;
mod read;
mod replica;
mod select;
mod sweep;
mod target;
mod value;
mod write;

use std::sync::Arc;
use std::time::Duration;

pub use self::capture::{
    Affected, Capture, ChangeLog, Changes, Cursor, Effect, Install, Installation, Installer, Interest,
    Logged, Others, Poll, Question, Schema, SchemaState, Source, SourceId, TIMEOUTS_BEFORE_GAP, Trigger,
    Unused,
};
#[cfg(test)]
pub use self::capture::{Layout, Wanted};
pub use self::catalog::{
    Catalog, Column, Fault, KeyScan, Listed, Locking, Login, Outline, Plan, Relation, RelationKind,
    RowSecurity, Shape, TableIndex, TableListing, Tagging, create_index_sql, has_served_rows, looks_secret,
};
use self::connection::{Endpoint, Pool, purpose};
pub use self::connection::{Incarnation, Trust};
pub use self::distance::query_pool_size;
pub use self::error::Error;
pub use self::error::ErrorCause;
pub use self::lookups::Followed;
pub use self::plain::{Plain, PlainAnswer};
pub use self::query::{Answered, Queried, Queries};
pub use self::read::{BATCH_BYTES, FoundRow, Loaded, Reads};
pub use self::replica::{Lineage, Replayed, Replica, Unfit, WalPosition};
pub use self::target::Target;
pub use self::value::{Members, ValueForm, ValueSpelling, whole};
pub use self::write::{
    Announcement, Applied, BatchKind, Change, Committed, CounterColumn, CounterOrder, Edit, FieldError,
    PendingWrite, Queued, Readable, Receipt, ReceiptKey, Refusal, Replay, Rights, Rule, Served, Settlement,
    Values, Writes,
};
use crate::admission::Shares;
use crate::config::Config;

/// One database, by the jobs that Levee has there.
#[derive(Clone)]
pub struct Postgres {
    pub reads: Arc<Reads>,
    pub queries: Arc<Queries>,
    pub replicas: Vec<Arc<Replica>>,
    pub writes: Arc<Writes>,
    pub log: Arc<ChangeLog>,
    pub catalog: Arc<Catalog>,
    pub installer: Arc<Installer>,
    /// A pooler may share this instance's server connections with others between transactions.
    pub is_pooled: bool,
    /// As measured when it connected.
    pub round_trip: Duration,
}

impl Postgres {
    /// Connects once, to learn what is at the other end, and refuses a server that cannot work.
    pub async fn connect(config: &Config) -> Result<Self, Error> {
        let database = &config.database;
        let main =
            Arc::new(Endpoint::probe("database.url (or DATABASE_URL)", &database.url, database).await?);
        let beside = async |setting, url| {
            let other = Endpoint::probe(setting, url, database).await?;
            if other.identity != main.identity {
                return Err(Error::Unsuitable(format!(
                    "{setting} and database.url must lead to the same database"
                )));
            }
            Ok(Arc::new(other))
        };
        let direct = match &config.feed.url {
            Some(url) => beside("feed.url", url).await?,
            None => main.clone(),
        };
        let login = match &config.policies.url {
            Some(url) => Some(beside("policies.url", url).await?),
            None => None,
        };
        let mut users_login = None;
        if let Some(login) = &login {
            let is_in_utc = login.application_settings(purpose::USERS.application_name).await?.is_in_utc;
            users_login = Some(catalog::UsersLogin { role: login.role.clone(), is_in_utc });
        }
        let primary = Arc::default();
        let reads = Pool::new(&main, &primary, purpose::READS, Shares::new(database.pool_size));
        let queries = Pool::new(
            &main,
            &primary,
            purpose::QUERIES,
            Shares::for_queries(query_pool_size(config, main.round_trip)),
        );
        // Its work has a ticket of the pool for queries.
        let users = login.as_ref().map(|login| Pool::new(login, &primary, purpose::USERS, Shares::new(1)));
        let writes = Pool::new(&main, &primary, purpose::WRITES, Shares::new(database.write_pool_size));
        let polls = Pool::new(&direct, &primary, purpose::FEED, Shares::new(1));
        // One for a gate's scan, and the others so that inspections and repairs need not wait for it.
        let for_upkeep = Shares::new(1 + distance::factor(main.round_trip));
        let upkeep = Arc::new(Pool::new(&main, &primary, purpose::UPKEEP, for_upkeep));
        let replica = |url| Replica::new(url, &main, &primary, config).map(Arc::new);
        Ok(Self {
            replicas: database.replicas.expose().map(replica).collect::<Result<_, _>>()?,
            reads: Arc::new(Reads::new(reads)),
            queries: Arc::new(Queries { pool: queries, users }),
            writes: Arc::new(Writes::new(writes, upkeep.clone())),
            log: Arc::new(ChangeLog {
                polls,
                upkeep: upkeep.clone(),
                primary,
                role: main.role.clone(),
                pruning: Default::default(),
                timeouts: Default::default(),
            }),
            catalog: Arc::new(Catalog { upkeep: upkeep.clone(), login: users_login }),
            installer: Arc::new(Installer { upkeep, role: main.role.clone() }),
            is_pooled: main.is_pooled(),
            round_trip: main.round_trip,
        })
    }

    pub fn inspections_at_once(&self) -> usize {
        distance::factor(self.round_trip)
    }

    pub fn plain(&self) -> Plain<'_> {
        Plain { queries: &self.queries, user: None }
    }

    /// What a replica must have in common with the primary. It writes the mark of `incarnation`, unless that is there.
    pub async fn mark(&self, incarnation: &Incarnation) -> Result<Lineage, Error> {
        Lineage::marked(&self.catalog.upkeep, incarnation).await
    }

    /// The same as it is now, for a command that changes nothing.
    pub async fn lineage(&self) -> Result<Lineage, Error> {
        Lineage::of(&self.catalog.upkeep).await
    }

    /// Closes all connections but the polls', as they may lead to a server that is no longer the primary.
    pub fn reconnect(&self) {
        let pools = [&self.reads.pool, &self.queries.pool, &self.writes.pool, &*self.catalog.upkeep];
        pools.into_iter().chain(&self.queries.users).for_each(Pool::close_all);
    }
}
