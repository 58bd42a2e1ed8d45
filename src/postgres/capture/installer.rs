//! Installs, repairs and removes the schema and the triggers, without keeping the application waiting.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::Deserialize;
use sqlx::types::Json;
use sqlx::{AssertSqlSafe, Executor, PgConnection};

use super::{Install, Others, Schema, Trigger};
use crate::postgres::catalog::facts;
use crate::postgres::connection::Pool;
use crate::postgres::{Error, quote};

const INSTALL_TRIES: usize = 3;
/// Installers take turns. No application waits for this lock; the number spells "levee".
const TAKE_TURN: &str = "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = '8s'; \
                                    SELECT pg_advisory_xact_lock(465558136165); SET LOCAL lock_timeout = '300ms'";

pub struct Installer {
    pub(in crate::postgres) upkeep: Arc<Pool>,
    /// The role that Levee runs as.
    pub(in crate::postgres) role: String,
}

/// Something of Levee's that the configuration does not need.
#[derive(Debug, Deserialize)]
pub struct Unused {
    pub what: String,
    /// As SQL, if it is a trigger.
    table: Option<String>,
    /// It is left of schema 2, and no configuration uses it.
    pub is_retired: bool,
    pub removal: String,
}

impl Installer {
    pub async fn schema(&self) -> Result<Schema, Error> {
        self.upkeep.statement(|db| Schema::read(&mut db.conn).boxed()).await
    }

    /// Brings the schema up to date.
    pub async fn migrate(&self, install: Install) -> Result<(), Error> {
        self.install(install, "").await
    }

    /// Does the same and undoes it.
    pub async fn rehearse_migration(&self, install: Install) -> Result<(), Error> {
        self.install(install, "ROLLBACK TO install").await
    }

    /// The script waits only briefly for the gateways that use the schema, so it gets a few tries.
    async fn install(&self, install: Install, ending: &'static str) -> Result<(), Error> {
        for _ in 0..INSTALL_TRIES {
            match self.upkeep.transaction(|db| migrate(&mut db.conn, install, ending).boxed()).await {
                Err(error) if error.is_timeout() => tokio::time::sleep(Duration::from_millis(300)).await,
                result => return result,
            }
        }
        Err(Error::Occupied("a table of the schema levee".into()))
    }

    /// What `role`, by default the connected one, needs in a schema `levee` that another installed.
    pub fn grants_sql(&self, role: Option<&str>, has_write_tables: bool) -> String {
        let role = quote::ident(role.unwrap_or(&self.role));
        let mut rights = vec![
            "USAGE ON SCHEMA levee",
            "SELECT ON ALL TABLES IN SCHEMA levee",
            "SELECT, UPDATE ON SEQUENCE levee.overflow, levee.open_log, levee.mark",
            "INSERT ON levee.log_1, levee.log_2",
            "EXECUTE ON ALL FUNCTIONS IN SCHEMA levee",
        ];
        if has_write_tables {
            rights.push("INSERT, DELETE ON levee.receipts");
        }
        rights.iter().map(|right| format!("GRANT {right} TO {role};\n")).collect()
    }

    /// Fails, with the grants to run, unless Levee's role has all that it uses in the schema.
    pub async fn require_rights(&self) -> Result<(), Error> {
        let query = sqlx::query_scalar::<_, Option<bool>>(include_str!("sql/rights.sql"));
        let has_rights =
            self.upkeep.statement(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed());
        if has_rights.await? == Some(true) {
            return Ok(());
        }
        let grants = self.grants_sql(None, self.schema().await?.has_write_tables);
        let grants = grants.trim_end().replace('\n', " ");
        Err(Error::Unsuitable(format!("Levee's role lacks rights in the schema levee. Run: {grants}")))
    }

    /// The statements that remove Levee, each to be run by itself with [`Self::run_script`].
    pub async fn removal_sql(&self) -> Result<Vec<String>, Error> {
        let query = sqlx::query_scalar(include_str!("sql/removal.sql"));
        self.upkeep.statement(|db| async { Ok(query.fetch_all(&mut db.conn).await?) }.boxed()).await
    }

    pub async fn run_script(&self, sql: &str) -> Result<(), Error> {
        run_script(&self.upkeep, sql).await
    }

