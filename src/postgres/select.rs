//! The SQL that loads a resource's rows by their keys.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, PgConnection};

use super::{Column, Error, Relation, RelationKind, Target};
use crate::config::ResourceConfig;

/// How rows are selected by their keys. Each comes as the key that was asked for, the body, the owner
/// and the stored key.
#[derive(Debug)]
pub(super) struct Selection {
    owner: Option<String>,
    is_case_blind: bool,
    /// Each key is joined by equality. Unlike `= ANY`, that lets the planner skip partitions, and carry
    /// the key into a view's grouped subqueries. It also tells which spelling found a row.
    is_one_by_one: bool,
}

/// The statement that loads a resource's rows.
#[derive(Debug)]
pub(super) struct LoadSql {
    /// Gives the row with no key, which says who answered and whether the table is as inspected.
    pub head: String,
    /// Holds if the table is the one that was inspected.
    pub is_as_inspected: String,
    /// For any number of keys.
    pub prepared: Arc<str>,
    pub selection: Selection,
}

impl Selection {
    pub fn new(resource: &ResourceConfig, root: &Relation, key: &[Column]) -> Self {
        let is_case_blind = Column::any_is_case_blind(key);
        let is_plain_table = !matches!(root.kind, RelationKind::View | RelationKind::Partitioned);
        let is_one_by_one = is_case_blind || key.len() != 1 || !is_plain_table;
        Self { owner: resource.owner.clone(), is_case_blind, is_one_by_one }
    }

    /// For the keys in the text array `$1`.
    pub fn of_any(&self, target: &Target) -> String {
        if !self.is_one_by_one {
            return self.select(target, &target.printed_key(), &target.has_any_first_part());
        }
        let key = "levee_wanted.levee_key";
        format!(
            "SELECT levee_found.* FROM (SELECT DISTINCT unnest($1::text[])) levee_wanted (levee_key), \
             LATERAL ({} OFFSET 0) levee_found",
            self.select(target, key, &target.has_the_key(key))
        )
    }

    /// For exactly `count` keys in the text array `keys`. Each is an equality of its own, which the planner
    /// carries to every table under a view.
    pub fn of_each(&self, target: &Target, keys: &str, count: usize) -> String {
        let select = |nth| {
            let key = format!("({keys})[{nth}]");
            self.select(target, &key, &target.has_the_parsed_key(&key))
        };
        // Not UNION ALL: a key may be there twice.
        format!("({})", (1..=count).map(select).collect::<Vec<_>>().join(" UNION "))
    }

    fn select(&self, target: &Target, asked_key: &str, condition: &str) -> String {
        let owner = self.owner.as_ref().map_or("NULL".into(), |owner| target.column(owner));
        let stored_key = if self.is_case_blind { target.printed_key() } else { "NULL::text".into() };
        format!(
            "SELECT {asked_key}, {}, {owner}::text, {stored_key} FROM {} WHERE {condition}{}",
            target.body(),
            target.relation(),
            target.and_filter()
        )
    }
}

impl LoadSql {
    /// Each load checks which table the name leads to, and the partitions of all in its `family`.
    /// No fingerprint shows a schema that is renamed and back, or a partition that is attached and
    /// detached, between two checks of the catalog.
    pub async fn new(
        conn: &mut PgConnection,
        target: &Target,
        selection: Selection,
        family: &[Relation],
    ) -> Result<Self, Error> {
        // One number stands for both: the oid of the row type, plus the version of each partition.
        let mut identity = format!("pg_typeof(NULL::{})::oid::int8", target.relation());
        if family[0].kind == RelationKind::Function {
            identity = "0::int8".into();
        }
        let partitioned = family.iter().filter(|table| table.kind == RelationKind::Partitioned);
        let partitioned: Vec<_> = partitioned.map(|table| table.oid).collect();
        if !partitioned.is_empty() {
            identity += &format!(
                " + (SELECT coalesce(sum(xmin::text::int8), 0)::int8 FROM pg_inherits \
                 WHERE inhparent = ANY (ARRAY{partitioned:?}::oid[]))"
            );
        }
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT {identity}"))).persistent(false);
        let inspected: i64 = query.fetch_one(conn).await?;
        let is_as_inspected = format!("{identity} = {inspected}");
        let head = format!(
            "SELECT /* levee load */ NULL::text, levee.server(), ({is_as_inspected})::text, NULL::text"
        );
        Ok(Self {
            prepared: format!("{head} UNION ALL {}", selection.of_any(target)).into(),
            head,
            is_as_inspected,
            selection,
        })
    }
}
