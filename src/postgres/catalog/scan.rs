//! Lists a resource's keys, for the gate.

use futures_util::FutureExt;
use sqlx::{AssertSqlSafe, Row};

use crate::postgres::connection::{Pool, ServerAnswer};
use crate::postgres::{Error, Incarnation, Replica, Shape, Trust, quote};

const PAGE: usize = 20_000;

/// Reads the keys of one table, view or partition in order. Each page is a statement of its own, so
/// that no ALTER TABLE waits for a whole scan.
pub struct KeyScan<'a> {
    pub(super) pool: &'a Pool,
    pub(super) shape: &'a Shape,
    /// As SQL.
    pub(super) table: String,
}

impl<'a> KeyScan<'a> {
    pub fn on(&self, replica: &'a Replica) -> Self {
        Self { pool: &replica.reads.pool, shape: self.shape, table: self.table.clone() }
    }

    /// The planner's guess at the number of keys.
    pub async fn estimate(&self) -> Result<usize, Error> {
        let filter = self.shape.target.and_filter();
        let sql = format!("EXPLAIN (FORMAT JSON) SELECT FROM {} WHERE true{filter}", self.table);
        let query = sqlx::query_scalar::<_, serde_json::Value>(AssertSqlSafe(sql)).persistent(false);
        let plan = self.pool.statement(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed());
        Ok(plan.await?[0]["Plan"]["Plan Rows"].as_f64().unwrap_or_default() as usize)
    }

    /// The keys that follow `after`, none at the end, and how far their server is believed.
    pub async fn page(
        &self,
        after: Option<&str>,
        followed: Option<&Incarnation>,
    ) -> Result<(Vec<String>, Trust), Error> {
        let target = &self.shape.target;
        let order = &self.shape.scan_order;
        let columns = quote::list(order.iter().map(|name| target.key_column(name)));
        let start = match after {
            Some(_) => {
                let follows = if let [only] = &order[..] { target.operator(only, ">") } else { ">".into() };
                format!(
                    "({columns}) {follows} ({})",
                    quote::list(order.iter().map(|name| target.key_part(name, "$1")))
                )
            }
            None => "$1::text IS NULL".into(),
        };
        let sql = format!(
            "SELECT /* levee scan */ levee.server(), \
             ARRAY(SELECT {} FROM {} WHERE {start} AND {}{} ORDER BY {columns} LIMIT {PAGE})",
            target.printed_key(),
            self.table,
            self.shape.not_null_test(target.has_key()),
            target.and_filter()
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(after).persistent(false);
        let page = self.pool.statement(|db| {
            async move {
                let row = query.fetch_one(&mut db.conn).await?;
                Ok((row.try_get(1)?, db.judge(&ServerAnswer::parse(row.try_get(0)?)?, followed)?))
            }
            .boxed()
        });
        page.await
    }
}
