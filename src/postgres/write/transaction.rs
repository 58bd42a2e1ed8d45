//! The steps that every kind of write takes within its transaction.

use std::sync::Arc;

use sqlx::types::Json;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};
use xxhash_rust::xxh3::xxh3_64;

use super::table::{Table, Tables};
use super::{Announcement, Applied};
use crate::model::Key;
use crate::postgres::{Changes, Error, Logged, SourceId, Target, quote};

/// A transaction that logged more than this is taken to have changed everything.
const MOST_LOGGED: i32 = 10_000;

/// Postgres slows down for everyone once a transaction has written in more than 64 subtransactions.
const MOST_SUBTRANSACTIONS: u32 = 50;

/// The result of a transaction, and the keys that it changed in any source.
#[derive(Debug)]
pub struct Committed<T> {
    pub result: T,
    pub changes: Changes,
}

pub struct Transaction<'a> {
    pub conn: &'a mut PgConnection,
    pub tables: &'a Tables,
    /// Each write has a savepoint of its own, so that no failure can undo an earlier write.
    savepoint: u32,
    /// Each run has a subtransaction within its savepoint.
    pub runs: u32,
    /// The table that was written last, by its name. It cannot change while its lock is held.
    locked: Option<(String, Arc<Table>)>,
    has_side_effects: bool,
}

/// An advisory lock, by which transactions take turns.
#[derive(Clone, Copy)]
pub struct Turn(pub i64);

impl Turn {
    pub fn of(name: &str) -> Self {
        Self(xxh3_64(format!("levee {name}").as_bytes()).cast_signed())
    }
}

impl<T> Committed<T> {
    pub(super) fn unchanged(result: T) -> Self {
        Self { result, changes: Changes::none() }
    }

    /// With `replies` that this transaction applied nothing for. Any that is no refusal repeats an
    /// earlier write, whose keys are not known here and may not have been polled.
    pub(super) fn repeating(mut self, replies: &[Applied]) -> Self {
        if !replies.iter().all(Applied::is_refusal) {
            self.changes = Changes::Unknown;
        }
        self
    }
}

impl<'a> Transaction<'a> {
    pub fn new(conn: &'a mut PgConnection, tables: &'a Tables) -> Self {
        Self { conn, tables, savepoint: 0, runs: 0, locked: None, has_side_effects: false }
    }

    /// Whether a write has begun on a table that runs other code.
    pub fn has_side_effects(&self) -> bool {
        self.has_side_effects
    }

    /// Whether no more writes should begin in it.
    pub fn is_full(&self) -> bool {
        self.savepoint + self.runs >= MOST_SUBTRANSACTIONS
    }

    pub async fn wait_for(&mut self, turn: Turn) -> Result<(), Error> {
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(turn.0).execute(&mut *self.conn).await?;
        Ok(())
    }

    /// Takes those of the `turns` that are free, and says of each whether it was.
    pub async fn try_for(&mut self, turns: &[Turn]) -> Result<Vec<bool>, Error> {
        let ids: Vec<_> = turns.iter().map(|Turn(id)| *id).collect();
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let query = sqlx::query_scalar("SELECT pg_try_advisory_xact_lock(id) FROM unnest($1::int8[]) id");
        Ok(query.bind(ids).fetch_all(&mut *self.conn).await?)
    }

    /// Begins one write, in one round trip: sets its savepoint, waits for `turn`, and reads the table's state.
    pub async fn begin_write(&mut self, target: &Target, turn: Option<Turn>) -> Result<Arc<Table>, Error> {
        self.savepoint += 1;
        let wait = turn.map(|Turn(id)| format!("SELECT pg_advisory_xact_lock({id});")).unwrap_or_default();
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
    pub async fn run_deferred(&mut self, table: &Table) -> Result<(), Error> {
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
    pub async fn finish<T>(self, target: &Target, rows: usize, result: T) -> Result<Committed<T>, Error> {
        let query = sqlx::query("SELECT * FROM levee.own_changes($1)").bind(MOST_LOGGED);
        let mut changes = Changes::from_row(&query.fetch_one(self.conn).await?)?;
        // A write may have changed nothing that is captured, or the table's trigger may just have gone.
        let table = SourceId::of_table(&target.schema, &target.table);
        if matches!(&changes, Changes::Listed(sources) if sources.get(&table).map_or(0, Vec::len) < rows) {
            changes.push(table, Logged::All);
        }
        Ok(Committed { result, changes })
    }
}
