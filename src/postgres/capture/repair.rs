//! Puts a trigger on a table, or takes one off, without keeping the table's users waiting.

use std::time::Duration;

use futures_util::FutureExt;
use serde::Deserialize;
use sqlx::Executor;
use sqlx::types::Json;

use super::layout::Layout;
use super::run_and_commit;
use super::schema::TAKE_TURN;
use super::source::Firing;
use crate::postgres::catalog::facts;
use crate::postgres::{Error, Installer, Trigger, quote};

/// What becomes of the columns that a trigger captures for other configurations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Others {
    Keep,
    Drop,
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

impl Trigger {
    pub fn enable_sql(&self) -> String {
        format!("ALTER TABLE {} ENABLE ALWAYS TRIGGER {};", self.table.sql(), self.source().trigger_name())
    }

    /// Also on the partitions, as one of them may have had the table's name.
    fn drop_sql(&self) -> String {
        let (name, table) = (self.source().trigger_name(), quote::text(&self.table.sql()));
        let block = format!(
            "DECLARE holder regclass; BEGIN\n\
             FOR holder IN SELECT tgrelid FROM pg_trigger WHERE tgname = '{name}' AND tgparentid = 0\n    \
             AND (tgrelid = {table}::regclass OR tgrelid IN (SELECT relid FROM pg_partition_tree({table})))\n\
             LOOP EXECUTE format('DROP TRIGGER {name} ON %s', holder); END LOOP; END"
        );
        format!("DO {};", quote::text(&block))
    }

    /// Whether it captures columns beyond those that are wanted.
    pub fn has_unused_columns(&self) -> bool {
        let size = |others| {
            let layout = self.layout(others);
            usize::from(layout.logs_every_update) + layout.groups.concat().len() + layout.values.len()
        };
        size(Others::Keep) > size(Others::Drop)
    }

    fn layout(&self, others: Others) -> Layout {
        let kept = self.installed.clone().filter(|_| others == Others::Keep);
        kept.unwrap_or_default().with(&self.wanted, &self.columns)
    }

    /// The statements that bring it up to date, to be run in one transaction; none if it is.
    pub fn repair_sql(&self, others: Others) -> Option<String> {
        let (name, table) = (self.source().trigger_name(), self.table.sql());
        // To start afresh where there is nothing to drop would only reorder the groups.
        let layout = self.layout(if self.has_unused_columns() { others } else { Others::Keep });
        let trigger = match self.firing {
            Firing::Disabled => return None,
            Firing::Always if self.has_attributes && self.installed.as_ref() == Some(&layout) => return None,
            Firing::Always => String::new(),
            Firing::Sometimes => self.enable_sql(),
            Firing::Absent => format!(
                "{}\n\
                 CREATE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {table}\n    \
                 FOR EACH ROW EXECUTE FUNCTION levee.{name}();\n{}",
                self.drop_sql(),
                self.enable_sql()
            ),
        };
        // The lock waits out the writers that the old function has served, as it may have logged too
        // little. Others queue behind it meanwhile. A statement timeout bounds that wait for all
        // partitions together, which a lock timeout would not.
        Some(format!(
            "{}\
             SET LOCAL statement_timeout = '300ms';\n\
             LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE;\n\
             SET LOCAL statement_timeout = '5s';\n\
             SET LOCAL lock_timeout = '300ms';\n\
             {trigger}\n",
            layout.function_sql(self.source()),
        ))
    }
}

impl Installer {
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
}
