//! One POST, PUT, PATCH or DELETE as SQL, and what Postgres's objections to it mean.
//!
//! A [`Change`] is what the write-behind queue stores, which makes it a stored format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::{AssertSqlSafe, Executor, PgConnection};
use xxhash_rust::xxh3::xxh3_64;

use super::{Applied, Cause, Error, Refusal, SourceId, Target, quote};
use crate::etag::Condition;
use crate::key::Key;
use crate::resource::Method;

#[derive(Debug, Serialize, Deserialize)]
pub struct Change {
    pub target: Arc<Target>,
    pub method: Method,
    /// `None` for a POST.
    pub key: Option<Key>,
    pub values: BTreeMap<String, Box<RawValue>>,
    pub if_match: Option<Condition>,
    pub announce: Vec<Announcement>,
}

/// A source on the written table that may have no trigger, so the write logs its keys itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcement {
    pub source: SourceId,
    pub column: Option<String>,
}

type Rendered = (Option<String>, String);

impl Change {
    /// Applies the change after a [`savepoint`], to which a refusal returns.
    pub(super) async fn apply(&self, conn: &mut PgConnection) -> Result<Applied, Error> {
        let mut attempt = self.attempt(conn).await;
        if self.method == Method::Put && attempt.as_ref().is_err_and(Error::is_duplicate) {
            // Another writer may have created the row between this one's UPDATE and its INSERT.
            undo(conn).await?;
            attempt = self.attempt(conn).await;
        }
        match attempt {
            Ok(applied) if !applied.is_refusal() => Ok(applied),
            Ok(refusal) => undo(conn).await.map(|()| refusal),
            Err(error) => {
                let (reason, mut detail) = judge(&error).ok_or(error.clone())?;
                undo(conn).await?;
                if error.cause() == Cause::Value
                    && let Some(column) = self.misfit(conn).await?
                {
                    let hint = if error.is_untranslatable() {
                        " (text cannot hold NUL, or what the database's encoding lacks)"
                    } else {
                        ""
                    };
                    detail = format!("column {column:?}: {detail}{hint}");
                }
                Ok(Applied::refused(reason, detail))
            }
        }
    }

    async fn attempt(&self, conn: &mut PgConnection) -> Result<Applied, Error> {
        let target = &self.target;
        if let Some(key) = self.key.as_ref().filter(|_| self.method == Method::Put) {
            // There may be no row to lock yet, and of two PUTs only one may create it.
            lock(conn, &format!("{} {key}", target.relation())).await?;
        }
        if let Some(condition) = &self.if_match {
            let lock = format!(
                "SELECT {} FROM {} WHERE {} FOR NO KEY UPDATE",
                target.key_and_body(),
                target.relation(),
                target.matches_key()
            );
            if !self
                .run(conn, lock)
                .await?
                .first()
                .is_some_and(|(_, row)| condition.holds_for(row.as_bytes()))
            {
                let detail = "the row is not the one that If-Match names: read it again, and retry";
                return Ok(Applied::refused(Refusal::PreconditionFailed, detail));
            }
        }
        announce(conn, target, &self.announce, self.key.as_ref()).await?;
        let mut rows = match self.method {
            Method::Get | Method::Post => Vec::new(),
            Method::Put | Method::Patch | Method::Delete => self.run(conn, self.alter_sql()).await?,
        };
        let creates = rows.is_empty() && matches!(self.method, Method::Post | Method::Put);
        if creates {
            rows = self.run(conn, self.insert_sql()).await?;
        }
        let (key, row) = match rows.pop() {
            Some(_) if !rows.is_empty() => {
                return Ok(Applied::refused(Refusal::Conflict, "several rows have this id"));
            }
            Some((key, row)) => (key.map(Key::from), row),
            None if creates => return Ok(Applied::refused(Refusal::Conflict, "a trigger discarded the row")),
            None => return Ok(Applied::not_found()),
        };
        announce(conn, target, &self.announce, key.as_ref()).await?;
        Ok(match self.method {
            Method::Delete => Applied::Deleted,
            _ if creates => Applied::Created { key, row },
            _ => Applied::Updated { key, row },
        })
    }

    async fn run(&self, conn: &mut PgConnection, sql: String) -> Result<Vec<Rendered>, Error> {
        let query = sqlx::query_as(AssertSqlSafe(sql)).bind(self.key.as_ref().map(Key::as_str));
        Ok(query.bind(json(&self.values)).fetch_all(conn).await?)
    }

    /// The writable columns that the request sets, with their types.
    fn given(&self) -> impl Iterator<Item = &(String, String)> {
        self.target.writable.iter().filter(|(name, _)| self.values.contains_key(name))
    }

    fn names(&self) -> String {
        quote::list(self.given().map(|(name, _)| quote::ident(name)))
    }

