//! A table as the source of a resource's changes: what its trigger must log, and whether it does.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use xxhash_rust::xxh3::xxh3_64;

use super::changes::INSERT_OR_DELETE;
use super::layout::{Layout, ReadColumns, Wanted};
use super::{Effect, Interest};
use crate::model::TagFamily;
use crate::postgres::{Column, Error, Relation};

/// Names a stream of changes in the log. Every instance derives the same id from the same names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceId(pub i64);

/// A table that a resource reads.
#[derive(Debug, Clone)]
pub struct Source {
    pub trigger: Trigger,
    /// The columns that hold the resource's key. Without them, a change affects every key.
    pub key: Option<Vec<Column>>,
    pub reads: ReadColumns,
    reports: Vec<Report>,
}

/// A family of tags that a table's changes must mark.
#[derive(Debug, Clone)]
pub struct Report {
    pub family: TagFamily,
    /// The columns whose changes count.
    pub reads: ReadColumns,
    /// The columns whose values tell the family's tags apart.
    pub values: Vec<Column>,
    pub is_for_updates: bool,
}

/// The one trigger of a table, and what is wanted of it.
#[derive(Debug, Clone)]
pub struct Trigger {
    pub table: Relation,
    pub(super) columns: Vec<Column>,
    pub(super) wanted: Wanted,
    /// `None` if there is no function, or it is not as Levee made it.
    pub(super) installed: Option<Layout>,
    /// The function still has its owner's rights, and the settings that its layout needs.
    pub(super) has_attributes: bool,
    pub(super) firing: Firing,
    /// Levee's role may create or replace the function, and owns the table.
    pub is_ours: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Firing {
    Always,
    /// It would not fire during a restore or replication, or would fire only then.
    Sometimes,
    /// It is absent or altered, on the table or on a partition.
    Absent,
    Disabled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capture {
    Present,
    /// It misses nothing, but makes more entries old than have changed.
    Coarse,
    /// Changes may go unlogged.
    Missing,
    /// Someone switched it off, which is theirs to undo.
    Disabled,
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
        mut reports: Vec<Report>,
    ) -> Result<Self, Error> {
        reads.add(key.iter().flatten().map(|column| &column.name).collect());
        let mut wanted = Wanted::default();
        for reads in [&mut reads].into_iter().chain(reports.iter_mut().map(|report| &mut report.reads)) {
            // A virtual column has no value in a trigger.
            if let ReadColumns::Named(names) = reads
                && columns.iter().any(|column| column.is_virtual && names.contains(&column.name))
            {
                *reads = ReadColumns::WholeRow;
            }
            wanted.add([&*reads], []);
        }
        let values = key.iter().flatten().chain(reports.iter().flat_map(|report| &report.values));
        wanted.add([], values.map(|column| &column.name));
        Ok(Self { trigger: Trigger::inspect(conn, family, columns, wanted).await?, key, reads, reports })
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
        let of_key = match &self.key {
            Some(key) => interest(&self.reads, key, keyed, false),
            None => interest(&self.reads, &[], Effect::Everything, false),
        };
        let reported = self.reports.iter().map(|Report { family, reads, values, is_for_updates }| {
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

impl Trigger {
    pub(super) async fn inspect(
        conn: &mut PgConnection,
        family: &[Relation],
        columns: Vec<Column>,
        wanted: Wanted,
    ) -> Result<Self, Error> {
        let table = family.first().ok_or_else(|| Error::Unsuitable("the table is gone".into()))?.clone();
        let source = SourceId::of_table(&table.schema, &table.name);
        let (states, body, attributes, may_define): (Vec<String>, String, String, bool) =
            sqlx::query_as(include_str!("sql/triggers.sql"))
                .bind(family.iter().map(|table| table.oid).collect::<Vec<_>>())
                .bind(source.trigger_name())
                .fetch_one(conn)
                .await?;
        let firing = if states.iter().any(|state| state == "D") {
            Firing::Disabled
        } else if states.iter().any(String::is_empty) {
            Firing::Absent
        } else if states.iter().any(|state| state != "A") {
            Firing::Sometimes
        } else {
            Firing::Always
        };
        let (installed, is_ours) = (Layout::of_function(&body, source), table.is_ours && may_define);
        let has_attributes = installed.as_ref().is_some_and(|layout| layout.attributes() == attributes);
        Ok(Self { table, columns, wanted, installed, has_attributes, firing, is_ours })
    }

    /// One for each table, with all that any of `triggers` wants of it.
    pub fn merged<'a>(triggers: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for trigger in triggers {
            match merged.iter_mut().find(|known| known.table.oid == trigger.table.oid) {
                Some(known) => known.wanted.add(&trigger.wanted.reads, &trigger.wanted.values),
                None => merged.push(trigger.clone()),
            }
        }
        merged
    }

    pub fn source(&self) -> SourceId {
        SourceId::of_table(&self.table.schema, &self.table.name)
    }

    /// The columns of which an update that logged `changed` has changed one or more. None for an insert or a delete.
    pub fn columns_of(&self, changed: i64) -> Vec<String> {
        if changed == INSERT_OR_DELETE {
            return Vec::new();
        }
        let groups = self.installed.iter().flat_map(|layout| layout.groups.iter().enumerate());
        let changed =
            groups.filter(|(place, _)| changed & Layout::bit(*place) != 0).flat_map(|(_, group)| group);
        let names: Vec<_> = changed.map(|column| column.name.clone()).collect();
        if names.is_empty() { vec!["another column".into()] } else { names }
    }

    pub fn capture(&self) -> Capture {
        match (self.firing, &self.installed) {
            (Firing::Disabled, _) => Capture::Disabled,
            _ if !self.has_attributes => Capture::Missing,
            (Firing::Always, Some(layout)) if layout.with(&self.wanted, &self.columns) == *layout => {
                Capture::Present
            }
            (Firing::Always, Some(layout)) if self.is_covered_by(layout) => Capture::Coarse,
            _ => Capture::Missing,
        }
    }

    fn is_covered_by(&self, layout: &Layout) -> bool {
        // Another reader's value counts too: if it is not escaped as its type needs, it shifts the others.
        let is_value = |column: &&Column| {
            self.wanted.values.contains(&column.name)
                || layout.values.iter().any(|value| value.name == column.name)
        };
        let values: Vec<_> = self.columns.iter().filter(is_value).cloned().collect();
        layout.places(&values).is_some() && self.wanted.reads.iter().all(|read| layout.mask(read).is_some())
    }
}
