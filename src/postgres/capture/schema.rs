//! The schema `levee`: what state it is in, and the SQL that installs, upgrades and removes it.
//!
//! The scripts in `migrations/` can be run again, also over any earlier version. They are plain SQL,
//! so the same text can be printed for a DBA, and no other tool's migrations table is touched.

use bytesize::ByteSize;
use serde::Deserialize;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::postgres::Error;

/// As in the name of the constraint that `migrations/tables.sql` makes.
const VERSION: u32 = 4;

const TABLES: &str = include_str!("../../../migrations/tables.sql");
const UPGRADE: &str = include_str!("../../../migrations/upgrade.sql");
const LOG: &str = include_str!("../../../migrations/log.sql");
const FEED: &str = include_str!("../../../migrations/feed.sql");
const WRITE_TABLES: &str = include_str!("../../../migrations/write_tables.sql");
const WRITES: &str = include_str!("../../../migrations/writes.sql");
const BACKUPS: &str = include_str!("../../../migrations/backups.sql");

#[derive(Debug, Deserialize)]
pub struct Schema {
    exists: bool,
    version: Option<u32>,
    has_version_column: bool,
    /// The role that installed it, if any release of Levee is installed.
    pub owner: Option<String>,
    has_cap: bool,
    pub has_write_tables: bool,
    has_pg_restore: bool,
    /// The publications `FOR ALL TABLES`.
    publications: Vec<String>,
    /// Aurora can take unlogged tables into those.
    publishes_unlogged_tables: bool,
    pub is_read_only: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SchemaState {
    Absent,
    /// It is empty, is of an earlier release, or lacks what writes need.
    Incomplete,
    /// A restore is under way, or has stopped half way.
    Restoring,
    Current,
}

/// What an install is asked to do.
#[derive(Debug, Clone, Copy)]
pub struct Install {
    pub has_writes: bool,
    /// The user says that every subscriber has the tables that writes need.
    pub are_subscribers_ready: bool,
    pub cap: ByteSize,
    /// Otherwise the cap is set only where there is none.
    pub replaces_cap: bool,
}

impl Schema {
    pub(super) async fn read(conn: &mut PgConnection) -> Result<Self, Error> {
        let Json::<Self>(schema) = sqlx::query_scalar(include_str!("sql/schema.sql")).fetch_one(conn).await?;
        if schema.version > Some(VERSION) {
            return Err(Error::Unsuitable(
                "the schema levee was installed by a later release: upgrade Levee".into(),
            ));
        }
        Ok(schema)
    }

    pub fn state(&self, has_writes: bool) -> SchemaState {
        let lacks_tables = has_writes && !self.has_write_tables;
        match self.version {
            _ if self.has_pg_restore => SchemaState::Restoring,
            None if self.has_version_column => SchemaState::Restoring,
            None if !self.exists => SchemaState::Absent,
            Some(VERSION) if !lacks_tables => SchemaState::Current,
            _ => SchemaState::Incomplete,
        }
    }

    /// Whether the schema is whole and of this release, whatever else goes on in the database.
    pub fn is_usable(&self, has_writes: bool) -> bool {
        self.version == Some(VERSION) && (self.has_write_tables || !has_writes)
    }

    /// Who has to run the statements that bring it up to date.
    pub fn installer(&self) -> String {
        match &self.owner {
            Some(owner) => format!("the role {owner}, which installed the schema levee, or as a superuser"),
            None => "the tables' owner or a superuser".into(),
        }
    }

    /// Whether an earlier release installed it.
    pub fn is_old(&self) -> bool {
        self.owner.is_some() && self.version != Some(VERSION)
    }

    /// The statements that bring it up to date, to be run in one transaction.
    pub fn install_sql(&self, install: Install) -> Result<String, Error> {
        if let Some(publication) = self.publications.first()
            && self.publishes_unlogged_tables
            && self.owner.is_none()
        {
            return Err(Error::Unsuitable(format!(
                "the publication {publication:?} (FOR ALL TABLES) would take in Levee's unlogged tables, and \
                 its subscribers would stop. Set the parameter rds.logically_replicate_unlogged_tables to 0"
            )));
        }
        if install.has_writes && !self.has_write_tables && !install.are_subscribers_ready {
            self.refuse_beside_a_publication()?;
        }
        let mut scripts = vec![
            "SET LOCAL lock_timeout = '300ms'; SET LOCAL client_min_messages = error;\n",
            TABLES,
            UPGRADE,
            LOG,
            FEED,
        ];
        if install.has_writes || self.has_write_tables {
            scripts.extend([WRITE_TABLES, WRITES]);
        }
        scripts.push(BACKUPS);
        // A function, so that each trigger's plan holds the cap as a constant.
        let cap = format!(
            "CREATE OR REPLACE FUNCTION levee.max_log_size() RETURNS bigint\n\
             LANGUAGE sql IMMUTABLE AS 'SELECT {}::pg_catalog.int8';\n",
            install.cap.as_u64()
        );
        if install.replaces_cap || !self.has_cap {
            scripts.push(&cap);
        }
        Ok(scripts.join("\n"))
    }

    fn refuse_beside_a_publication(&self) -> Result<(), Error> {
        let Some(publication) = self.publications.first() else { return Ok(()) };
        Err(Error::Unsuitable(format!(
            "writes need two tables that the publication {publication:?} (FOR ALL TABLES) would take in, and a \
             subscriber without them would stop. Run the SQL that `levee migrate --print-for-subscribers` gives \
             on each subscriber, and then `levee migrate --subscribers-ready`. Reads need neither table"
        )))
    }

    /// What a subscriber of a publication `FOR ALL TABLES` needs before writes are installed.
    pub fn subscriber_sql() -> String {
        format!("CREATE SCHEMA IF NOT EXISTS levee;\n\n{WRITE_TABLES}")
    }
}
