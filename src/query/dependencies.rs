//! What a read depends on through SQL: that of a view, a function or a `where`. The analysis finds it out once for
//! each kind of read, and this picks the kinds that one query is made of.
//!
//! | part of a query | its dependencies |
//! |---|---|
//! | a row that is asked for by its key, or that a list over a view shows | those of that key |
//! | which rows a list has, and their order | those of its pin, for each column in its filters and order |
//! | a list without keys, or a function's result | those of its pin and arguments, for all columns |
//! | embedded rows | those of a list with no pin |
//!
//! For a plain table all of these are empty.

use std::collections::{BTreeMap, BTreeSet};

use super::tags::pin_and_columns;
use super::{Query, Table};
use crate::analysis::{Cause, Dependencies, Inputs, Mention, Part};
use crate::model::{Key, UpdateGroup};

#[derive(Debug, Default)]
pub struct ReadDependencies {
    pub by_key: Dependencies,
    /// By the column that pins the list.
    pub lists: BTreeMap<Option<String>, ListDependencies>,
    /// If there is any, every read of the resource is unwatched.
    pub unwatched: BTreeSet<Cause>,
    /// A row comes to have a key only by a change that names that key, so there can be a gate.
    pub names_every_key: bool,
    pub code: UserCode,
    /// The tables for which `depends_on` is believed.
    pub on_trust: BTreeSet<String>,
}

/// How far the functions that a read runs can be relied on, from the most to the least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum UserCode {
    #[default]
    Plain,
    /// It might write or change a setting.
    Unread,
    /// It is declared IMMUTABLE and is not, so Postgres may keep an old result in a plan.
    Misdeclared,
}

#[derive(Debug, Default)]
pub struct ListDependencies {
    pub rows: Dependencies,
    /// Each has all of `rows` too, beside what decides the columns of one [`UpdateGroup`].
    pub by_group: BTreeMap<String, Dependencies>,
}

impl ReadDependencies {
    /// Those of every kind of read.
    pub fn mentions(&self) -> impl Iterator<Item = &Mention> {
        let of_lists = self.lists.values().flat_map(|list| list.by_group.values().chain([&list.rows]));
        of_lists.chain([&self.by_key]).flat_map(|dependencies| &dependencies.mentions)
    }

    /// What the rows with these `keys` add to the keys' own tags, if anything.
    pub fn of_rows(&self, table: &Table, keys: &[&Key]) -> Option<Part<'_>> {
        (!self.by_key.is_only_by_key() && !keys.is_empty()).then(|| {
            let mut inputs = vec![Vec::new(); table.resource.key.len()];
            for key in keys {
                let parts = key.parts(inputs.len());
                inputs.iter_mut().zip(parts).for_each(|(values, part)| values.push(part.into()));
            }
            Part { tags: table.resource.tags, dependencies: &self.by_key, inputs }
        })
    }

    /// What decides which rows the list `query` has, with its inputs.
    pub(super) fn of_list(&self, query: &Query) -> (Vec<&Dependencies>, Inputs) {
        let (pin, columns) = pin_and_columns(query);
        let (pin, values) = pin.unzip();
        let Some(list) = self.lists.get(&pin).or(self.lists.get(&None)) else { return Default::default() };
        let listed = query.document.tables[0].resource.listed_columns();
        let groups: BTreeSet<_> =
            columns.iter().map(|column| UpdateGroup::of(column, &listed).name()).collect();
        let mut found: Vec<_> = groups.into_iter().filter_map(|name| list.by_group.get(name)).collect();
        if found.is_empty() {
            found.push(&list.rows);
        }
        let arguments = query.document.arguments.iter().map(|argument| argument.values().to_vec());
        (found, arguments.chain(values).collect())
    }

    pub(super) fn of_embedded(&self) -> Option<&Dependencies> {
        self.lists.get(&None).map(|list| &list.rows)
    }
}

/// `of_tables` has those of each of the query's tables, and `shown` the keys of the rows that its list shows.
pub fn parts<'a>(query: &Query, of_tables: &[&'a ReadDependencies], shown: &[Key]) -> Vec<Part<'a>> {
    let (document, mut parts) = (&query.document, Vec::new());
    let (root, own) = (&document.tables[0], of_tables[0]);
    parts.extend(own.of_rows(root, &Vec::from_iter(query.ids.iter().chain(shown))));
    if document.is_list() && own.lists.values().any(|list| !list.rows.is_empty() || !list.by_group.is_empty())
    {
        let (found, inputs) = own.of_list(query);
        let part = |dependencies| Part { tags: root.resource.tags, dependencies, inputs: inputs.clone() };
        parts.extend(found.into_iter().map(part));
    }
    for node in &document.nodes[1..] {
        let tags = document.table(node).resource.tags;
        let embedded = of_tables[node.table].of_embedded().filter(|dependencies| !dependencies.is_empty());
        parts.extend(embedded.map(|dependencies| Part { tags, dependencies, inputs: Inputs::new() }));
    }
    parts
}
