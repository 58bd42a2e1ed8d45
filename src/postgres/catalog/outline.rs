//! What `levee init` proposes a table's settings from, beside its columns and indexes.

use serde::Deserialize;
use sqlx::{AssertSqlSafe, PgConnection};

use crate::postgres::{Column, Error, Relation, quote};

/// So many rows are looked at to judge a key that no index vouches for.
const SAMPLE: usize = 10_000;

#[derive(Default, Deserialize)]
pub struct Outline {
    pub foreign_keys: Vec<ForeignKey>,
    /// The columns that have a GIN index.
    pub searchable: Vec<String>,
}

#[derive(Deserialize)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    /// The oid of the table that has the `referenced` columns.
    pub table: i64,
    pub referenced: Vec<String>,
}

/// Whether a value of `column` is seen twice among the first rows. None is if they cannot be read.
pub async fn is_seen_twice(
    conn: &mut PgConnection,
    relation: &Relation,
    column: &Column,
) -> Result<bool, Error> {
    let sql = format!(
        "SELECT count(value) > count(DISTINCT value) FROM (SELECT {} FROM {} LIMIT {SAMPLE}) AS sample (value)",
        column.comparable(&quote::ident(&column.name)),
        relation.sql()
    );
    match sqlx::query_scalar(AssertSqlSafe(sql)).persistent(false).fetch_one(conn).await.map_err(Error::from)
    {
        Err(Error::Sql(_)) => Ok(false),
        answer => answer,
    }
}
