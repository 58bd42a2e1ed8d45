//! How to read a table with many partitions without locking them all.
//!
//! A statement locks each partition that its plan may read, and each index of those. All sessions
//! share one table of locks, and when that is full the application's statements fail too. A plan
//! that is prepared for any key locks every partition, so past a certain size none is used.

use super::inspect::Inspection;
use crate::postgres::{Error, Relation, RelationKind, quote};

/// A statement that takes no more locks than this needs no care.
const FEW_LOCKS: usize = 128;
const MOST_PRUNED_KEYS: usize = 16;

/// The tables `$1` and their indexes.
const LOCKABLE: &str = "SELECT unnest($1::int8[]::oid[]) \
                        UNION ALL SELECT indexrelid FROM pg_index WHERE indrelid = ANY ($1::int8[]::oid[])";

#[derive(Debug)]
pub enum Locking {
    /// One prepared statement serves all loads.
    Few,
    /// The key tells the partition. Each load is planned for its keys, of which it has at most this many.
    ByKey { most_keys: usize },
    /// Any statement locks all partitions, so only one is out at a time.
    All,
}

impl Locking {
    pub fn most_keys(&self) -> usize {
        match self {
            Self::ByKey { most_keys } => *most_keys,
            Self::Few | Self::All => usize::MAX,
        }
    }
}

impl Inspection<'_> {
    /// How many locks a statement takes that reads all of `family`, if that is many.
    pub async fn many_locks(&mut self, family: &[Relation]) -> Result<Option<usize>, Error> {
        if family.iter().all(|relation| relation.kind != RelationKind::Partitioned) {
            return Ok(None);
        }
        let count = sqlx::query_scalar(sqlx::AssertSqlSafe(format!("SELECT count(*) FROM ({LOCKABLE}) l")));
        let locks: i64 = count.bind(oids(family)).fetch_one(&mut *self.conn).await?;
        Ok(usize::try_from(locks).ok().filter(|locks| *locks > FEW_LOCKS))
    }

    /// Runs `trial`, which reads one key, and sees how many of `all_locks` it took.
    pub async fn locking(
        &mut self,
        family: &[Relation],
        all_locks: usize,
        trial: &str,
    ) -> Result<Locking, Error> {
        let lockable = LOCKABLE.replace("$1", &format!("ARRAY{:?}", oids(family)));
        let count = format!(
            "SELECT count(*)::text FROM pg_locks WHERE pid = pg_backend_pid() AND relation IN ({lockable})"
        );
        let counted = self.rehearse(&[trial.to_owned(), count]).await?.unwrap_or_default();
        Ok(match counted.concat().parse::<usize>() {
            Ok(locks) if locks <= all_locks / 2 => {
                Locking::ByKey { most_keys: (FEW_LOCKS / locks.max(1)).clamp(1, MOST_PRUNED_KEYS) }
            }
            _ => Locking::All,
        })
    }

    /// What the gate's scan reads, one after the other. It is empty where a scan would take far more
    /// locks than any read does: under a view, and where the role may not read the partitions by name.
    pub async fn scanned_tables(
        &mut self,
        family: &[Relation],
        locking: &Locking,
    ) -> Result<Vec<String>, Error> {
        let Some(root) = family.first() else { return Ok(Vec::new()) };
        if !matches!(locking, Locking::ByKey { .. }) {
            return Ok(vec![root.sql()]);
        }
        let leaves: Vec<_> =
            family.iter().filter(|table| table.kind == RelationKind::Table).cloned().collect();
        let sql = "SELECT coalesce(bool_and(has_table_privilege(oid, 'SELECT') \
                   AND has_schema_privilege(relnamespace, 'USAGE')), false) \
                   FROM pg_class WHERE oid = ANY ($1::int8[]::oid[])";
        let may_read: bool = sqlx::query_scalar(sql).bind(oids(&leaves)).fetch_one(&mut *self.conn).await?;
        if root.kind != RelationKind::Partitioned || !may_read {
            return Ok(Vec::new());
        }
        Ok(leaves.iter().map(|leaf| format!("{} AS {}", leaf.sql(), quote::ident(&root.name))).collect())
    }
}

fn oids(relations: &[Relation]) -> Vec<i64> {
    relations.iter().map(|relation| relation.oid).collect()
}
