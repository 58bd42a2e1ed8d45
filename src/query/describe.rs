//! Says in words what the tags of a query stand for.

use super::tags::pin_and_columns;
use super::{Form, Query};

/// One phrase for each kind of change that drops its entry.
pub fn dependencies(query: &Query) -> Vec<String> {
    let document = &query.document;
    let table = document.table(document.root());
    let name = &table.resource.name;
    let mut phrases = match (document.form, &query.ids[..]) {
        (Form::List | Form::OnlyMatch, _) if table.is_precise => list_dependencies(query, name),
        (Form::Row, [key]) if !table.is_case_blind => {
            vec![format!("a change to the row {key} of {name}")]
        }
        (Form::Batch, _) if !table.is_case_blind => {
            vec![format!("a change to one of these rows of {name}")]
        }
        _ => vec![format!("any change to {name}")],
    };
    for (node, join) in document.nodes.iter().filter_map(|node| Some((node, node.join.as_ref()?))) {
        let (table, parent) = (document.table(node), document.table(&document.nodes[join.parent]));
        let (name, columns) = (&table.resource.name, join.columns.join(", "));
        phrases.push(if table.is_precise && join.has_one_spelling {
            format!(
                "a change to a row of {name} whose {columns} joins a row of {} that it shows",
                parent.resource.name
            )
        } else {
            format!("any change to {name}")
        });
    }
    phrases
}

fn list_dependencies(query: &Query, name: &str) -> Vec<String> {
    let (pin, columns) = pin_and_columns(query);
    let rows = match pin {
        Some((column, values)) => format!("a row of {name} whose {column} is {}", values.join(" or ")),
        None => format!("any row of {name}, as no filter pins the list to a value"),
    };
    let mut phrases =
        vec![format!("a change to a row of {name} that it shows"), format!("the coming or going of {rows}")];
    if !columns.is_empty() {
        phrases.push(format!("a change of {} in {rows}", columns.join(" or ")));
    }
    phrases
}
