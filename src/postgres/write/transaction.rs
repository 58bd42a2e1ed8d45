//! The steps that every kind of write takes within its transaction.

use std::sync::Arc;

use sqlx::types::Json;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};
use xxhash_rust::xxh3::xxh3_64;

use super::Announcement;
use super::table::{LockedTable, SeenTables};
use crate::model::Key;
use crate::postgres::{Changes, Error, Logged, SourceId, Target, quote};

/// A transaction that logged more than this is taken to have changed everything.
const MOST_LOGGED: i32 = 10_000;

/// Postgres slows down for everyone once a transaction has written in more than 64 subtransactions.
const MOST_SUBTRANSACTIONS: u32 = 50;

pub struct Transaction<'a> {
    pub conn: &'a mut PgConnection,
    pub tables: &'a SeenTables,
    /// Each write has a savepoint of its own, so that no failure can undo an earlier write.
    savepoint: u32,
    /// Each run has a subtransaction within its savepoint.
    pub runs: u32,
    /// The table that was written last, by its name. It cannot change while its lock is held.
    locked: Option<(String, Arc<LockedTable>)>,
    has_side_effects: bool,
}

/// A lock on a name, which is held until the transaction ends.
#[derive(Clone, Copy, PartialEq)]
pub struct AdvisoryLock(pub i64);

impl AdvisoryLock {
    pub fn of(name: &str) -> Self {
        Self(xxh3_64(format!("levee {name}").as_bytes()).cast_signed())
    }
}

impl<'a> Transaction<'a> {
    pub fn new(conn: &'a mut PgConnection, tables: &'a SeenTables) -> Self {
        Self { conn, tables, savepoint: 0, runs: 0, locked: None, has_side_effects: false }
    }

    /// Whether a write has begun on a table that runs other code.
    pub fn has_side_effects(&self) -> bool {
        self.has_side_effects
    }

    /// Whether no more writes should begin in it.
    pub fn is_full(&self) -> bool {
        self.has_side_effects || self.savepoint + self.runs >= MOST_SUBTRANSACTIONS
    }

    /// Begins one write, in one round trip: sets its savepoint, waits for `lock`, and reads the table's state.
    pub async fn begin_write(
        &mut self,
        target: &Target,
        lock: Option<AdvisoryLock>,
    ) -> Result<Arc<LockedTable>, Error> {
        self.savepoint += 1;
        let wait =
            lock.map(|AdvisoryLock(id)| format!("SELECT pg_advisory_xact_lock({id});")).unwrap_or_default();
        let mut sql = format!("SAVEPOINT write_{}; {wait}", self.savepoint);
        if let Some((_, table)) = self.locked.as_ref().filter(|(name, _)| *name == target.relation()) {
            self.conn.execute(AssertSqlSafe(sql)).await?;
            return Ok(table.clone());
        }
        sql.push_str(&self.tables.state_sql(target));
        let row = self.conn.fetch_all(AssertSqlSafe(sql)).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        let Json(state) = row.try_get(0)?;
        let table = self.tables.table(self.conn, target, state).await?;
        self.has_side_effects |= table.has_side_effects();
        self.locked = Some((target.relation(), table.clone()));
        Ok(table)
    }

    /// Undoes the write that began last, which also releases the locks that it took.
    pub async fn undo(&mut self) -> Result<(), Error> {
        self.locked = None;
        let savepoint = self.savepoint;
        self.conn.execute(AssertSqlSafe(format!("ROLLBACK TO write_{savepoint}"))).await?;
        Ok(())
    }

    /// Runs now what a commit would run, so that this write is the one to answer for it. No other
    /// write follows in the transaction, so nothing need be deferred again.
    pub async fn run_deferred(&mut self, table: &LockedTable) -> Result<(), Error> {
        if table.has_side_effects() {
            self.conn.execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
        }
        Ok(())
    }

    /// Logs the keys that the row `key` holds now.
    pub async fn announce(
        &mut self,
        target: &Target,
        sources: &[Announcement],
        key: Option<&Key>,
    ) -> Result<(), Error> {
        let Some(key) = key else { return Ok(()) };
        for Announcement { source, column } in sources {
            let query = match column {
                Some(columns) if *columns != target.key => {
                    let texts = columns.iter().map(|name| format!("levee.text_of({})", target.column(name)));
                    let sql = format!(
                        "SELECT levee.append($2, -1, key, key) \
                         FROM (SELECT {} FROM {} WHERE {} FOR NO KEY UPDATE) AS levee_row (key)",
                        quote::key_parts(texts),
                        target.relation(),
                        target.has_the_key("$1")
                    );
                    sqlx::query(AssertSqlSafe(sql)).persistent(false).bind(key.to_string())
                }
                _ => sqlx::query("SELECT levee.append($2, -1, $1, $1)")
                    .bind(Key::escape(&key.parts(target.key.len()))),
            };
            query.bind(source.0).execute(&mut *self.conn).await?;
        }
        Ok(())
    }

    /// Reads back what the transaction has logged, in which it wrote this many `rows` of `target`.
    pub async fn own_changes(&mut self, target: &Target, rows: usize) -> Result<Changes, Error> {
        let query = sqlx::query("SELECT * FROM levee.own_changes($1)").bind(MOST_LOGGED);
        let mut changes = Changes::from_row(&query.fetch_one(&mut *self.conn).await?)?;
        // A write may have changed nothing that is captured, or the table's trigger may just have gone.
        let table = SourceId::of_table(&target.schema, &target.table);
        if matches!(&changes, Changes::Listed(sources) if sources.get(&table).map_or(0, Vec::len) < rows) {
            changes.push(table, Logged::All);
        }
        Ok(changes)
    }
}
