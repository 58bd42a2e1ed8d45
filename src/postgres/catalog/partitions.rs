//! How to read a partitioned table without locking all of its partitions.
//!
//! A statement locks each partition that its plan may read, and each index of those. A plan that is prepared for any
//! key locks them all, so a lock on one partition would stop every read. And all sessions share one table of locks:
//! when that is full, the application's statements fail too.

use sqlx::{AssertSqlSafe, PgConnection};

use super::proof::rehearse;
use crate::postgres::{Error, Relation, RelationKind, quote};

/// A statement that takes no more locks than this is no burden to other sessions.
const FEW_LOCKS: usize = 128;
const MOST_PRUNED_KEYS: usize = 16;

/// The default is that of a table without partitions.
#[derive(Debug, Default)]
pub struct Locking {
    /// A statement that reads the whole table takes many locks, so only one such is out at a time.
    pub has_many_locks: bool,
    /// Where the key tells the partition, a load of up to this many can be planned for its keys.
    pub(in crate::postgres) most_planned_keys: Option<usize>,
}

impl Locking {
    /// Runs `trial`, which reads one key, and sees how many locks of `family` it took.
    pub(super) async fn of(conn: &mut PgConnection, family: &[Relation], trial: &str) -> Result<Self, Error> {
        if family.iter().all(|relation| relation.kind != RelationKind::Partitioned) {
            return Ok(Self::default());
        }
        let tables = format!("ARRAY{:?}::int8[]::oid[]", oids(family));
        let lockable = format!(
            "SELECT unnest({tables}) UNION ALL SELECT indexrelid FROM pg_index WHERE indrelid = ANY ({tables})"
        );
        let count = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM ({lockable}) l")));
        let all: i64 = count.persistent(false).fetch_one(&mut *conn).await?;
        let (all, has_many_locks) = (all as usize, all as usize > FEW_LOCKS);

        let locks = format!("FROM pg_locks WHERE pid = pg_backend_pid() AND relation IN ({lockable})");
        // Of few locks, the parent's may be most. So there it is enough that some table is spared.
        let spares_any =
            format!("count(DISTINCT relation) FILTER (WHERE relation = ANY ({tables})) < {}", family.len());
        let prunes = if has_many_locks { format!("count(*) <= {}", all / 2) } else { spares_any };
        let steps = [trial.to_owned(), format!("SELECT count(*)::text {locks} HAVING {prunes}")];
        let taken = rehearse(conn, &steps).await?.unwrap_or_default().concat().parse::<usize>().ok();
        let most_planned_keys = taken.map(|taken| (FEW_LOCKS / taken.max(1)).clamp(1, MOST_PRUNED_KEYS));
        Ok(Self { has_many_locks, most_planned_keys })
    }

    pub fn is_by_key(&self) -> bool {
        self.most_planned_keys.is_some()
    }

    /// Whether a plan that is prepared for any values would lock more than it should.
    pub fn needs_custom_plans(&self) -> bool {
        self.has_many_locks || self.is_by_key()
    }

    pub fn most_keys(&self) -> usize {
        self.most_planned_keys.filter(|_| self.has_many_locks).unwrap_or(usize::MAX)
    }

    /// What the gate's scan reads, one after the other. It is empty where a scan would take far more
    /// locks than any read does: under a view, and where the role may not read the partitions by name.
    pub(super) async fn scanned_tables(
        &self,
        conn: &mut PgConnection,
        family: &[Relation],
    ) -> Result<Vec<String>, Error> {
        let Some(root) = family.first() else { return Ok(Vec::new()) };
        if !self.has_many_locks || !self.is_by_key() {
            return Ok(vec![root.sql()]);
        }
        let leaves: Vec<_> =
            family.iter().filter(|table| table.kind == RelationKind::Table).cloned().collect();
        let sql = "SELECT coalesce(bool_and(has_table_privilege(oid, 'SELECT') \
                   AND has_schema_privilege(relnamespace, 'USAGE')), false) \
                   FROM pg_class WHERE oid = ANY ($1::int8[]::oid[])";
        let may_read: bool = sqlx::query_scalar(sql).bind(oids(&leaves)).fetch_one(conn).await?;
        if root.kind != RelationKind::Partitioned || !may_read {
            return Ok(Vec::new());
        }
        Ok(leaves.iter().map(|leaf| format!("{} AS {}", leaf.sql(), quote::ident(&root.name))).collect())
    }
}

fn oids(relations: &[Relation]) -> Vec<i64> {
    relations.iter().map(|relation| relation.oid).collect()
}
