//! Puts names from the catalog into TOML, where each must stay a string or a comment.

use crate::postgres::Column;

/// A string on one line. JSON's escapes are all TOML's too, but JSON lets a DEL stand.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}

pub fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    format!("[{}]", names.into_iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", "))
}

pub fn columns<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    list(columns.into_iter().map(|column| &column.name))
}

/// The value of the setting `key`.
pub fn key(parts: &[Column]) -> String {
    match parts {
        [only] => quoted(&only.name),
        several => columns(several),
    }
}

/// One line, with its end.
pub fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(char::is_control, " "))
}
