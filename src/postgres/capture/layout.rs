//! What a table's trigger compares and logs, and how gateways with different needs agree on that.
//!
//! Comparing columns one by one would cost a writer a microsecond each. So they are compared in groups,
//! and two columns share a group for as long as every reader reads both or neither. A gateway only
//! adds columns and splits groups, so what one needs is never taken away by another.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::ReadColumns;
use crate::postgres::Column;

/// The bit that every UPDATE sets, where a reader needs that. Those above it are the groups'.
pub(super) const ANY_UPDATE: i64 = 1;
/// Only an insert or a delete sets this, as those set every bit.
const INSERT_OR_DELETE_BIT: i64 = 1 << 63;
/// The groups from this one on share a bit.
const LAST_GROUP: usize = 61;

/// What some readers need of a table's trigger.
#[derive(Debug, Clone, Default)]
pub struct Wanted {
    pub reads: Vec<ReadColumns>,
    /// The columns whose values tags use.
    pub values: Vec<String>,
}

/// The trigger's function holds this in a comment, and follows from it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub logs_every_update: bool,
    pub groups: Vec<Vec<Compared>>,
    pub values: Vec<LoggedValue>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compared {
    pub name: String,
    /// When this changes, the function must be replaced: the sessions that have run it can no longer compare.
    type_oid: i64,
    pub may_be_large: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoggedValue {
    pub name: String,
    pub printing: Printing,
}

/// What it takes to print a value as a key spells it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Printing {
    Plain,
    Date,
    Text,
    Padded,
}

impl Wanted {
    /// Many families of tags want the same, and each thing is kept once.
    pub fn add<'a>(
        &mut self,
        reads: impl IntoIterator<Item = &'a ReadColumns>,
        values: impl IntoIterator<Item = &'a String>,
    ) {
        add_new(&mut self.reads, reads);
        add_new(&mut self.values, values);
    }
}

fn add_new<'a, T: Clone + PartialEq + 'a>(list: &mut Vec<T>, items: impl IntoIterator<Item = &'a T>) {
    for item in items {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}

impl Layout {
    /// This layout with all that is `wanted` too, for the table's `columns` as they are now.
    pub fn with(&self, wanted: &Wanted, columns: &[Column]) -> Self {
        let column = |name: &String| columns.iter().find(|column| column.name == *name);
        let names = |group: &Vec<Compared>| group.iter().map(|column| column.name.clone()).collect();
        let mut groups: Vec<BTreeSet<String>> = self.groups.iter().map(names).collect();
        for read in &wanted.reads {
            if let ReadColumns::Named(read) = read {
                groups = split(groups, read);
            }
        }
        let compared = |group: &BTreeSet<String>| group.iter().filter_map(column).map(Compared::of).collect();
        let mut groups: Vec<Vec<_>> = groups.iter().map(compared).collect();
        groups.retain(|group| !group.is_empty());

        let mut names = Vec::new();
        add_new(&mut names, self.values.iter().map(|value| &value.name).chain(&wanted.values));
        let values = names.iter().filter_map(column).map(LoggedValue::of).collect();
        let logs_every_update = self.logs_every_update || wanted.reads.contains(&ReadColumns::WholeRow);
        Self { logs_every_update, groups, values }
    }

    /// The bits that a change to any of `read` sets. `None` if some would go unlogged.
    pub fn mask(&self, read: &ReadColumns) -> Option<i64> {
        let ReadColumns::Named(names) = read else { return self.logs_every_update.then_some(-1) };
        let mut mask = INSERT_OR_DELETE_BIT;
        for name in names {
            let holds = |group: &Vec<Compared>| group.iter().any(|column| column.name == *name);
            mask |= Self::bit(self.groups.iter().position(holds)?);
        }
        Some(mask)
    }

    /// Where each of `columns` is among the logged values. `None` if one is missing or printed otherwise.
    pub fn places(&self, columns: &[Column]) -> Option<Vec<usize>> {
        let place = |column| self.values.iter().position(|value| *value == LoggedValue::of(column));
        columns.iter().map(place).collect()
    }

    pub(super) fn bit(group: usize) -> i64 {
        2 << group.min(LAST_GROUP)
    }
}

/// Makes each group lie wholly inside `read` or wholly outside it, and adds one for what no group has.
fn split(groups: Vec<BTreeSet<String>>, read: &BTreeSet<String>) -> Vec<BTreeSet<String>> {
    let new = read.iter().filter(|name| groups.iter().all(|group| !group.contains(*name))).cloned().collect();
    let halves = groups.iter().flat_map(|group| [group & read, group - read]);
    halves.chain([new]).filter(|group| !group.is_empty()).collect()
}

impl Compared {
    fn of(column: &Column) -> Self {
        Self { name: column.name.clone(), type_oid: column.type_oid, may_be_large: column.may_be_large }
    }
}

impl LoggedValue {
    pub(super) fn of(column: &Column) -> Self {
        let printing = match column.base.as_str() {
            _ if column.is_array => Printing::Text,
            "int2" | "int4" | "int8" | "uuid" | "bool" => Printing::Plain,
            "date" => Printing::Date,
            "bpchar" => Printing::Padded,
            _ => Printing::Text,
        };
        Self { name: column.name.clone(), printing }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn readers_that_come_one_by_one_each_get_exactly_their_columns_and_then_agree(
            readers in prop::collection::vec(prop::collection::btree_set("[a-h]", 0..6), 1..6)
        ) {
            let columns: Vec<_> = ('a'..='h').map(|name| Column::integer(&name.to_string())).collect();
            let wanted = |read: &BTreeSet<String>| Wanted { reads: vec![read.iter().collect()], values: vec![] };
            let layout = readers.iter().fold(Layout::default(), |layout, read| layout.with(&wanted(read), &columns));
            for read in &readers {
                prop_assert_eq!(&layout.with(&wanted(read), &columns), &layout);
                let mask = layout.mask(&read.iter().collect()).unwrap();
                let groups = layout.groups.iter().enumerate().filter(|(place, _)| mask & Layout::bit(*place) != 0);
                let heard: BTreeSet<_> = groups.flat_map(|(_, group)| group).map(|column| column.name.clone()).collect();
                prop_assert_eq!(&heard, read);
            }
        }
    }
}