    /// Installs or repairs a trigger. Times out rather than keep the table's writers waiting.
    pub async fn repair(&self, trigger: &Trigger, others: Others) -> Result<(), Error> {
        // The trigger runs with the rights of whoever made it, and must never lack one.
        self.require_rights().await?;
        self.look_before_locking(&trigger.table.sql(), false).await?;
        let work = self.upkeep.transaction(|db| {
            async move {
                db.conn.execute(TAKE_TURN).await?;
                // Another instance may have changed it during its turn.
                let family = facts::relations(&mut db.conn, &trigger.table.to_string()).await?;
                let columns = facts::columns(&mut db.conn, family.first().unwrap_or(&trigger.table)).await?;
                let trigger =
                    Trigger::inspect(&mut db.conn, &family, columns, trigger.wanted.clone()).await?;
                if let Some(sql) = trigger.repair_sql(others) {
                    run_and_commit(&mut db.conn, &sql).await?;
                }
                Ok(())
            }
            .boxed()
        });
        work.await
    }

    /// All that is installed beside the triggers that are `needed`, in the order of its removal.
    pub async fn unused(&self, needed: &[Trigger]) -> Result<Vec<Unused>, Error> {
        let query = sqlx::query_scalar::<_, Json<Unused>>(include_str!("sql/unused.sql"))
            .bind(needed.iter().map(|trigger| trigger.source().trigger_name()).collect::<Vec<_>>())
            .bind(needed.iter().map(|trigger| trigger.table.oid).collect::<Vec<_>>());
        let found = self.upkeep.statement(|db| async { Ok(query.fetch_all(&mut db.conn).await?) }.boxed());
        Ok(found.await?.into_iter().map(|Json(unused)| unused).collect())
    }

    pub async fn remove(&self, unused: &Unused) -> Result<(), Error> {
        if let Some(table) = &unused.table {
            self.look_before_locking(table, true).await?;
        }
        self.run_script(&unused.removal).await
    }

    /// Fails if a transaction keeps a lock on `table` or a partition for as long as it would be waited
    /// for; a reader's counts only if `is_exclusive`. Looking delays nobody, where a fleet that took
    /// turns at waiting would stall the application.
    async fn look_before_locking(&self, table: &str, is_exclusive: bool) -> Result<(), Error> {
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

    /// The statements `grants`, and one that records them, to be run in one transaction.
    ///
    /// Only a right that the role lacked is granted, and so only such a one is ever revoked. The record is a
    /// comment in the schema `levee`: that outlasts a crash and a dump, and no publication takes it in.
    pub fn recorded_grants_sql(grants: &[&str]) -> String {
        let lines: Vec<_> = grants.iter().map(|grant| format!("    {}", quote::text(grant))).collect();
        let record = format!(
            "BEGIN EXECUTE format('COMMENT ON TABLE levee.versions IS %L', array_to_string(ARRAY[\n    \
             obj_description('levee.versions'::regclass, 'pg_class'),\n{}\n], chr(10))); END",
            lines.join(",\n")
        );
        format!(
            "{}\n-- Records them, for `levee uninstall` to take back.\nDO {};\n",
            grants.join("\n"),
            quote::text(&record)
        )
    }

    /// The statements that take back each recorded right that is still held.
    pub async fn revocation_sql(&self) -> Result<Vec<String>, Error> {
        let query = sqlx::query_scalar(include_str!("sql/revocation.sql"));
        self.upkeep.statement(|db| async { Ok(query.fetch_all(&mut db.conn).await?) }.boxed()).await
    }
}

async fn migrate(conn: &mut PgConnection, install: Install, ending: &str) -> Result<(), Error> {
    conn.execute(TAKE_TURN).await?;
    // Another instance may have done it during its turn.
    let schema = Schema::read(conn).await?;
    if !schema.is_usable(install.has_writes) || install.replaces_cap {
        run_and_commit(conn, &format!("SAVEPOINT install; {} {ending}", schema.install_sql(install)?))
            .await?;
    }
    Ok(())
}

/// Runs `sql`, which may lock out the application's writers, as a transaction of its own.
pub(super) async fn run_script(pool: &Pool, sql: &str) -> Result<(), Error> {
    pool.transaction(|db| run_and_commit(&mut db.conn, sql).boxed()).await
}

/// Runs `sql` in the open transaction, and commits in the same message. Otherwise a gateway that was
/// paused in between would keep its locks, and with them the application's writers waiting.
async fn run_and_commit(conn: &mut PgConnection, sql: &str) -> Result<(), Error> {
    conn.execute(AssertSqlSafe(format!("{sql}\n; COMMIT AND CHAIN"))).await?;
    Ok(())
}
