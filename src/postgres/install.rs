//! Puts the schema `levee` and the triggers into a database, and takes them out again.
//!
//! The versions are kept in `levee.migrations` and applied as plain SQL, so that the same text can
//! be printed for a DBA, and no other tool's migrations table is touched.

use std::time::Duration;

use bytesize::ByteSize;
use futures_util::FutureExt;
use sqlx::{AssertSqlSafe, Executor, PgConnection};

use super::{Error, Postgres, Source, catalog, quote};

const MIGRATIONS: [&str; 2] =
    [include_str!("../../migrations/0001_feed.sql"), include_str!("../../migrations/0002_receipts.sql")];

pub const SCHEMA_VERSION: usize = MIGRATIONS.len();

/// Installers take turns. No application waits for this lock; the number spells "levee".
const TAKE_TURN: &str = "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = '8s'; \
                         SELECT pg_advisory_xact_lock(465558136165); SET LOCAL lock_timeout = '300ms'";

impl Postgres {
    /// How many migrations have been applied; 0 where Levee is not installed.
    pub async fn schema_version(&self) -> Result<usize, Error> {
        self.upkeep.transaction(|db| version(&mut db.conn).boxed()).await
    }

    /// Applies the migrations that are due. `cap` is set on a new install, or if `set_cap`.
    pub async fn migrate(&self, cap: ByteSize, set_cap: bool) -> Result<(), Error> {
        let work = self.upkeep.transaction(|db| {
            async move {
                db.conn.execute(TAKE_TURN).await?;
                let from = version(&mut db.conn).await?;
                let sql = Self::migration_sql(from, (from == 0 || set_cap).then_some(cap));
                db.conn.execute(AssertSqlSafe(sql)).await?;
                Ok(())
            }
            .boxed()
        });
        work.await
    }

    /// The SQL that takes the schema from version `from` to this release's.
    pub fn migration_sql(from: usize, cap: Option<ByteSize>) -> String {
        let due = MIGRATIONS.iter().zip(1..).skip(from);
        let migrations =
            due.map(|(sql, version)| format!("{sql}\nINSERT INTO levee.migrations VALUES ({version});\n\n"));
        // A function, so that each trigger's plan holds the cap as a constant.
        let cap = cap.map(|cap| {
            format!(
                "CREATE OR REPLACE FUNCTION levee.max_log_size() RETURNS bigint\n\
                 LANGUAGE sql IMMUTABLE AS 'SELECT {}::pg_catalog.int8';\n",
                cap.as_u64()
            )
        });
        migrations.chain(cap).collect()
    }

    /// What `role`, by default the connected one, needs in a schema `levee` that another installed.
    pub fn grants_sql(&self, role: Option<&str>) -> String {
        let role = quote::ident(role.unwrap_or(&self.role));
        let rights = [
            "USAGE ON SCHEMA levee",
            "SELECT ON ALL TABLES IN SCHEMA levee",
            "SELECT, UPDATE ON SEQUENCE levee.overflow",
            "INSERT ON levee.log",
            "INSERT, DELETE ON levee.receipts",
            "EXECUTE ON ALL FUNCTIONS IN SCHEMA levee",
        ];
        rights.map(|right| format!("GRANT {right} TO {role};\n")).concat()
    }

    /// The connected role's grants on one line, for a message.
    pub fn grants_line(&self) -> String {
        self.grants_sql(None).trim_end().replace('\n', " ")
    }

    /// Whether Levee's role has all that [`Self::grants_sql`] gives.
    pub async fn has_rights(&self) -> Result<bool, Error> {
        self.ask(
            "SELECT bool_and(has_table_privilege(oid, 'SELECT')) AND has_table_privilege('levee.log', 'INSERT') \
             AND has_sequence_privilege('levee.overflow', 'UPDATE') \
             AND has_table_privilege('levee.receipts', 'INSERT') AND has_table_privilege('levee.receipts', 'DELETE') \
             AND (SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc \
             WHERE pronamespace = 'levee'::regnamespace) \
             FROM pg_class WHERE relnamespace = 'levee'::regnamespace AND relkind <> 'i'",
        )
        .await
    }

