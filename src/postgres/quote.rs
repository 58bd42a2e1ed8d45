//! The one place where names become SQL. What clients send is always bound, never quoted.

pub fn ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn qualified(outer: &str, name: &str) -> String {
    format!("{}.{}", ident(outer), ident(name))
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// Holds if all of `tests` do.
pub fn all(tests: Vec<String>) -> String {
    if tests.is_empty() { "true".into() } else { tests.join(" AND ") }
}

/// The operator `sign` for the type `type_sql`. A `citext` outside the search path would get that of text.
pub fn operator(type_sql: &str, sign: &str) -> String {
    match type_sql.strip_suffix(".citext") {
        Some(schema) => format!("OPERATOR({schema}.{sign})"),
        None => sign.into(),
    }
}

/// A constant that means the same under any settings.
pub fn text(value: &str) -> String {
    let mut tag = "levee".to_owned();
    while value.contains(&format!("${tag}")) {
        tag.push('_');
    }
    format!("${tag}${value}${tag}$")
}

/// The text expression `sql`, escaped as a part of a composite key is.
pub fn key_part(sql: &str) -> String {
    // A collation that is blind to case cannot search.
    format!("pg_catalog.replace(pg_catalog.replace({sql} COLLATE pg_catalog.\"C\", '%', '%25'), '/', '%2F')")
}

/// The text expressions `parts`, escaped and with slashes between them. It is NULL if any is.
pub fn key_parts(parts: impl IntoIterator<Item = String>) -> String {
    format!("({})", parts.into_iter().map(|part| key_part(&part)).collect::<Vec<_>>().join(" || '/' || "))
}
