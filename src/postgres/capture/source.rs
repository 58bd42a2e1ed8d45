//! A table as the source of a resource's changes: what its trigger must log, and whether it does.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use xxhash_rust::xxh3::xxh3_64;

use super::layout::Wanted;
use super::{Capture, Effect, Interest, Trigger};
use crate::model::{ReadColumns, TagFamily};
use crate::postgres::{Column, Error, Relation};

/// Names a stream of changes in the log. Every instance derives the same id from the same names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceId(pub i64);

/// A table that a resource reads.
#[derive(Debug, Clone)]
pub struct Source {
    pub trigger: Trigger,
    /// The resource serves this very table, and is not cached without its trigger.
    pub is_own_table: bool,
    /// The columns that hold the resource's key, if any do.
    pub key: Option<Vec<Column>>,
    pub reads: ReadColumns,
    pub(in crate::postgres) families: Vec<WantedFamily>,
}

/// A family of tags that a table's changes must mark.
#[derive(Debug, Clone)]
pub struct WantedFamily {
    pub family: TagFamily,
    /// The columns whose changes count.
    pub reads: ReadColumns,
    /// The columns whose values tell the family's tags apart.
    pub values: Vec<Column>,
    pub is_for_updates: bool,
}

impl SourceId {
    fn hash(parts: &[&str]) -> Self {
        Self((xxh3_64(parts.join("\0").as_bytes()) >> 1).cast_signed())
    }

    /// What the table's trigger logs.
    pub fn of_table(schema: &str, table: &str) -> Self {
        Self::hash(&[schema, table])
    }

    /// The source of a resource's purges.
    pub fn purges(resource: &str) -> Self {
        Self::hash(&[resource])
    }

    /// Of both the trigger and its function.
    pub(super) fn trigger_name(self) -> String {
        format!("levee_capture_{:016x}", self.0)
    }
}

impl Source {
    /// Looks at the trigger on `family`: a table, and then its partitions.
    pub(in crate::postgres) async fn inspect(
        conn: &mut PgConnection,
        family: &[Relation],
        columns: Vec<Column>,
        key: Option<Vec<Column>>,
        mut reads: ReadColumns,
        mut families: Vec<WantedFamily>,
    ) -> Result<Self, Error> {
        reads.add(key.iter().flatten().map(|column| &column.name).collect());
        let mut wanted = Wanted::default();
        for reads in [&mut reads].into_iter().chain(families.iter_mut().map(|family| &mut family.reads)) {
            // A virtual column has no value in a trigger.
            if let ReadColumns::Named(names) = reads
                && columns.iter().any(|column| column.is_virtual && names.contains(&column.name))
            {
                *reads = ReadColumns::WholeRow;
            }
            wanted.add([&*reads], []);
        }
        let values = key.iter().flatten().chain(families.iter().flat_map(|family| &family.values));
        wanted.add([], values.map(|column| &column.name));
        let trigger = Trigger::inspect(conn, family, columns, wanted).await?;
        Ok(Self { trigger, is_own_table: false, key, reads, families })
    }

    /// Whether the trigger logs every change that matters to the resource.
    pub fn is_captured(&self) -> bool {
        matches!(self.trigger.capture(), Capture::Present | Capture::Coarse)
    }

    /// How the trigger's rows affect the resource, where the columns of its key lead to `keyed`. Some are
    /// missing unless the source [is captured](Self::is_captured).
    pub(in crate::postgres) fn interests(&self, keyed: Effect) -> Vec<Interest> {
        let source = self.trigger.source();
        let interest = |reads: &ReadColumns, values: &[Column], effect, is_for_updates| {
            let layout = self.trigger.installed.as_ref()?;
            let (changed, values) = (layout.mask(reads)?, layout.places(values)?);
            Some(Interest { source, changed, values, effect, is_for_updates })
        };
        let of_key = self.key.as_ref().and_then(|key| interest(&self.reads, key, keyed, false));
        let reported = self.families.iter().map(|WantedFamily { family, reads, values, is_for_updates }| {
            interest(reads, values, Effect::Tag(*family), *is_for_updates)
        });
        reported.chain([of_key]).flatten().collect()
    }

    /// Where writes through Levee log their keys, for a resource that has no trigger.
    pub fn announcements(&self) -> SourceId {
        let table = &self.trigger.table;
        let key: Vec<_> = self.key.iter().flatten().map(|column| column.name.as_str()).collect();
        SourceId::hash(&[&table.schema, &table.name, &key.join("\0")])
    }
}