    /// Whether Levee's role may create the schema, or add to it.
    pub async fn may_install(&self) -> Result<bool, Error> {
        let sql = "SELECT coalesce((SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace \
                   WHERE nspname = 'levee'), has_database_privilege(current_database(), 'CREATE'))";
        self.ask(sql).await
    }

    async fn ask(&self, sql: &'static str) -> Result<bool, Error> {
        self.upkeep
            .statement(|db| async { Ok(sqlx::query_scalar(sql).fetch_one(&mut db.conn).await?) }.boxed())
            .await
    }

    /// Installs or repairs a source's trigger. Times out rather than keep the table's writers waiting.
    pub async fn repair(&self, source: &Source) -> Result<(), Error> {
        // The trigger runs with the rights of whoever made it, and must never lack one.
        if !self.has_rights().await? {
            return Err(Error::Unsuitable(format!("Levee's role needs these first: {}", self.grants_line())));
        }
        if !source.is_captured() {
            self.look_before_locking(&source.table.sql(), false).await?;
        }
        let work = self.upkeep.transaction(|db| {
            async move {
                db.conn.execute(TAKE_TURN).await?;
                // Another instance may have done it during its turn.
                let family = catalog::relations(&mut db.conn, &source.table.to_string()).await?;
                let source =
                    Source::inspect(&mut db.conn, &source.table, &family, source.column.clone()).await?;
                if let Some(sql) = source.repair_sql() {
                    db.conn.execute(AssertSqlSafe(sql)).await?;
                }
                Ok(())
            }
            .boxed()
        });
        work.await
    }

    /// Fails if a transaction keeps a lock on `table` or a partition for as long as it would be waited
    /// for; a reader's counts only if `is_exclusive`. Looking delays nobody, where a fleet that took
    /// turns at waiting would stall the application.
    pub async fn look_before_locking(&self, table: &str, is_exclusive: bool) -> Result<(), Error> {
        let sql = "SELECT virtualtransaction FROM pg_locks WHERE granted AND relation IN ( \
                   WITH RECURSIVE family (oid) AS (SELECT $1::regclass::oid UNION \
                   SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid) TABLE family) \
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
                   AND ($2 OR mode NOT IN ('AccessShareLock', 'RowShareLock'))";
        let holders = || {
            let query = sqlx::query_scalar::<_, String>(sql).bind(table).bind(is_exclusive);
            self.upkeep.statement(|db| async { Ok(query.fetch_all(&mut db.conn).await?) }.boxed())
        };
        let before = holders().await?;
        if !before.is_empty() {
            tokio::time::sleep(Duration::from_millis(250)).await;
            if holders().await?.iter().any(|holder| before.contains(holder)) {
                return Err(Error::Occupied(table.into()));
            }
        }
        Ok(())
    }

    /// The statements that remove Levee, each to be run by itself with [`Self::run_script`].
    pub async fn removal_sql(&self) -> Result<Vec<String>, Error> {
        let sql = include_str!("sql/removal.sql");
        self.upkeep
            .statement(|db| async { Ok(sqlx::query_scalar(sql).fetch_all(&mut db.conn).await?) }.boxed())
            .await
    }

    pub async fn run_script(&self, sql: &str) -> Result<(), Error> {
        let work = self
            .upkeep
            .transaction(|db| async move { Ok(db.conn.execute(AssertSqlSafe(sql)).await?) }.boxed());
        work.await.map(drop)
    }
}

async fn version(conn: &mut PgConnection) -> Result<usize, Error> {
    let exists =
        "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'levee' AND tablename = 'migrations')";
    if !sqlx::query_scalar(exists).fetch_one(&mut *conn).await? {
        return Ok(0);
    }
    let applied: i64 = sqlx::query_scalar("SELECT count(*) FROM levee.migrations").fetch_one(conn).await?;
    match usize::try_from(applied) {
        Ok(version) if version <= SCHEMA_VERSION => Ok(version),
        _ => {
            Err(Error::Unsuitable("the schema levee was installed by a later release: upgrade Levee".into()))
        }
    }
}
