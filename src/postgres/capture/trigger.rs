//! A table's trigger: what is wanted of it, whether it does that, and the SQL that brings it up to date.

use sqlx::PgConnection;

use super::changes::INSERT_OR_DELETE;
use super::layout::{Layout, Wanted};
use super::{SourceId, function};
use crate::postgres::{Column, Error, Relation, quote};

/// The one trigger of a table, and what is wanted of it.
#[derive(Debug, Clone)]
pub struct Trigger {
    pub table: Relation,
    columns: Vec<Column>,
    pub(super) wanted: Wanted,
    /// `None` if there is no function, or it is not as Levee made it.
    pub(super) installed: Option<Layout>,
    /// The function still has its owner's rights, and the settings that its layout needs.
    has_attributes: bool,
    firing: Firing,
    /// Levee's role may create or replace the function, and owns the table.
    pub is_ours: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Firing {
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

/// What becomes of the columns that a trigger captures for other configurations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Others {
    Keep,
    Drop,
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
        let (installed, is_ours) = (function::layout_of(&body, source), table.is_ours && may_define);
        let has_attributes =
            installed.as_ref().is_some_and(|layout| function::attributes(layout) == attributes);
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

    /// Whether a gateway would bring it up to date by itself.
    pub fn can_be_repaired(&self) -> bool {
        self.is_ours && matches!(self.capture(), Capture::Missing | Capture::Coarse)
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

    pub fn enable_sql(&self) -> String {
        format!("ALTER TABLE {} ENABLE ALWAYS TRIGGER {};", self.table.sql(), self.source().trigger_name())
    }

    /// Also on the partitions, as one of them may have had the table's name.
    fn drop_sql(&self) -> String {
        let (name, table) = (self.source().trigger_name(), quote::text(&self.table.sql()));
        let block = format!(
            "DECLARE holder regclass; BEGIN\n\
             FOR holder IN SELECT tgrelid FROM pg_trigger WHERE tgname = '{name}' AND tgparentid = 0\n    \
             AND (tgrelid = {table}::regclass OR tgrelid IN (SELECT relid FROM pg_partition_tree({table})))\n\
             LOOP EXECUTE format('DROP TRIGGER {name} ON %s', holder); END LOOP; END"
        );
        format!("DO {};", quote::text(&block))
    }

    /// Whether it captures columns beyond those that are wanted.
    pub fn has_unused_columns(&self) -> bool {
        let size = |others| {
            let layout = self.layout(others);
            usize::from(layout.logs_every_update) + layout.groups.concat().len() + layout.values.len()
        };
        size(Others::Keep) > size(Others::Drop)
    }

    fn layout(&self, others: Others) -> Layout {
        let kept = self.installed.clone().filter(|_| others == Others::Keep);
        kept.unwrap_or_default().with(&self.wanted, &self.columns)
    }

    /// The statements that bring it up to date, to be run in one transaction; none if it is.
    pub fn repair_sql(&self, others: Others) -> Option<String> {
        let (name, table) = (self.source().trigger_name(), self.table.sql());
        // To start afresh where there is nothing to drop would only reorder the groups.
        let layout = self.layout(if self.has_unused_columns() { others } else { Others::Keep });
        let trigger = match self.firing {
            Firing::Disabled => return None,
            Firing::Always if self.has_attributes && self.installed.as_ref() == Some(&layout) => return None,
            Firing::Always => String::new(),
            Firing::Sometimes => self.enable_sql(),
            Firing::Absent => format!(
                "{}\n\
                 CREATE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {table}\n    \
                 FOR EACH ROW EXECUTE FUNCTION levee.{name}();\n{}",
                self.drop_sql(),
                self.enable_sql()
            ),
        };
        // The lock waits out the writers that the old function has served, as it may have logged too
        // little. Others queue behind it meanwhile. A statement timeout bounds that wait for all
        // partitions together, which a lock timeout would not.
        Some(format!(
            "{}\
             SET LOCAL statement_timeout = '300ms';\n\
             LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE;\n\
             SET LOCAL statement_timeout = '5s';\n\
             SET LOCAL lock_timeout = '300ms';\n\
             {trigger}\n",
            function::create_sql(&layout, self.source()),
        ))
    }
}
