//! The entries of `depends_on`. They count where the analysis cannot see or prove as much, on the operator's word.

use std::sync::Arc;

use super::inspect::Inspection;
use super::{analysing, facts, named_columns};
use crate::analysis::{Analysis, Cause, Dependencies, Facts, Mention, Pin, Reason, RelationFacts, TableKind};
use crate::model::ReadColumns;
use crate::postgres::{Column, Error, Relation};

pub struct TrustedTable {
    /// The table, and then its partitions.
    pub family: Vec<Relation>,
    facts: Arc<RelationFacts>,
    /// The columns that hold the resource's key.
    pub holders: Option<Vec<Column>>,
}

/// The entries that can be used. Each of the others is a fault.
pub async fn find(
    inspection: &mut Inspection<'_>,
    known: &mut Facts,
    key: &[Column],
) -> Result<Vec<TrustedTable>, Error> {
    let mut found = Vec::new();
    for dependency in &inspection.resource.depends_on {
        let family = inspection.find(&dependency.table).await?;
        let Some(table) = family.first() else { continue };
        if !table.is_table() {
            inspection.refuse(format!("depends_on: {table} is not a table: list the tables that it reads"));
            continue;
        }
        let columns = facts::columns(inspection.conn, table).await?;
        let holders =
            dependency.column.as_ref().and_then(|names| key_holders(inspection, table, &columns, names, key));
        let name = (table.schema.clone(), table.name.clone());
        analysing::look_up(inspection.conn, known, [name.clone()].into()).await?;
        found.extend(known.relation(&name).cloned().map(|facts| TrustedTable { family, facts, holders }));
    }
    Ok(found)
}

/// The columns `names` of a dependency, which must be like those of `key`.
fn key_holders(
    inspection: &mut Inspection<'_>,
    table: &Relation,
    columns: &[Column],
    names: &[String],
    key: &[Column],
) -> Option<Vec<Column>> {
    let found = names.iter().map(|name| named_columns::find(inspection, table, columns, "depends_on", name));
    let found: Vec<_> = found.collect::<Option<_>>()?;
    for (column, _) in found.iter().zip(key).filter(|(column, key)| !column.is_spelled_like(key)) {
        inspection.refuse(format!(
            "depends_on: {table}.{} is {}, which is not the key's type: name a column that holds the key, or none",
            column.name, column.type_sql
        ));
    }
    Some(found)
}

/// Adds the operator's word to what the `analysis` has `found`. Returns the tables for which that was needed.
pub fn add_to(
    found: &mut Dependencies,
    trusted: &[TrustedTable],
    analysis: &Analysis,
    is_by_key: bool,
) -> Vec<String> {
    let is_hidden = |table: &TrustedTable| !analysis.relations.contains(&table.facts);
    // Entries that name only what the SQL shows were not written for the code that hides something.
    let mut has_unread_code = analysis.has_trusted_code;
    if trusted.iter().any(is_hidden) {
        has_unread_code |=
            found.unwatched.extract_if(.., |cause| cause.reason == Reason::Unreadable).count() > 0;
    }
    let (mut added, mut needed) = (Vec::new(), Vec::new());
    for table in trusted {
        let cause = |reason| Cause::new(reason, &table.facts.to_string(), "depends_on");
        let pin = match table.holders.as_ref().filter(|_| is_by_key) {
            Some(holders) => Pin::Key(holders.iter().map(|column| column.name.clone()).collect()),
            None => Pin::None(cause(Reason::Trusted)),
        };
        let is_narrowed = |mention: &&Mention| table.narrows(mention, is_by_key);
        let mut reads: Vec<_> =
            found.mentions.iter().filter(is_narrowed).map(|it| it.reads.clone()).collect();
        if has_unread_code || is_hidden(table) {
            reads.push(ReadColumns::WholeRow);
            found.unwatched.extend((table.facts.kind != TableKind::Table).then(|| cause(Reason::Parent)));
        }
        needed.extend(reads.first().map(|_| table.facts.to_string()));
        added.extend(reads.into_iter().map(|reads| Mention {
            table: table.facts.clone(),
            reads,
            pin: pin.clone(),
        }));
    }
    // Where one entry of a table has no column, it says that any row may matter.
    let is_replaced = |mention: &mut Mention| {
        let mut entries = trusted.iter().filter(|table| table.facts == mention.table).peekable();
        entries.peek().is_some() && entries.all(|table| table.narrows(mention, is_by_key))
    };
    found.mentions.retain_mut(|mention| !is_replaced(mention));
    added.into_iter().for_each(|mention| found.add(mention));
    needed
}

impl TrustedTable {
    fn narrows(&self, mention: &Mention, is_by_key: bool) -> bool {
        is_by_key
            && self.holders.is_some()
            && mention.table == self.facts
            && matches!(mention.pin, Pin::None(_))
    }
}
