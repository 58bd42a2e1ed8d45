//! `levee init`: a configuration for some tables, from the catalog.

use std::fmt::Write;

use anyhow::{Context, bail, ensure};

use crate::config::Config;
use crate::model::KeyKind;
use crate::postgres::{Column, Index, Postgres, Relation, RelationKind};

/// A column is left out if its name holds one of these.
const SECRET_PARTS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "apikey",
    "privatekey",
    "accesskey",
    "authkey",
    "signingkey",
    "cardnumber",
    "creditcard",
    "recoverycode",
    "backupcode",
    "resetcode",
    "sessionkey",
    "sessionid",
    "sessiondata",
    "socialsecurity",
    "encrypted",
];
/// Or if one of its words is among these.
const SECRET_WORDS: &[&str] = &[
    "pwd", "pw", "pass", "hash", "digest", "salt", "ssn", "otp", "totp", "mfa", "pin", "cvv", "cvc", "iban",
];

const HEAD: &str = "\
# Choose `read` for each resource, then run: levee serve --config THIS_FILE

[database]
# The URL comes from DATABASE_URL, so that no password is kept here.

# Redis is optional. Set REDIS_URL for several gateways to share what they load.
";

pub async fn run(tables: &[String]) -> anyhow::Result<()> {
    let url = std::env::var("DATABASE_URL")
        .context("set DATABASE_URL, as in postgres://user:password@host/database")?;
    let postgres = Postgres::connect(&Config::parse("", [("DATABASE_URL".to_owned(), url)])?).await?;
    let (mut text, mut names) = (HEAD.to_owned(), vec!["docs".to_owned()]);
    for table in tables {
        let (family, columns, indexes) = postgres.catalog.describe(table).await?;
        let Some(root) = family.first() else {
            bail!(
                "there is no table or view {table:?}: write it as the catalog spells it, or as schema.table"
            );
        };
        let key = choose_key(root, &columns, &indexes)?;
        let name = resource_name(root, &names);
        let (id, key_setting) = match key[..] {
            [only] => ("id".into(), quoted(&only.name)),
            _ => {
                let names: Vec<_> = key.iter().map(|column| column.name.escape_debug().to_string()).collect();
                (names.join("}/{"), format!("[{}]", list(&key)))
            }
        };
        writeln!(text, "\n[resources.{name}]   # serves /{name}/{{{id}}}")?;
        writeln!(text, "table = {}\nkey = {key_setting}", quoted(table))?;
        write_columns(&mut text, &columns, &key)?;
        writeln!(
            text,
            "# Who may read: \"public\" (anyone), \"service\" (a token), \"user\" (a JWT) or \"owner\"."
        )?;
        writeln!(text, "# read = \"public\"")?;
        if family
            .iter()
            .any(|relation| matches!(relation.kind, RelationKind::Materialized | RelationKind::Foreign))
        {
            writeln!(text, "capture = false   # no trigger can see its changes, so they show after the TTL")?;
        } else if root.kind == RelationKind::View {
            write_dependencies(&mut text, &postgres, &family, key[0]).await?;
        }
        names.push(name);
    }
    print!("{text}");
    Ok(())
}

fn choose_key<'a>(
    root: &Relation,
    columns: &'a [Column],
    indexes: &[Index],
) -> anyhow::Result<Vec<&'a Column>> {
    let usable =
        |name: &String| columns.iter().find(|column| column.name == *name && column.key_kind().is_some());
    let whole = || indexes.iter().filter(|index| index.predicate.is_none());
    let unique = whole().filter(|index| index.is_unique);
    let unique = unique.filter_map(|index| index.columns.iter().map(usable).collect::<Option<Vec<_>>>());
    let shortest_unique = unique.min_by_key(Vec::len);
    let one_column = match root.kind {
        RelationKind::View | RelationKind::Foreign => {
            let is_id = |column: &&Column| {
                matches!(column.key_kind(), Some(KeyKind::Integer { .. } | KeyKind::Uuid | KeyKind::Text))
            };
            columns.iter().filter(is_id).min_by_key(|column| column.name != "id")
        }
        RelationKind::Partitioned => whole().find_map(|index| usable(index.columns.first()?)),
        RelationKind::Table | RelationKind::Materialized => None,
    };
    shortest_unique.or(one_column.map(|column| vec![column])).with_context(|| {
        format!("{root} has no unique index on integer, uuid, text, date or enum columns to serve as its key")
    })
}

