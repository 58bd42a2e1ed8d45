//! What `levee init` proposes a table's settings from, beside its columns and indexes.

use futures_util::FutureExt;
use serde::Deserialize;
use sqlx::AssertSqlSafe;

use super::facts;
use crate::postgres::{Catalog, Column, Error, Relation, quote};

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

impl Catalog {
    pub async fn outline(&self, relation: &Relation) -> Result<Outline, Error> {
        let sql = include_str!("sql/outline.sql");
        let rows = self.upkeep.statement(|db| facts::fetch(&mut db.conn, sql, relation.oid).boxed());
        Ok(rows.await?.pop().unwrap_or_default())
    }

    /// Whether a value of `column` is seen twice among the first rows. None is if they cannot be read.
    pub async fn is_seen_twice(&self, relation: &Relation, column: &Column) -> Result<bool, Error> {
        let sql = format!(
            "SELECT count(value) > count(DISTINCT value) FROM (SELECT {} FROM {} LIMIT {SAMPLE}) AS sample (value)",
            column.comparable(&quote::ident(&column.name)),
            relation.sql()
        );
        let query = sqlx::query_scalar(AssertSqlSafe(sql)).persistent(false);
        match self.upkeep.statement(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed()).await {
            Err(Error::Sql(_)) => Ok(false),
            answer => answer,
        }
    }
}
