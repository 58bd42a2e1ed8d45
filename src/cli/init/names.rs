//! The name under which a table is served.

use crate::config::is_resource_name;
use crate::model::spelled;
use crate::postgres::Listed;

/// No resource may have this name.
const RESERVED: &str = "docs";

/// A name for each of `tables` that is not `taken`. Where two want the same, it goes to the one in the search
/// path, and then to the one that is spelt so. The other gets its schema in front, or a number behind.
pub fn assign(tables: &[&Listed], mut taken: Vec<String>, spell: fn(&str) -> String) -> Vec<String> {
    taken.push(RESERVED.into());
    let mut names = vec![String::new(); tables.len()];
    let mut turns: Vec<_> = tables.iter().zip(&mut names).collect();
    turns.sort_by_key(|(table, _)| (!table.is_visible, spell(&table.name) != table.name));
    for (table, name) in turns {
        let plain = Some(spell(&table.name)).filter(|plain| !plain.is_empty()).unwrap_or("rows".into());
        let with_schema = (!table.is_visible).then(|| spelled(&format!("{}_{plain}", table.schema)));
        let numbered = (2..).map(|number| format!("{plain}_{number}"));
        let mut choices = [plain.clone()].into_iter().chain(with_schema).chain(numbered);
        *name = choices.find(|choice| !taken.contains(choice)).unwrap_or_default();
        taken.push(name.clone());
    }
    names
}

/// Where it can be, it is the name that PostgREST serves the table under.
pub fn as_in_postgres(name: &str) -> String {
    if is_resource_name(name) { name.into() } else { spelled(name) }
}
