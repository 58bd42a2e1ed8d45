//! Holds each column that a resource's settings name against those that its table has.

use super::inspect::Inspection;
use crate::config::Method;
use crate::model::{KeyFormat, KeyKind, nearest};
use crate::postgres::{Column, Relation, RelationKind};

/// The column `name`, which `setting` names. If there is none, that is a fault.
pub fn find(
    inspection: &mut Inspection<'_>,
    relation: &Relation,
    columns: &[Column],
    setting: &str,
    name: &str,
) -> Option<Column> {
    let found = columns.iter().find(|column| column.name == name).cloned();
    if found.is_none() {
        let known: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let advice = match nearest(name, known.iter().copied()) {
            Some(meant) => format!("Did you mean {meant:?}?"),
            None if setting == "key" && !inspection.resource.is_membership => {
                format!("It has {}. With key = false, it has only lists", known.join(", "))
            }
            None => format!("It has {}", known.join(", ")),
        };
        // The settings of a membership are made from its rule, which has only these two.
        let setting = match &inspection.resource.owner {
            Some(user) if inspection.resource.is_membership && user == name => "user",
            _ if inspection.resource.is_membership => "group",
            _ => setting,
        };
        inspection.refuse(format!("{setting}: {relation} has no column {name:?}. {advice}"));
    }
    found
}

/// Checks each column that the configuration names. Gives the key, if that can be one.
pub fn check(
    inspection: &mut Inspection<'_>,
    root: &Relation,
    columns: &[Column],
) -> Option<(Vec<Column>, KeyFormat)> {
    let resource = inspection.resource;
    let mut named = |setting, names: &[String]| -> Vec<_> {
        names.iter().map(|name| find(inspection, root, columns, setting, name)).collect()
    };
    let key = named("key", &resource.key);
    named("columns", &resource.columns);
    named("owner", resource.owner.as_slice());
    named("filter", &resource.filter);
    if root.kind == RelationKind::Function {
        named("sort", &resource.sort);
        named("as_string", &resource.as_string);
    }
    named("writable", &resource.writable);
    named("user_writable", &resource.user_writable);
    let owner_of_new_rows = if resource.allows_users(Method::Post) { resource.owner.as_slice() } else { &[] };
    for column in columns.iter().filter(|column| column.is_generated) {
        let settings = [
            ("writable", &resource.writable[..]),
            ("user_writable", &resource.user_writable[..]),
            ("owner", owner_of_new_rows),
        ];
        for (setting, _) in settings.iter().filter(|(_, names)| names.contains(&column.name)) {
            inspection
                .refuse(format!("{setting}: Postgres generates {:?}, so it cannot be set", column.name));
        }
    }
    for column in columns.iter().filter(|column| resource.counters.contains(&column.name)) {
        if column.is_generated || !matches!(column.key_kind(), Some(KeyKind::Integer { .. })) {
            inspection
                .refuse(format!("counters: {:?} is not an integer column that can be set", column.name));
        }
    }
    if resource.is_written() && !root.is_table() {
        inspection
            .refuse(format!("{root} is not a table, so it takes no writes: add a resource for its table"));
    }
    let kinds: Vec<_> = key.iter().map(|column| key_kind(inspection, column.as_ref()?)).collect();
    let key = key.into_iter().collect::<Option<Vec<_>>>()?;
    let format = KeyFormat::new(kinds.into_iter().collect::<Option<_>>()?);
    for id in &resource.warm {
        if let Err(error) = format.parse(id) {
            inspection.refuse(format!("warm: {id:?}: {error}"));
        }
    }
    Some((key, format))
}

fn key_kind(inspection: &mut Inspection<'_>, column: &Column) -> Option<KeyKind> {
    let rule = match (column.key_kind(), inspection.resource.min_id) {
        (Some(KeyKind::Integer { min, max }), Some(least)) => {
            return Some(KeyKind::Integer { min: min.max(least), max });
        }
        (Some(kind), None) => return Some(kind),
        (Some(_), Some(_)) => "min_id needs an integer key",
        (None, _) => "a key must be a stored integer, uuid, text, date or enum",
    };
    inspection.refuse(format!("{rule}, and {:?} is {}", column.name, column.type_sql));
    None
}