    fn alter_sql(&self) -> String {
        let target = &self.target;
        let (table, row, rendered) = (target.relation(), target.matches_key(), target.key_and_body());
        if self.method == Method::Delete {
            return format!("DELETE FROM {table} WHERE {row} RETURNING {rendered}");
        }
        let given = (!self.values.is_empty())
            .then(|| format!("({}) = (SELECT * FROM {})", self.names(), record(self.given())));
        let omitted = target.writable.iter().map(|(name, _)| name);
        let reset = omitted.filter(|name| {
            self.method == Method::Put && **name != target.key && !self.values.contains_key(*name)
        });
        match quote::list(
            given.into_iter().chain(reset.map(|name| format!("{} = DEFAULT", quote::ident(name)))),
        ) {
            nothing if nothing.is_empty() => format!("SELECT {rendered} FROM {table} WHERE {row}"),
            settings => format!("UPDATE {table} SET {settings} WHERE {row} RETURNING {rendered}"),
        }
    }

    fn insert_sql(&self) -> String {
        let target = &self.target;
        let (key, id) = (quote::ident(&target.key), target.key_parameter());
        let rows = match (&self.key, self.values.is_empty()) {
            (None, true) => "DEFAULT VALUES".into(),
            (Some(_), true) => format!("({key}) VALUES ({id})"),
            (None, false) => format!("({}) SELECT * FROM {}", self.names(), record(self.given())),
            (Some(_), false) => {
                format!("({key}, {}) SELECT {id}, * FROM {}", self.names(), record(self.given()))
            }
        };
        format!("INSERT INTO {} {rows} RETURNING {}", target.relation(), target.key_and_body())
    }

    /// The first column whose type cannot hold its value. Postgres's own message does not name it.
    async fn misfit(&self, conn: &mut PgConnection) -> Result<Option<&str>, Error> {
        for column in self.given() {
            let alone: BTreeMap<_, _> = self.values.get_key_value(&column.0).into_iter().collect();
            let trial = sqlx::query(AssertSqlSafe(format!("SELECT $1::text FROM {}", record([column]))));
            if trial.bind("").bind(json(&alone)).execute(&mut *conn).await.is_err() {
                undo(conn).await?;
                return Ok(Some(&column.0));
            }
        }
        Ok(None)
    }
}

/// The JSON object `$2` as a row of `columns`. Each type's own input function reads its value, so
/// one that does not fit is an error, where a cast would cut it short.
fn record<'a>(columns: impl IntoIterator<Item = &'a (String, String)>) -> String {
    let declared = columns.into_iter().map(|(name, type_sql)| format!("{} {type_sql}", quote::ident(name)));
    format!("json_to_record($2::json) AS levee_values ({})", quote::list(declared))
}

fn json(values: &impl Serialize) -> Option<String> {
    serde_json::to_string(values).ok()
}

/// Takes turns with every other transaction that locks `name`.
pub(super) async fn lock(conn: &mut PgConnection, name: &str) -> Result<(), Error> {
    sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(lock_id(name)).execute(conn).await?;
    Ok(())
}

pub(super) fn lock_id(name: &str) -> i64 {
    xxh3_64(format!("levee {name}").as_bytes()).cast_signed()
}

/// Apart from [`Change::apply`], so that its failure is never answered by undoing an earlier change.
pub(super) async fn savepoint(conn: &mut PgConnection) -> Result<(), Error> {
    conn.execute("SAVEPOINT change").await?;
    Ok(())
}

pub(super) async fn undo(conn: &mut PgConnection) -> Result<(), Error> {
    conn.execute("ROLLBACK TO change").await?;
    Ok(())
}

/// What to tell the client, if the error is a verdict on the write itself.
pub(super) fn judge(error: &Error) -> Option<(Refusal, String)> {
    match error {
        Error::Sql(sql) if error.cause() == Cause::Conflict => Some((Refusal::Conflict, sql.message.clone())),
        Error::Sql(sql) if matches!(error.cause(), Cause::Value | Cause::Forbidden) => {
            Some((Refusal::InvalidValue, sql.message.clone()))
        }
        _ => None,
    }
}

/// Logs the keys that the row `key` holds now.
pub(super) async fn announce(
    conn: &mut PgConnection,
    target: &Target,
    sources: &[Announcement],
    key: Option<&Key>,
) -> Result<(), Error> {
    let Some(key) = key else { return Ok(()) };
    for Announcement { source, column } in sources {
        let sql = match column {
            Some(column) if *column != target.key => format!(
                "INSERT INTO levee.log (source, key) SELECT $2, concat({}) FROM {} WHERE {} = {} FOR NO KEY UPDATE",
                target.column(column),
                target.relation(),
                target.column(&target.key),
                target.key_parameter()
            ),
            _ => "INSERT INTO levee.log (source, key) VALUES ($2, $1)".into(),
        };
        let key = column.as_ref().map(|_| key.as_str());
        sqlx::query(AssertSqlSafe(sql)).bind(key).bind(source.0).execute(&mut *conn).await?;
    }
    Ok(())
}
