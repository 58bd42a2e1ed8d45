//! Says in words what the tags of a read stand for.

use super::joins::{PinSource, deciding_nodes};
use super::tags::pin_and_columns;
use super::{Form, Presence, Query, ReadDependencies, Table};
use crate::analysis::{Dependencies, Level};

#[derive(Default)]
pub struct Description {
    /// That of its worst part.
    pub level: Level,
    /// One for each kind of change that drops its entry.
    pub phrases: Vec<String>,
}

impl Description {
    /// `of_tables` has the dependencies of each of the query's tables.
    pub fn of_query(query: &Query, of_tables: &[&ReadDependencies]) -> Self {
        let (document, mut all) = (&query.document, Self::default());
        of_tables.iter().for_each(|dependencies| all.add_unwatched(dependencies));
        if document.may_name_the_clock {
            let cause = "an argument has a word such as now, which Postgres may take for a time";
            all.add(Level::Unwatched, format!("the passing of feed.max_lag, as {cause}"));
        }
        if all.level == Level::Unwatched {
            return all;
        }
        let (table, own) = (document.table(document.root()), of_tables[0]);
        let deciding = deciding_nodes(query, &[]);
        match (document.form, &query.ids[..]) {
            _ if deciding.iter().any(|(place, _)| *place == 0) => {}
            _ if document.is_list() && table.resource.freshness.polls_show_all() => {
                all.add_list(query, table, own)
            }
            (Form::Row, [key]) if !table.is_case_blind => all.add_row(table, own, [key.as_str(); 2]),
            (Form::Batch, _) if !table.is_case_blind => {
                all.add_row(table, own, ["with one of these ids", "one of these ids"])
            }
            _ => all.add(Level::TableWide, format!("any change to {}", table.resource.name)),
        }
        for (place, pin) in deciding {
            all.add_deciding(query, place, pin.map(|pin| pin.source));
            all.add_found(of_tables[document.nodes[place].table].embedded.get(&None), &[]);
        }
        let shown = document.nodes.iter().filter(|node| node.presence != Presence::Hidden);
        for (node, join) in shown.filter_map(|node| Some((node, node.join.as_ref()?))) {
            let (table, parent) =
                (document.table(node), &document.table(&document.nodes[join.parent]).resource.name);
            let (name, columns) = (&table.resource.name, join.columns.join(", "));
            if table.is_precise && join.has_one_spelling {
                let phrase = format!(
                    "a change to a row of {name} whose {columns} joins a row of {parent} that it shows"
                );
                all.add(Level::Pinned, phrase);
            } else {
                all.add(Level::TableWide, format!("any change to {name}"));
            }
            let found = of_tables[node.table].of_embedded(table, join).map(|(found, _)| found);
            all.add_found(
                found,
                &[format!("the {} of a row of {parent} that it shows", join.parent_columns.join(", "))],
            );
        }
        all
    }

    /// Of the row with this `key`, or of any row.
    pub fn of_row(table: &Table, dependencies: &ReadDependencies, key: Option<&str>) -> Self {
        let mut all = Self::default();
        all.add_unwatched(dependencies);
        if all.level != Level::Unwatched {
            all.add_row(table, dependencies, key.map_or(["that is asked for", "its id"], |key| [key; 2]));
        }
        all
    }

    /// For each column that can pin a list, and for none: what SQL makes any such list depend on.
    pub fn of_lists<'a>(table: &Table, dependencies: &'a ReadDependencies) -> Vec<(Option<&'a str>, Self)> {
        let parameters = table.signature.iter().flat_map(|signature| &signature.parameters);
        let arguments = parameters.map(|parameter| format!("the argument {}", parameter.name));
        let inputs: Vec<_> = arguments.chain(["the filter's value".into()]).collect();
        let mut described = Vec::new();
        for (pin, list) in &dependencies.lists {
            let mut one = Self::default();
            one.add_found(list.by_group.values().chain([&list.rows]), &inputs);
            described.push((pin.as_deref(), one));
        }
        described
    }

    fn add(&mut self, level: Level, phrase: String) {
        self.level = self.level.max(level);
        self.phrases.push(phrase);
    }

    fn add_found<'a>(&mut self, parts: impl IntoIterator<Item = &'a Dependencies>, inputs: &[String]) {
        let mut found = Dependencies::default();
        parts.into_iter().for_each(|part| found.merge(part));
        found.phrases(inputs).into_iter().for_each(|phrase| self.add(found.level(), phrase));
    }

    fn add_unwatched(&mut self, dependencies: &ReadDependencies) {
        let unwatched = dependencies.unwatched.iter().cloned().collect();
        self.add_found([&Dependencies { unwatched, ..Dependencies::default() }], &[]);
    }

    /// The phrases name the `row` and its `key` with these words.
    fn add_row(&mut self, table: &Table, dependencies: &ReadDependencies, [row, key]: [&str; 2]) {
        let resource = &table.resource;
        if table.is_precise || !resource.freshness.polls_show_all() {
            self.add(Level::Pinned, format!("a change to the row {row} of {}", resource.name));
        }
        let inputs: Vec<_> = match &resource.key[..] {
            [_] => vec![key.into()],
            several => several.iter().map(|column| format!("the {column} in {key}")).collect(),
        };
        self.add_found([&dependencies.by_key], &inputs);
    }

    fn add_list(&mut self, query: &Query, table: &Table, dependencies: &ReadDependencies) {
        if query.has_own_list_tags() {
            self.add(Level::Pinned, format!("a change to a row of {} that it shows", table.resource.name));
            self.add_list_of_table(query, 0, &table.resource.name);
        } else if table.is_precise {
            self.add(Level::Pinned, format!("a change to a row of {} that it shows", table.resource.name));
        } else if table.tags_its_rows() {
            self.add_row(table, dependencies, ["that it shows", "the id of a row that it shows"]);
        }
        let (found, inputs) = dependencies.of_list(query);
        let spell =
            |values: &Vec<String>| if values.is_empty() { "NULL".into() } else { values.join(" or ") };
        let mut settled = Dependencies::default();
        found.into_iter().for_each(|part| settled.merge(part));
        settled.settle(&inputs);
        self.add_found([&settled], &Vec::from_iter(inputs.iter().map(spell)));
    }

    fn add_deciding(&mut self, query: &Query, place: usize, source: Option<PinSource>) {
        let nodes = &query.document.nodes;
        let (table, name) = (query.document.table(&nodes[place]), |place: usize| {
            &query.document.table(&nodes[place]).resource.name
        });
        let neighbour = match source {
            Some(PinSource::Child(child)) => child,
            Some(PinSource::Parent) => nodes[place].join.as_ref().map_or(0, |join| join.parent),
            _ if table.is_precise && table.resource.has_lists() => {
                return self.add_list_of_table(query, place, name(place));
            }
            _ => return self.add(Level::TableWide, format!("any change to {}", name(place))),
        };
        self.add(
            Level::Pinned,
            format!("a change to a row of {} that joins a pinned row of {}", name(place), name(neighbour)),
        );
    }

    fn add_list_of_table(&mut self, query: &Query, place: usize, name: &str) {
        let (pin, columns) = pin_and_columns(query, place);
        let (level, rows) = match pin {
            Some((column, values)) => {
                (Level::Pinned, format!("a row of {name} whose {column} is {}", values.join(" or ")))
            }
            None => (Level::TableWide, format!("any row of {name}, as no filter pins the list to a value")),
        };
        self.add(level, format!("the coming or going of {rows}"));
        if !columns.is_empty() {
            self.add(level, format!("a change of {} in {rows}", columns.join(" or ")));
        }
    }
}
