//! Puts a trigger on a table without keeping the table's writers waiting.

use std::time::Duration;

use futures_util::FutureExt;
use sqlx::{AssertSqlSafe, Executor};

use super::schema::TAKE_TURN;
use crate::postgres::catalog::facts;
use crate::postgres::{Error, Installer, Source};

impl Installer {
    /// Installs or repairs a source's trigger. Times out rather than keep the table's writers waiting.
    pub async fn repair(&self, source: &Source) -> Result<(), Error> {
        // The trigger runs with the rights of whoever made it, and must never lack one.
        self.require_rights().await?;
        if !source.is_captured() {
            self.look_before_locking(&source.table.sql(), false).await?;
        }
        let work = self.upkeep.transaction(|db| {
            async move {
                db.conn.execute(TAKE_TURN).await?;
                // Another instance may have done it during its turn.
                let family = facts::relations(&mut db.conn, &source.table.to_string()).await?;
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
}
