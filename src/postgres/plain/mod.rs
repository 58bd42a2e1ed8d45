//! What Postgres says to plain SQL, for `levee verify` to judge a gateway by.
//!
//! It shares no SQL with the gateway, or it would agree with the gateway's mistakes. It takes only the parsed
//! request, the settings and the facts of the catalog. Postgres builds the JSON, and plans each statement anew.

mod sql;

use std::sync::Arc;

use futures_util::FutureExt;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Row};

use self::sql::{Collations, PlainSql};
use super::connection::{Mode, Tuning};
use super::{Error, Queries, Shape};
use crate::admission::Charge;
use crate::model::Key;
use crate::query::{Form, Identity, Query, UserCode};

const COLLATIONS: &str = "SELECT attname::text, attcollation::regcollation::text FROM pg_attribute \
                          WHERE attrelid = $1::text::regclass AND attcollation <> 0";

pub struct Plain<'a> {
    pub(super) queries: &'a Queries,
    /// Whom it reads as, unless that is Levee's own role.
    pub(super) user: Option<(Identity, &'a Shape)>,
}

/// What the reply to a query must say.
#[derive(PartialEq)]
pub struct PlainAnswer {
    /// `None` if there is no such row.
    pub body: Option<String>,
    pub total: Option<u64>,
    pub has_next_page: bool,
}

impl<'a> Plain<'a> {
    pub fn with_user(self, user: Option<(Identity, &'a Shape)>) -> Self {
        Self { user, ..self }
    }

    /// At most `most` of the keys that follow `after`, in order.
    pub async fn keys(&self, shape: &Shape, after: Option<&str>, most: usize) -> Result<Vec<String>, Error> {
        let mut writer = PlainSql::default();
        let sql = writer.keys(shape, after.map(Key::printed).as_ref(), most);
        let key = |row: &PgRow| Ok(Key::join(&row.try_get::<Vec<String>, _>(0)?).to_string());
        self.fetch(sql, &writer.values).await?.iter().map(key).collect()
    }

    /// The values of `column` in the first few rows and then in the last few, as text. NULLs are left out.
    pub async fn outer_values(&self, shape: &Shape, column: &str) -> Result<Vec<String>, Error> {
        let mut values = Vec::new();
        for is_from_end in [false, true] {
            let mut rows = self.fetch(sql::outer_values(shape, column, is_from_end), &[]).await?;
            if is_from_end {
                rows.reverse();
            }
            for row in rows {
                values.extend(row.try_get::<Option<String>, _>(0)?);
            }
        }
        Ok(values)
    }

    /// The JSON of the row that has each of `keys`, if there is one.
    pub async fn rows(&self, shape: &Shape, keys: &[String]) -> Result<Vec<Option<String>>, Error> {
        let (mut writer, keys) =
            (PlainSql::default(), Vec::from_iter(keys.iter().map(|key| Key::printed(key))));
        let sql = writer.by_keys(shape, &sql::whole_row(shape), &sql::served(shape, 0), &keys);
        let rows = self.one_for_each_key(sql, &writer.values).await?;
        rows.ok_or_else(|| Error::Unsuitable("several rows have one key: choose a key that is unique".into()))
    }

    /// `shapes` has one for each of the query's tables. It gives `None` if several rows have one of its keys.
    pub async fn answer(&self, query: &Query, shapes: &[Arc<Shape>]) -> Result<Option<PlainAnswer>, Error> {
        let (document, mut writer) = (&query.document, PlainSql::default());
        let mut collations = Vec::new();
        for shape in shapes {
            collations.push(self.collations(shape).await?);
        }
        let (root, shape) = (document.root(), &shapes[document.root().table]);
        let tree = sql::Tree { document, shapes, collations: &collations };
        let object = writer.object(&tree, 0);
        if !document.is_list() {
            let rows = writer.matching(&tree, 0);
            let sql = writer.by_keys(shape, &object, &rows, &query.ids);
            let Some(mut rows) = self.one_for_each_key(sql, &writer.values).await? else { return Ok(None) };
            let body = match document.form {
                Form::Row => rows.pop().flatten(),
                _ => Some(array(rows.iter().map(|row| row.as_deref().unwrap_or("null")))),
            };
            return Ok(Some(PlainAnswer { body, total: None, has_next_page: false }));
        }
        let sql = writer.list(&tree, &object);
        let found = self.fetch(sql, &writer.values).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        let (rows, total): (Vec<String>, Option<i64>) = (found.try_get(0)?, found.try_get(1)?);
        let limit = root.limit as usize;
        Ok(Some(PlainAnswer {
            body: Some(array(rows.iter().take(limit).map(String::as_str))),
            total: total.map(i64::unsigned_abs),
            has_next_page: limit > 0 && rows.len() > limit,
        }))
    }

    async fn collations(&self, shape: &Shape) -> Result<Collations, Error> {
        let rows = self.fetch(COLLATIONS.into(), &[sql::table(shape)]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// Runs what [`PlainSql::by_keys`] wrote. It gives `None` if some key has several rows.
    async fn one_for_each_key(
        &self,
        sql: String,
        values: &[String],
    ) -> Result<Option<Vec<Option<String>>>, Error> {
        let mut found = Vec::new();
        for row in self.fetch(sql, values).await? {
            let mut rows: Vec<String> = row.try_get(0)?;
            found.push(rows.pop());
            if !rows.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(found))
    }

    async fn fetch(&self, sql: String, values: &[String]) -> Result<Vec<PgRow>, Error> {
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        let query = values.iter().fold(query, |query, value| query.bind(value));
        let (own, tuning) = (&self.queries.pool, Tuning::CUSTOM_PLAN);
        let ticket = own.admit(Charge::default(), own.timeout()).await?;
        let as_user = self
            .user
            .as_ref()
            .map(|(identity, shape)| self.queries.impersonation(identity, shape))
            .transpose()?;
        let (pool, mode) = match &as_user {
            Some((pool, statements)) => (*pool, Mode::AsUser(tuning, UserCode::Misdeclared, statements)),
            None => (own, Mode::Guarded(tuning, UserCode::Misdeclared)),
        };
        pool.run(&ticket, mode, |db| async { Ok(query.fetch_all(&mut db.conn).await?) }.boxed()).await
    }
}

fn array<'a>(items: impl Iterator<Item = &'a str>) -> String {
    format!("[{}]", Vec::from_iter(items).join(","))
}
