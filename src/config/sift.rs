//! Reads each setting by itself, so that one that cannot be read hides no other.

use ::config::{ConfigError, Map, Value};

use super::Config;
use crate::model::nearest;

pub type TomlTable = Map<String, Value>;

const READERS: &str = r#"say who may read, with read = "public", "service", "user", "owner" or "policy""#;

/// What the deserialiser's error holds, and what to tell the user. None quotes the value.
const WORDINGS: &[(&str, &str)] = &[
    ("enum Access", READERS),
    ("enum Method", r#"the methods are "GET", "POST", "PUT", "PATCH" and "DELETE""#),
    ("enum WritePolicy", r#"use "invalidate", "through" or "behind""#),
    ("enum Consistency", r#"use "bounded" or "strict""#),
    ("enum Pooler", r#"use "auto", "transaction" or "none""#),
    ("enum LogFormat", r#"use "text" or "json""#),
    ("enum LogLevel", r#"use "error", "warn", "info" or "debug""#),
    ("a duration", r#"write a duration, with a unit and quotes, as in "300s" or "5m""#),
    ("byte size", r#"write a size, with a unit and quotes, as in "64MiB""#),
    ("socket address", r#"write an IP address and a port, as in "127.0.0.1:8080""#),
    ("struct MemberTable", r#"write it as { table = "memberships", user = "user_id", group = "org_id" }"#),
    ("struct Dependency", r#"write each table as { table = "reviews", column = "product_id" }"#),
    ("expected a key", "write a column's name in quotes, a list of them, or false for lists without a key"),
    ("a list or a star", r#"write a list in brackets, as in ["a", "b"], or "*" for all"#),
    ("a column's name", "write a column's name in quotes, or a list of them"),
    ("a secret", "write a secret in quotes, or a list of them"),
    ("expected a sequence", r#"write a list in brackets, as in ["a", "b"]"#),
    ("expected a map", r#"write a table in braces, as in { name = "value" }"#),
    ("expected a boolean", "write true or false"),
    ("expected a string", "write one text, in quotes"),
    ("expected a floating", "write a number, as in 0.2"),
    ("nonzero", "write a whole number above 0"),
    ("unsigned", "write a whole number that is neither negative nor too large"),
    ("integer", "write a whole number"),
];

/// What was taken out of the settings, and why.
#[derive(Default)]
pub struct Sifted {
    pub faults: Vec<String>,
    /// The dotted name of each section that lost a setting, with that setting.
    pub lost: Vec<(String, String)>,
}

impl Sifted {
    /// Leaves in `settings` only what can be read. A misspelt name is taken for the one that was meant.
    pub fn of(settings: &mut TomlTable) -> Self {
        let mut sifted = Self::default();
        sifted.sift(&[], settings);
        sifted
    }

    /// `path` names the section that `table` is.
    fn sift(&mut self, path: &[&str], table: &mut TomlTable) {
        let mut names: Vec<_> = table.keys().cloned().collect();
        names.sort();
        for name in names {
            let Some(value) = table.remove(&name) else { continue };
            let Some(name) = self.known_name(path, name, table) else { continue };
            match self.readable(&[path, &[&name]].concat(), value) {
                Some(value) => drop(table.insert(name, value)),
                None => self.lost.push((path.join("."), name)),
            }
        }
        for (name, stand_in, advice) in required(path) {
            let setting = (path.join("."), name.to_owned());
            let is_needed = name != "columns" || !table.contains_key("function");
            if is_needed && !table.contains_key(name) && !self.lost.contains(&setting) {
                self.faults.push(format!("{}.{name} is missing: {advice}", setting.0));
                self.lost.push(setting);
            }
            table.entry(name.into()).or_insert(stand_in);
        }
    }

    /// `name`, or the name that it stands for, unless `others` have that too.
    fn known_name(&mut self, path: &[&str], name: String, others: &TomlTable) -> Option<String> {
        let full = [path, &[&name]].concat();
        let error = try_alone(&full, TomlTable::new().into()).err().unwrap_or_default();
        let Some(known) = known_names(&error) else { return Some(name) };
        let kind = if path.is_empty() { "section" } else { "setting" };
        self.faults.push(format!("{} is not a {kind}: {}", full.join("."), choices(&name, &known)));
        nearest(&name, known).filter(|meant| !others.contains_key(*meant)).map(str::to_owned)
    }

    fn readable(&mut self, path: &[&str], value: Value) -> Option<Value> {
        let name = path.join(".");
        if !matches!(path, [_] | ["resources", _]) {
            let Err(error) = try_alone(path, value.clone()) else { return Some(value) };
            self.faults.push(format!("{name}: {}", reword(&error)));
            return None;
        }
        let Ok(mut section) = value.into_table() else {
            self.faults.push(format!("{name} must be a section: put its settings under [{name}]"));
            return None;
        };
        self.sift(path, &mut section);
        Some(section.into())
    }

    /// Whether `fault` may only follow from a setting that was taken out.
    pub fn may_have_caused(&self, fault: &str) -> bool {
        self.lost.iter().any(|(section, setting)| match fault.strip_prefix(&format!("{section}: ")) {
            Some(rest) => rest.split([' ', ':', ',']).any(|word| word == setting),
            None => fault.contains(&format!("{section}.{setting}")),
        })
    }
}

/// The settings that the section at `path` must have, each with a stand-in and with what to do.
fn required(path: &[&str]) -> Vec<(&'static str, Value, &'static str)> {
    match path {
        ["resources", _] => vec![
            ("columns", Vec::<Value>::new().into(), "list the columns to serve"),
            ("read", "public".into(), READERS),
        ],
        _ => Vec::new(),
    }
}

/// Reads a configuration that has only `value`, at `path`.
fn try_alone(path: &[&str], mut value: Value) -> Result<(), String> {
    for (depth, name) in path.iter().enumerate().rev() {
        let stand_ins = required(&path[..depth]).into_iter();
        let mut section: TomlTable =
            stand_ins.map(|(name, stand_in, _)| (name.to_owned(), stand_in)).collect();
        section.insert((*name).into(), value);
        value = section.into();
    }
    value.try_deserialize::<Config>().map(drop).map_err(|error| without_value(&error))
}

/// The error's text without the value, which may be a secret, and without its place.
fn without_value(error: &ConfigError) -> String {
    match error {
        ConfigError::At { error, .. } => without_value(error),
        ConfigError::Type { expected, .. } => format!("expected {expected}"),
        ConfigError::NotFound(path) => {
            format!("{} is missing", path.rsplit(['.', ']']).next().unwrap_or_default())
        }
        ConfigError::Message(text) if text.starts_with("invalid ") && text.contains(", expected ") => {
            format!("expected {}", text.rsplit(", expected ").next().unwrap_or_default())
        }
        other => other.to_string(),
    }
}

/// The names that would have been known, if `error` is about an unknown one.
fn known_names(error: &str) -> Option<Vec<&str>> {
    let (_, known) = error.strip_prefix("unknown field")?.rsplit_once(", expected ")?;
    Some(known.split('`').skip(1).step_by(2).collect())
}

fn choices(name: &str, known: &[&str]) -> String {
    match nearest(name, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("expected one of `{}`", known.join("`, `")),
    }
}

fn reword(error: &str) -> String {
    if let Some(known) = known_names(error) {
        let name = error.split('`').nth(1).unwrap_or_default();
        return format!("it takes no `{name}`: {}", choices(name, &known));
    }
    WORDINGS.iter().find(|(sign, _)| error.contains(sign)).map_or(error, |(_, wording)| wording).into()
}
