//! The one place where names become SQL. Values are always bound, never quoted.

pub fn ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn qualified(outer: &str, name: &str) -> String {
    format!("{}.{}", ident(outer), ident(name))
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
