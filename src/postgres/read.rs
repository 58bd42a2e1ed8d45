//! Reads a resource's rows by key, for the loader.

use std::sync::Arc;

use futures_util::{FutureExt, TryStreamExt};
use metrics::gauge;
use sqlx::{AssertSqlSafe, Connection, Executor, Row as _};

use super::connection::{Mode, Pool, ServerAnswer, Session, Tuning};
use super::select::LoadSql;
use super::{Error, Followed, Incarnation, Shape, Trust, lookups};
use crate::admission::Charge;
use crate::analysis::Watched;
use crate::breaker::Breaker;
use crate::model::{Key, Position, Row};
use crate::telemetry::metrics::DEGRADED;

/// A load keeps rows until they pass this many bytes, and leaves the rest for another.
pub const BATCH_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct Loaded {
    pub trust: Trust,
    /// Whether the table was the one that was inspected, with the same partitions.
    pub is_as_inspected: bool,
    /// Of the snapshot that the rows were read in.
    pub position: Position,
    pub rows: Vec<FoundRow>,
}

#[derive(Debug)]
pub struct FoundRow {
    /// As it was asked for.
    pub key: Key,
    /// The row's own spelling, where a key has many.
    pub stored_key: Option<Key>,
    /// `None` if it did not fit in [`BATCH_BYTES`].
    pub row: Option<Row>,
}

/// Loads rows. Its breaker says whether Postgres answers at all.
pub struct Reads {
    pub(super) pool: Pool,
    pub breaker: Breaker,
}

impl Reads {
    pub(super) fn new(pool: Pool) -> Self {
        Self { pool, breaker: Breaker::new("postgres", gauge!(DEGRADED, "dependency" => "postgres")) }
    }

    /// Tries a connection, and tells the breaker.
    pub async fn probe(&self) -> bool {
        self.tell_breaker(self.ping().await).is_ok()
    }

    /// Tries a connection.
    pub async fn ping(&self) -> Result<(), Error> {
        self.pool.statement(|db| async { Ok(db.conn.execute("SELECT").await?) }.boxed()).await.map(drop)
    }

    /// Tries a load of any one key, which needs the table's lock, its columns and the right to read.
    pub async fn can_load(&self, shape: &Shape, followed: Option<&Incarnation>) -> bool {
        self.load(shape, &[shape.key.sample().as_str()], followed).await.is_ok()
    }

    /// Only reads do this, as the breaker stops reads: a write may fail where they work.
    fn tell_breaker<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        match &result {
            Ok(_) | Err(Error::Sql(_)) => self.breaker.succeeded(),
            Err(error @ (Error::Connection(_) | Error::Silent)) => self.breaker.failed(error),
            Err(_) => {}
        }
        result
    }

    /// Loads `keys` in one query. There may be no more than [`super::Locking::most_keys`], and at least one.
    /// Where the key tells the partition, the query hardly waits for a lock, as that may concern only some keys.
    /// After a lock timeout, fewer keys may succeed.
    ///
    /// If the connection is broken, or is old and leads to anything but the primary of the incarnation
    /// `followed`, the query is sent once more on another.
    pub async fn load(
        &self,
        shape: &Shape,
        keys: &[&str],
        followed: Option<&Incarnation>,
    ) -> Result<Loaded, Error> {
        let mut charge = Charge::rows(&shape.table.locked);
        if shape.locking.has_many_locks && !shape.locking.is_by_key() {
            charge = charge.locking_all_of(&shape.table.locked);
        }
        let ticket = self.pool.admit(charge, self.pool.timeout()).await?;
        let LoadSql { head, prepared, selection, .. } = &shape.load;
        let send = async |tuning, sql: Arc<str>| {
            let mode = Mode::of_read(tuning, shape.dependencies.code);
            let once = || self.pool.run(&ticket, mode, |db| fetch(db, sql.clone(), keys, followed).boxed());
            match once().await {
                Err(Error::Moved | Error::Connection(_)) => once().await,
                other => other,
            }
        };
        let Some(most_planned) = shape.locking.most_planned_keys else {
            return self.tell_breaker(send(Tuning::default(), prepared.clone()).await);
        };
        // The prepared statement is several times as quick, so it goes first where its locks are few.
        if !shape.locking.has_many_locks {
            match send(Tuning::IMPATIENT, prepared.clone()).await {
                Err(error) if error.is_lock_timeout() && keys.len() <= most_planned => {}
                loaded => return self.tell_breaker(loaded),
            }
        }
        let rows = selection.of_each(&shape.target, "$1::text[]", keys.len());
        let loaded = send(
            Tuning { has_custom_plans: true, ..Tuning::IMPATIENT },
            format!("{head} UNION ALL {rows}").into(),
        )
        .await;
        self.tell_breaker(loaded)
    }

    /// What ends the entry of each of `keys`, beside the key's own tag. It comes after their load.
    pub async fn watch(
        &self,
        shape: &Shape,
        keys: &[&Key],
        followed: Followed<'_>,
    ) -> Result<Vec<Watched>, Error> {
        let mut charge = Charge::rows(&shape.table.locked);
        if shape.locking.has_many_locks {
            charge = charge.locking_all_of(&shape.table.locked);
        }
        let ticket = self.pool.admit(charge, self.pool.timeout()).await?;
        let parts = keys.iter().map(|key| Vec::from_iter(shape.dependencies.of_rows(&shape.table, &[key])));
        Ok(lookups::watch(&self.pool, &ticket, &Vec::from_iter(parts), followed).await)
    }
}

async fn fetch(
    db: &mut Session<'_>,
    sql: Arc<str>,
    keys: &[&str],
    followed: Option<&Incarnation>,
) -> Result<Loaded, Error> {
    let (mut answer, mut is_as_inspected) = (ServerAnswer::default(), false);
    let (mut found, mut bytes) = (Vec::with_capacity(keys.len()), 0);
    let mut rows = sqlx::query(AssertSqlSafe(sql)).bind(keys).fetch(&mut db.conn);
    while let Some(row) = rows.try_next().await.map_err(Error::of_read)? {
        let Some(key) = row.try_get_unchecked::<Option<&str>, _>(0)? else {
            answer = ServerAnswer::parse(row.try_get(1)?)?;
            is_as_inspected = row.try_get::<&str, _>(2)? == "true";
            continue;
        };
        let body: &[u8] = row.try_get_unchecked(1)?;
        let owner: Option<&str> = row.try_get_unchecked(2)?;
        let kept = (bytes < BATCH_BYTES).then(|| Row { owner: owner.map(Box::from), ..Row::new(body) });
        bytes += body.len();
        let stored_key = row.try_get_unchecked::<Option<&str>, _>(3)?.map(Key::printed);
        found.push(FoundRow { key: Key::printed(key), stored_key, row: kept });
    }
    drop(rows);
    if bytes >= BATCH_BYTES {
        db.conn.shrink_buffers();
    }
    Ok(Loaded {
        trust: db.judge(&answer, followed)?,
        is_as_inspected,
        position: answer.position,
        rows: found,
    })
}
