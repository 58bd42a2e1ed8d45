//! Reads a resource's rows: by key for the loader, and in key order for the gate.

use futures_util::{FutureExt, TryStreamExt};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row as _};

use super::{Error, Incarnation, Postgres, Shape, feed};
use crate::key::Key;
use crate::row::Row;

/// A load keeps rows until they pass this many bytes, and leaves the rest for another.
pub const BATCH_BYTES: usize = 4 << 20;
const SCAN_PAGE: usize = 20_000;

const TOKEN: &str = "(SELECT token::text FROM levee.current)";

#[derive(Debug, Default)]
pub struct Loaded {
    /// Whether the rows are from the incarnation that was expected.
    pub is_current: bool,
    /// Each key that was found, with its row unless that did not fit in [`BATCH_BYTES`].
    pub rows: Vec<(Key, Option<Row>)>,
}

/// The row with no key holds the incarnation. It has none while the tables `partitioned` have other
/// partitions than now: one that is attached and detached between two polls changes no fingerprint.
pub(super) async fn load_sql(
    conn: &mut PgConnection,
    select: &str,
    partitioned: &[i64],
) -> Result<String, Error> {
    let mut token = TOKEN.to_owned();
    if !partitioned.is_empty() {
        let sum = format!(
            "SELECT coalesce(sum(xmin::text::int8), 0)::int8 FROM pg_inherits WHERE inhparent = ANY (ARRAY{partitioned:?}::oid[])"
        );
        let now: i64 =
            sqlx::query_scalar(AssertSqlSafe(sum.as_str())).persistent(false).fetch_one(conn).await?;
        token = format!("CASE ({sum}) WHEN {now} THEN {TOKEN} END");
    }
    Ok(format!("SELECT /* levee load */ NULL::text, {token}, NULL::text UNION ALL {select}"))
}

impl Postgres {
    /// Loads `keys` in one query.
    ///
    /// A connection that is broken, or that leads to another incarnation than `expected`, is dropped
    /// and the query is sent once more. What a new connection answers is the primary's word.
    pub async fn load(
        &self,
        shape: &Shape,
        keys: &[&str],
        expected: Option<&Incarnation>,
    ) -> Result<Loaded, Error> {
        let loaded = match self.load_once(shape, keys, expected, true).await {
            Err(Error::Moved | Error::Connection(_)) => self.load_once(shape, keys, expected, false).await,
            other => other,
        };
        self.watched(loaded)
    }

    /// One try, which with `insist` fails on a connection to another incarnation.
    pub async fn load_once(
        &self,
        shape: &Shape,
        keys: &[&str],
        expected: Option<&Incarnation>,
        insist: bool,
    ) -> Result<Loaded, Error> {
        let query = sqlx::query(AssertSqlSafe(shape.load.clone())).bind(keys);
        let work = self.reads.statement(|db| {
            async move {
                let mut loaded = Loaded { is_current: false, rows: Vec::with_capacity(keys.len()) };
                let mut bytes = 0;
                let mut rows = query.fetch(&mut db.conn);
                while let Some(row) = rows.try_next().await? {
                    let Some(key) = row.try_get_unchecked::<Option<&str>, _>(0)? else {
                        loaded.is_current =
                            row.try_get::<Option<&str>, _>(1)? == expected.map(|token| &*token.0);
                        continue;
                    };
                    let body: &[u8] = row.try_get_unchecked(1)?;
                    let owner: Option<&str> = row.try_get_unchecked(2)?;
                    let kept =
                        (bytes < BATCH_BYTES).then(|| Row { body: body.into(), owner: owner.map(Box::from) });
                    bytes += body.len();
                    loaded.rows.push((Key::printed(key), kept));
                }
                drop(rows);
                if bytes >= BATCH_BYTES {
                    db.conn.shrink_buffers();
                }
                if insist && !loaded.is_current { Err(Error::Moved) } else { Ok(loaded) }
            }
            .boxed()
        });
        work.await
    }

    /// The next page of keys after `after`, empty at the end, and whose history they are of. Each
    /// page is a statement of its own, so that no ALTER TABLE waits for a whole scan.
    pub async fn scan(
        &self,
        shape: &Shape,
        after: Option<&str>,
    ) -> Result<(Vec<String>, Option<Incarnation>), Error> {
        let target = &shape.target;
        let key = target.column(&target.key);
        let start = match after {
            Some(_) => format!("{key} > {}", target.key_parameter()),
            None => format!("{key} IS NOT NULL AND $1::text IS NULL"),
        };
        let sql = format!(
            "SELECT /* levee scan */ {TOKEN} AS token, \
             ARRAY(SELECT {key}::text FROM {} WHERE {start}{} ORDER BY {key} LIMIT {SCAN_PAGE})",
            target.relation(),
            target.and_filter()
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(after);
        let page =
            self.upkeep.statement(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed()).await?;
        Ok((page.try_get(1)?, feed::incarnation(&page)?))
    }

    /// The planner's guess at the number of rows.
    pub async fn estimate(&self, shape: &Shape) -> Result<usize, Error> {
        let target = &shape.target;
        let sql = format!(
            "EXPLAIN (FORMAT JSON) SELECT FROM {} WHERE true{}",
            target.relation(),
            target.and_filter()
        );
        let query = sqlx::query_scalar::<_, serde_json::Value>(AssertSqlSafe(sql)).persistent(false);
        let plan =
            self.upkeep.statement(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed()).await?;
        Ok(plan[0]["Plan"]["Plan Rows"].as_f64().unwrap_or_default() as usize)
    }
}
