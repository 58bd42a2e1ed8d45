//! The function of a table's trigger, as SQL.
//!
//! It runs inside the application's transactions, so it must never fail one. It runs with its owner's
//! rights, so it must never call code that a table's owner or a writer chose: it uses no cast, and finds
//! nothing by the search path. A fixed search path would be simpler, and would double the cost of a COPY.

use super::SourceId;
use super::layout::{ANY_UPDATE, Compared, Layout, LoggedValue, Printing};
use crate::limits::LONGEST_TEXT_KEY;
use crate::postgres::{Column, quote};

/// A value of more bytes than this may be stored apart from its row. It counts as changed, unread.
const LARGE: usize = 2000;

/// A function takes at most a hundred arguments, and there is a slash between each two parts.
const MOST_PARTS: usize = 50;

/// Holds for 127 changes in 128.
const IS_UNCOUNTED: &str = "pg_catalog.get_byte(pg_catalog.timestamptz_send(pg_catalog.clock_timestamp()), 7) OPERATOR(pg_catalog.>) 1";

/// The layout of the function that has this `text`, unless someone has changed what it does.
pub(super) fn layout_of(text: &str, source: SourceId) -> Option<Layout> {
    let comment = text.trim_start().lines().next()?.strip_prefix("--")?;
    let layout: Layout = serde_json::from_str(comment).ok()?;
    text.split_whitespace().eq(body(&layout, source).split_whitespace()).then_some(layout)
}

pub(super) fn create_sql(layout: &Layout, source: SourceId) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION levee.{}() RETURNS trigger\nLANGUAGE plpgsql {} AS {};\n",
        source.trigger_name(),
        attributes(layout),
        quote::text(&body(layout, source))
    )
}

/// Spelled as `sql/triggers.sql` reads them back.
pub(super) fn attributes(layout: &Layout) -> &'static str {
    let has_date = layout.values.iter().any(|value| value.printing == Printing::Date);
    if has_date { "SECURITY DEFINER SET DateStyle=iso" } else { "SECURITY DEFINER" }
}

fn body(layout: &Layout, source: SourceId) -> String {
    let mut bits = Vec::new();
    if layout.logs_every_update || layout.groups.is_empty() {
        bits.push(format!("{}::bigint", if layout.logs_every_update { ANY_UPDATE } else { 0 }));
    }
    for (place, group) in layout.groups.iter().enumerate() {
        bits.push(format!("CASE WHEN {} THEN {}::bigint ELSE 0 END", differs(group), Layout::bit(place)));
    }
    format!(
        include_str!("sql/capture.sql"),
        layout = serde_json::to_string(layout).unwrap_or_default(),
        source = source.0,
        changed = bits.join("\n            OPERATOR(pg_catalog.|) "),
        is_uncounted = IS_UNCOUNTED,
        before = printed_values("OLD", &layout.values),
        after = printed_values("NEW", &layout.values),
    )
}

/// The values of `columns` in `row`, just as a trigger logs them.
pub fn printed<'a>(row: &str, columns: impl Iterator<Item = &'a Column>) -> String {
    printed_values(row, &columns.map(LoggedValue::of).collect::<Vec<_>>())
}

/// They are spelled like the parts of a composite key. NULL is printed as nothing.
fn printed_values(row: &str, values: &[LoggedValue]) -> String {
    let print = |value: &LoggedValue| {
        let column = format!("{row}.{}", quote::ident(&value.name));
        let text = match value.printing {
            Printing::Plain | Printing::Date => return column,
            Printing::Text => format!("pg_catalog.concat({column})"),
            Printing::Padded => format!("pg_catalog.rtrim(pg_catalog.concat({column}))"),
        };
        quote::key_part(&format!("pg_catalog.left({text}, {})", LONGEST_TEXT_KEY + 1))
    };
    let concat = |parts: &[String]| format!("pg_catalog.concat({})", parts.join(", '/', "));
    let parts: Vec<_> = values.iter().map(print).collect();
    match parts.len() {
        0 => "NULL".into(),
        1..=MOST_PARTS => concat(&parts),
        _ => concat(&parts.chunks(MOST_PARTS).map(concat).collect::<Vec<_>>()),
    }
}

/// Compares the stored bytes, which works for every type.
fn differs(group: &[Compared]) -> String {
    let field = |row: &str, column: &Compared| format!("{row}.{}", quote::ident(&column.name));
    let mut tests = Vec::new();
    for column in group.iter().filter(|column| column.may_be_large) {
        tests.push(format!(
            "pg_catalog.pg_column_size({}) OPERATOR(pg_catalog.>) {LARGE}",
            field("NEW", column)
        ));
    }
    let [old, new] = ["OLD", "NEW"].map(|row| quote::list(group.iter().map(|column| field(row, column))));
    tests.push(format!("pg_catalog.record_image_ne(ROW({old}), ROW({new}))"));
    tests.join("\n                OR ")
}