fn list(columns: &[&Column]) -> String {
    columns.iter().map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ")
}

fn resource_name(root: &Relation, taken: &[String]) -> String {
    let words: Vec<_> = root
        .name
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let mut name = if words.is_empty() { "rows".into() } else { words.join("_").to_lowercase() };
    while taken.contains(&name) {
        name.push_str("_2");
    }
    name
}

fn write_columns(text: &mut String, columns: &[Column], key: &[&Column]) -> anyhow::Result<()> {
    let (secret, served): (Vec<_>, Vec<_>) = columns.iter().partition(|column| looks_secret(&column.name));
    ensure!(
        !served.is_empty(),
        "every column beside {} looks secret: write this resource by hand",
        list(key)
    );
    writeln!(text, "columns = [{}]", list(&served))?;
    if !secret.is_empty() {
        writeln!(text, "# Left out, as they look secret: {}", list(&secret))?;
    }
    if key.iter().any(|column| looks_secret(&column.name)) {
        writeln!(text, "# The key looks secret too, and it would stand in URLs and in Redis.")?;
    }
    let wide: Vec<_> =
        served.into_iter().filter(|column| ["int8", "numeric"].contains(&column.base.as_str())).collect();
    if !wide.is_empty() {
        writeln!(text, "# as_string = [{}]   # if JavaScript would round them", list(&wide))?;
    }
    Ok(())
}

async fn write_dependencies(
    text: &mut String,
    postgres: &Postgres,
    family: &[Relation],
    key: &Column,
) -> anyhow::Result<()> {
    let scans = postgres.catalog.keyed_scans(&family[0], key).await?;
    writeln!(
        text,
        "# A change to a row invalidates the id in `column`. Without one it invalidates every id."
    )?;
    writeln!(text, "depends_on = [")?;
    for table in family.iter().filter(|relation| relation.is_read && relation.is_table()) {
        let (parts, columns, _) = postgres.catalog.describe(&table.to_string()).await?;
        let own: Vec<_> = scans
            .iter()
            .filter(|scan| parts.iter().any(|part| part.schema == scan.schema && part.name == scan.table))
            .collect();
        let holds_key = |column: &&Column| {
            column.is_spelled_like(key)
                && !own.is_empty()
                && own.iter().all(|scan| scan.columns.contains(&column.name))
        };
        let column =
            columns.iter().find(holds_key).map(|column| format!(", column = {}", quoted(&column.name)));
        writeln!(text, "  {{ table = {}{} }},", quoted(&table.to_string()), column.unwrap_or_default())?;
    }
    Ok(writeln!(text, "]")?)
}

fn looks_secret(column: &str) -> bool {
    let mut spaced = String::new();
    for (before, letter) in [' '].into_iter().chain(column.chars()).zip(column.chars()) {
        spaced.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
    }
    let joined = spaced.replace(' ', "");
    SECRET_PARTS.iter().any(|part| joined.contains(part))
        || spaced.split(' ').any(|word| SECRET_WORDS.contains(&word))
}

/// A TOML string on one line. JSON's escapes are all TOML's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_their_lookalikes() {
        for name in
            ["password_hash", "passwordHash", "API_KEY", "resetToken", "pin", "userSSN", "otp2", "pw_salt"]
        {
            assert!(looks_secret(name), "{name}");
        }
        for name in ["id", "shipping", "hashtag", "passenger", "key", "footprint", "email"] {
            assert!(!looks_secret(name), "{name}");
        }
    }
}
