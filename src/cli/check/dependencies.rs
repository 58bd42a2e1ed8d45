//! Says what drops each read that is made of SQL. A plain table needs no words.

use super::{note, ok};
use crate::analysis::{Dependencies, Level, Pin};
use crate::postgres::Shape;
use crate::query::{Description, ReadDependencies, Table, UserCode};

pub fn check(shape: &Shape) {
    let (table, all) = (&shape.table, &shape.dependencies);
    let name = format!("resources.{}", table.resource.name);
    if all.by_role.is_empty() {
        return check_reader(&name, table, all);
    }
    for (role, rules) in table.roles.iter().filter(|(_, rules)| rules.may_read) {
        let name = format!("{name} as {role}");
        all.by_role.get(role).into_iter().for_each(|dependencies| check_reader(&name, table, dependencies));
        for column in
            rules.passes.keys().flatten().filter(|column| all.lists.contains_key(&Some((*column).clone())))
        {
            ok(format!("{name}: users who may see all of a list with {column}=eq share its entry"));
        }
    }
}

fn check_reader(name: &str, table: &Table, dependencies: &ReadDependencies) {
    if dependencies.code == UserCode::Misdeclared {
        note(format!(
            "{name}: a function that is declared IMMUTABLE may read a table or the clock, so each load makes new plans. \
             Declare it STABLE"
        ));
    }
    if !dependencies.unwatched.is_empty() {
        return report(&format!("{name}: every read"), Description::of_row(table, dependencies, None));
    }
    if !dependencies.by_key.is_empty() {
        report(&format!("{name}: a row"), Description::of_row(table, dependencies, None));
    }
    for (pin, description) in Description::of_lists(table, dependencies) {
        let kind = match (&table.signature, table.tags_its_rows()) {
            (Some(_), _) => "a call",
            (None, true) => "the choice of rows in a list",
            (None, false) => "a list",
        };
        let pinned = match pin {
            Some(column) => format!(" with {column}=eq"),
            None if dependencies.lists.len() > 1 => " without an eq filter".into(),
            None => String::new(),
        };
        if !description.phrases.is_empty() {
            report(&format!("{name}: {kind}{pinned}"), description);
        }
    }
    for table in &dependencies.on_trust {
        note(format!(
            "{name}: the entry of depends_on for {table} is taken on trust, as the SQL does not prove it"
        ));
    }
    advise_grants(name, &dependencies.by_key);
}

fn report(read: &str, Description { level, phrases }: Description) {
    let lines: String = phrases
        .iter()
        .map(|phrase| format!("\n         {}", phrase.replace(char::is_control, " ")))
        .collect();
    let text = format!("{read} is {}. It is dropped by{lines}", level.name());
    if level == Level::Pinned { ok(text) } else { note(text) }
}

/// A view reads its tables with its owner's rights, and a lookup has only those of Levee's role.
fn advise_grants(name: &str, by_key: &Dependencies) {
    if by_key.level() == Level::Pinned {
        return;
    }
    let pinned = by_key.mentions.iter().filter(|mention| !matches!(mention.pin, Pin::None(_)));
    for table in
        pinned.map(|mention| &mention.table).filter(|table| table.columns.iter().all(|it| !it.may_read))
    {
        note(format!(
            "{name}: Levee's role may not read all rows of {table}, so it cannot follow a join from there. With SELECT \
             on the columns that are joined, a row may be pinned"
        ));
    }
}
