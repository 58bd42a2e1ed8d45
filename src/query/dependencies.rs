//! What a read depends on through SQL: that of a view, a function or a `where`. The analysis finds it out once for
//! each kind of read, and this picks the kinds that one query is made of.
//!
//! | part of a query | its dependencies |
//! |---|---|
//! | a row that is asked for by its key, or that a list over a view shows | those of that key |
//! | which rows a list has, and their order | those of its pin, for each column in its filters and order |
//! | a list without keys, or a function's result | those of its pin and arguments, for all columns |
//! | embedded rows | those of the column that is joined, or of no pin |
//! | an embedding that decides its parent's rows | those of no pin, and what `joins.rs` carries to it |
//! | a pass | those of its part of the policies |
//!
//! For a plain table all of these are empty. Under `read = "policy"`, each role has its own.

use std::collections::{BTreeMap, BTreeSet};

use super::joins::{PinSource, deciding_nodes};
use super::tags::pin_and_columns;
use super::{Form, Join, Presence, Query, ReadSettings, Table};
use crate::analysis::{Cause, Dependencies, Inputs, JoinedRows, Mention, Part};
use crate::model::Key;

#[derive(Debug, Default)]
pub struct ReadDependencies {
    pub by_key: Dependencies,
    /// By the column that pins the list.
    pub lists: BTreeMap<Option<String>, ListDependencies>,
    /// By the column that is joined.
    pub embedded: BTreeMap<Option<String>, Dependencies>,
    /// By their columns.
    pub passes: BTreeMap<Option<String>, Dependencies>,
    /// If there is any, every read of the resource is unwatched.
    pub unwatched: BTreeSet<Cause>,
    /// Some read compares a column with the clock.
    pub reads_clock: bool,
    /// A row comes to have a key only by a change that names that key, so there can be a gate.
    pub names_every_key: bool,
    pub code: UserCode,
    /// The tables for which `depends_on` is believed.
    pub on_trust: BTreeSet<String>,
    pub settings: ReadSettings,
    pub by_role: BTreeMap<String, ReadDependencies>,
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
    /// Each has all of `rows` too, beside what decides the columns of one [`crate::model::UpdateGroup`].
    pub by_group: BTreeMap<String, Dependencies>,
}

impl ReadDependencies {
    /// Those of whoever `query` is loaded as.
    pub fn of(&self, query: &Query) -> &Self {
        query.identity.as_ref().and_then(|identity| self.by_role.get(&identity.role)).unwrap_or(self)
    }

    /// Those of every kind of read, without the roles'.
    pub fn mentions(&self) -> impl Iterator<Item = &Mention> {
        let of_lists = self.lists.values().flat_map(|list| list.by_group.values().chain([&list.rows]));
        let others = self.embedded.values().chain(self.passes.values()).chain([&self.by_key]);
        of_lists.chain(others).flat_map(|dependencies| &dependencies.mentions)
    }

    /// What the rows with these `keys` add to the keys' own tags, if anything.
    pub fn of_rows(&self, table: &Table, keys: &[&Key]) -> Option<Part<'_>> {
        (!self.by_key.is_only_by_key() && !keys.is_empty()).then(|| {
            let mut inputs = vec![Vec::new(); table.resource.key.len()];
            for key in keys {
                let parts = key.parts(inputs.len());
                inputs.iter_mut().zip(parts).for_each(|(values, part)| values.push(part.into()));
            }
            Part {
                tags: table.resource.tags,
                dependencies: &self.by_key,
                inputs,
                settings: &[],
                joined: None,
            }
        })
    }

    /// What decides which rows the list `query` has, with its inputs.
    pub(super) fn of_list(&self, query: &Query) -> (Vec<&Dependencies>, Inputs) {
        let (pin, columns) = pin_and_columns(query, 0);
        let (pin, values) = pin.unzip();
        let Some(list) = self.lists.get(&pin).or(self.lists.get(&None)) else { return Default::default() };
        let resource = &query.document.tables[0].resource;
        let groups: BTreeSet<_> = columns.iter().map(|column| resource.update_group(column).name()).collect();
        let mut found: Vec<_> = groups.into_iter().filter_map(|name| list.by_group.get(name)).collect();
        if found.is_empty() {
            found.push(&list.rows);
        }
        let arguments = query.document.arguments.iter().map(|argument| argument.values().to_vec());
        (found, arguments.chain(values).collect())
    }

    /// What decides the rows that `join` embeds, and whether its parents' values are an input to that.
    pub(super) fn of_embedded(&self, table: &Table, join: &Join) -> Option<(&Dependencies, bool)> {
        let pin = match &join.columns[..] {
            [only] if table.is_precise && join.has_one_spelling => Some(only.clone()),
            _ => None,
        };
        let pinned = pin.and_then(|pin| Some((self.embedded.get(&Some(pin))?, true)));
        pinned.or(self.embedded.get(&None).map(|all| (all, false)))
    }

    pub(super) fn of_pass(&self, query: &Query) -> Option<&Dependencies> {
        self.passes.get(&query.document.root().columns.first().map(|operand| operand.column.clone()))
    }
}

/// `of_tables` has those of each of the query's tables, and `shown` is that of its answer.
pub fn parts<'a>(query: &'a Query, of_tables: &[&'a ReadDependencies], shown: &[Vec<Key>]) -> Vec<Part<'a>> {
    let (document, settings, mut parts) = (&query.document, query.settings(), Vec::new());
    let (root, own) = (&document.tables[0], of_tables[0]);
    let part = |table: &Table, dependencies, inputs| Part {
        tags: table.resource.tags,
        dependencies,
        inputs,
        settings,
        joined: None,
    };
    let as_input = |keys: &[Key]| vec![keys.iter().map(ToString::to_string).collect()];
    if document.form == Form::Pass {
        return Vec::from_iter(own.of_pass(query).map(|pass| part(root, pass, as_input(&query.ids))));
    }
    let keys = Vec::from_iter(query.ids.iter().chain(&shown[0]));
    parts.extend(own.of_rows(root, &keys).map(|part| Part { settings, ..part }));
    let deciding = deciding_nodes(query, shown);
    let has_sql = own.lists.values().any(|list| !list.rows.is_empty() || !list.by_group.is_empty());
    if document.is_list() && has_sql && deciding.iter().all(|(place, _)| *place != 0) {
        let (found, inputs) = own.of_list(query);
        parts.extend(found.into_iter().map(|dependencies| part(root, dependencies, inputs.clone())));
    }
    for (node, joined) in
        document.nodes.iter().zip(shown).filter(|(node, _)| node.presence != Presence::Hidden)
    {
        let table = document.table(node);
        let found = node.join.as_ref().and_then(|join| of_tables[node.table].of_embedded(table, join));
        if let Some((dependencies, is_pinned)) = found.filter(|(dependencies, _)| !dependencies.is_empty()) {
            parts.push(part(table, dependencies, if is_pinned { as_input(joined) } else { Inputs::new() }));
        }
    }
    for (place, pin) in deciding {
        let node = &document.nodes[place];
        let table = document.table(node);
        let joined = pin.filter(|pin| pin.source != PinSource::Own).map(|pin| JoinedRows {
            family: table.resource.tags.joined(&[pin.column]),
            values: pin.values,
            steps: pin.steps,
        });
        if let Some(dependencies) = of_tables[node.table].embedded.get(&None) {
            parts.push(Part { joined, ..part(table, dependencies, Inputs::new()) });
        }
    }
    parts
}
