//! Decides what a change sets each column to, from its body and from the row as it is.

use serde_json::value::RawValue;

use super::table::LockedTable;
use super::{Applied, Change, Refusal, Values};
use crate::config::Method;
use crate::postgres::value::{FieldPath, Literal};
use crate::postgres::{Column, value};

/// Postgres prints the 8 bytes of `1e131071` as 131,072 digits. Exponents may add as much as a body may hold.
const MOST_EXPONENTS: u64 = 1 << 20;

pub struct Assignment<'a> {
    pub name: &'a str,
    pub value: NewValue<'a>,
    /// The parts of the column that an UPDATE sets. A merge patch leaves a composite's other fields alone.
    pub paths: Vec<FieldPath>,
}

pub enum NewValue<'a> {
    /// The body holds what a read serves for it, so the stored value stays, with all that JSON cannot show.
    Kept,
    Given(&'a Column, Literal),
    /// The table has lost the column. The statement names it all the same, and Postgres says so.
    Orphaned,
}

/// The row before the change.
#[derive(Default)]
pub struct Current {
    /// As a read serves it.
    pub served: Values,
    /// The columns that a merge patch changes, whether or not they are served.
    pub merged: Values,
}

impl Assignment<'_> {
    /// The amounts of `money` in its value, which only Postgres can check.
    pub fn amounts(&self) -> &[String] {
        match &self.value {
            NewValue::Given(_, literal) => &literal.findings.amounts,
            NewValue::Kept | NewValue::Orphaned => &[],
        }
    }
}

/// A PUT's key is the one in its path.
fn may_set(change: &Change, name: &str) -> bool {
    change.target.is_writable(name) && !(change.method == Method::Put && change.target.is_key(name))
}

/// Whether the assignments, or the right to make them, depend on the row.
pub fn needs_row(change: &Change, table: &LockedTable) -> bool {
    let may_be_unchanged = |(name, value): (&String, &RawValue)| match table.column(name) {
        Some(column) if may_set(change, name) => {
            change.target.serves(name) && column.form.may_hide_a_part(value, change.target.spelling(name))
        }
        _ => !may_set(change, name),
    };
    let has_condition = change.if_match.is_some() || change.if_none_match.is_some();
    let depends_on_row = change.merged().next().is_some()
        || change.values.iter().any(|(name, value)| may_be_unchanged((name, value)));
    has_condition || (change.key.is_some() && depends_on_row)
}

/// Fails with the refusal of the first value that cannot be stored as it was sent.
pub fn assignments<'a>(
    change: &'a Change,
    table: &'a LockedTable,
    current: &Current,
) -> Result<Vec<Assignment<'a>>, Applied> {
    let (mut assignments, mut exponents) = (Vec::new(), 0);
    for (name, sent) in &change.values {
        let served = current.served.get(name);
        if !may_set(change, name) {
            if served.is_some_and(|served| value::is_same(sent, served)) {
                continue;
            }
            let flaw = "cannot be set: leave it out, or send the value that it has";
            return Err(Applied::about(Refusal::NotWritable, &[name], flaw));
        }
        let value = match table.column(name) {
            Some(column) => {
                new_value(change, column, sent, current).map_err(|flaw| Applied::invalid(name, &flaw))?
            }
            None => NewValue::Orphaned,
        };
        if let NewValue::Given(_, literal) = &value {
            exponents += literal.findings.exponents;
        }
        if exponents > MOST_EXPONENTS {
            let flaw = format!(
                "has numbers that are too long in full: a body's exponents may add up to {MOST_EXPONENTS}"
            );
            return Err(Applied::invalid(name, &flaw));
        }
        let paths = match (table.column(name), current.merged.get(name)) {
            (Some(column), Some(before)) => {
                column.form.patched_paths(before, sent).map_err(|flaw| Applied::invalid(name, &flaw))?
            }
            _ => vec![FieldPath::new()],
        };
        assignments.push(Assignment { name, value, paths });
    }
    Ok(assignments)
}

fn new_value<'a>(
    change: &Change,
    column: &'a Column,
    sent: &RawValue,
    current: &Current,
) -> Result<NewValue<'a>, String> {
    let (form, spelling) = (&column.form, change.target.spelling(&column.name));
    let literal = if let Some(before) = current.merged.get(&column.name) {
        form.literal(&value::merge(before, sent)?, spelling)?
    } else if form.may_hide_a_part(sent, spelling)
        && current.served.get(&column.name).is_some_and(|served| form.is_unchanged(sent, served, spelling))
    {
        return Ok(NewValue::Kept);
    } else {
        form.literal(sent, spelling)?
    };
    Ok(NewValue::Given(column, literal))
}
