//! What Postgres says about tables and views, and whether a resource can be served from one.

mod analysing;
mod column;
mod dependencies;
pub(super) mod facts;
mod function;
mod indexes;
mod inspect;
mod interests;
mod listing;
mod lists;
mod named_columns;
mod outline;
mod owners;
mod partitions;
mod passes;
mod plan;
mod policies;
mod postgrest;
mod proof;
mod rights;
mod row_security;
mod scan;
mod secrets;
mod sources;
mod stars;
mod trusted;

use std::sync::Arc;

use futures_util::FutureExt;

pub use self::column::Column;
pub use self::facts::{Relation, RelationKind, TableIndex};
pub use self::indexes::{create_index_sql, has_served_rows};
use self::inspect::{Inspection, Purpose};
use self::listing::ListedFunction;
pub use self::listing::{Listed, TableListing};
pub use self::outline::Outline;
pub use self::partitions::Locking;
pub(super) use self::plan::fingerprint_sql;
pub use self::plan::{Fault, Plan, Shape, Tagging};
pub use self::policies::Login;
pub use self::row_security::RowSecurity;
pub use self::scan::KeyScan;
pub use self::secrets::looks_secret;
use super::Error;
use super::connection::Pool;
use crate::config::ResourceConfig;

/// Inspects resources, and lists their keys.
pub struct Catalog {
    pub(super) upkeep: Arc<Pool>,
    pub login: Option<UsersLogin>,
}

/// Whom `policies.url` logs in as.
#[derive(Clone)]
pub struct UsersLogin {
    pub role: String,
    /// Its sessions had that time zone by default when the gateway started.
    pub is_in_utc: bool,
}

impl Catalog {
    /// Changes nothing. `installed` says that the schema `levee` is there to give a fingerprint.
    pub async fn inspect(&self, resource: &Arc<ResourceConfig>, installed: bool) -> Result<Plan, Error> {
        self.plan(resource, self.login.as_ref(), installed, Purpose::Serving).await
    }

    /// The same for someone who waits for advice, and so may take as long as a scan of a faulty table.
    pub async fn examine(&self, resource: &Arc<ResourceConfig>) -> Result<Plan, Error> {
        self.plan(resource, self.login.as_ref(), false, Purpose::Advice).await
    }

    /// The same for settings that are being drafted. `login` stands in if `policies.url` is not set.
    pub async fn try_out(&self, resource: &Arc<ResourceConfig>, login: &str) -> Result<Plan, Error> {
        let stand_in = UsersLogin { role: login.into(), is_in_utc: true };
        self.plan(resource, self.login.as_ref().or(Some(&stand_in)), false, Purpose::Draft).await
    }

    async fn plan(
        &self,
        resource: &Arc<ResourceConfig>,
        login: Option<&UsersLogin>,
        installed: bool,
        purpose: Purpose,
    ) -> Result<Plan, Error> {
        // In one snapshot, so that the fingerprint is of the very catalog that was judged.
        let work = self
            .upkeep
            .snapshot(|db| Inspection::run(&mut db.conn, resource, login, installed, purpose).boxed());
        work.await.or_else(|error| if error.is_timeout() { Ok(Plan::locked()) } else { Err(error) })
    }

    /// One scan of all the resource's keys.
    pub fn whole_scan<'a>(&'a self, shape: &'a Shape) -> KeyScan<'a> {
        KeyScan { pool: &self.upkeep, shape, table: shape.target.relation() }
    }

    /// Scans that together give all its keys, and that each lock no more than a read does.
    pub fn gate_scans<'a>(&'a self, shape: &'a Shape) -> Vec<KeyScan<'a>> {
        shape
            .scanned_tables
            .iter()
            .map(|table| KeyScan { pool: &self.upkeep, shape, table: table.clone() })
            .collect()
    }

    /// `None` if there is no such role.
    pub async fn describe_login(&self, name: &str) -> Result<Option<Login>, Error> {
        self.upkeep.statement(|db| Login::read(&mut db.conn, name).boxed()).await
    }

    /// Those of `schema`, or else of the search path.
    pub async fn functions(&self, schema: Option<&str>) -> Result<Vec<ListedFunction>, Error> {
        self.upkeep
            .statement(|db| facts::fetch(&mut db.conn, include_str!("sql/functions.sql"), schema).boxed())
            .await
    }

    pub async fn listing(&self) -> Result<TableListing, Error> {
        self.upkeep.statement(|db| TableListing::read(&mut db.conn).boxed()).await
    }

    /// A relation with its partitions (itself first), its columns and its indexes.
    /// All are empty if there is none of that name.
    pub async fn describe(&self, name: &str) -> Result<(Vec<Relation>, Vec<Column>, Vec<TableIndex>), Error> {
        let work = self.upkeep.snapshot(|db| {
            async move {
                let family = facts::relations(&mut db.conn, name).await?;
                let Some(root) = family.first() else { return Ok(Default::default()) };
                let (columns, indexes) =
                    (facts::columns(&mut db.conn, root).await?, facts::indexes(&mut db.conn, root).await?);
                Ok((family, columns, indexes))
            }
            .boxed()
        });
        work.await
    }

    pub async fn outline(&self, relation: &Relation) -> Result<Outline, Error> {
        let sql = include_str!("sql/outline.sql");
        let rows = self.upkeep.statement(|db| facts::fetch(&mut db.conn, sql, relation.oid).boxed());
        Ok(rows.await?.pop().unwrap_or_default())
    }

    pub async fn row_security(&self, relation: &Relation) -> Result<RowSecurity, Error> {
        self.upkeep.snapshot(|db| RowSecurity::read(&mut db.conn, relation).boxed()).await
    }

    pub async fn is_seen_twice(&self, relation: &Relation, column: &Column) -> Result<bool, Error> {
        self.upkeep.statement(|db| outline::is_seen_twice(&mut db.conn, relation, column).boxed()).await
    }
}
