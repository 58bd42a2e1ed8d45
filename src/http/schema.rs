//! A column's type as JSON: the schema that `/openapi.json` gives, and the check that writes pass.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::key::{KeyKind, MAX_TEXT_KEY};
use crate::postgres::Column;

/// Postgres takes any text but NUL.
const NO_NUL: &str = "^[^\\u0000]*$";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Integer,
    Number,
    Boolean,
    String,
    Any,
}

fn kind(column: &Column) -> Kind {
    match column.base.as_str() {
        "int2" | "int4" | "int8" => Kind::Integer,
        "numeric" | "float4" | "float8" => Kind::Number,
        "bool" => Kind::Boolean,
        // The last three have a cast to JSON, by which Postgres renders them.
        "json" | "jsonb" | "hstore" | "geometry" | "geography" => Kind::Any,
        _ if column.is_composite => Kind::Any,
        _ => Kind::String,
    }
}

/// Checks a value for what Postgres would change without a word: it would store an object's source
/// in a text column, take 1 for true, and cut spaces off text that is too long. It also refuses 2.0
/// for an integer, which JSON does not tell from 2, so that is respelled.
pub fn admit(column: &Column, value: &mut Box<RawValue>) -> Result<(), String> {
    let (starts, expected) = match kind(column) {
        _ if column.is_array => ("[", "an array"),
        Kind::Integer | Kind::Number => ("-0123456789\"", "a number"),
        Kind::Boolean => ("tf", "true or false"),
        Kind::String => ("\"", "a string"),
        Kind::Any => return Ok(()),
    };
    if value.get() != "null" && !value.get().starts_with(|first| starts.contains(first)) {
        return Err(format!("takes {expected}"));
    }
    if let Some(most) = column.max_length().filter(|_| column.base == "varchar")
        && let Ok(text) = serde_json::from_str::<String>(value.get())
        && text.chars().count() > most
        && text.trim_end_matches(' ').chars().count() <= most
    {
        return Err(format!("takes at most {most} characters"));
    }
    if let Some(respelled) = whole(value.get())
        .filter(|_| kind(column) == Kind::Integer)
        .and_then(|number| to_raw_value(&number).ok())
    {
        *value = respelled;
    }
    Ok(())
}

/// The integer that the JSON text `number` stands for.
pub fn whole(number: &str) -> Option<i64> {
    let (digits, fraction) = number.split_once('.').unwrap_or((number, ""));
    digits.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

/// A column's value in a reply.
pub fn served(column: &Column, as_string: bool) -> Value {
    let scalar = match kind(column) {
        _ if as_string => json!({ "type": "string" }),
        Kind::Integer => json!({ "type": "integer" }),
        Kind::Number => {
            json!({ "anyOf": [{ "type": "number" }, { "enum": ["NaN", "Infinity", "-Infinity"] }] })
        }
        _ => common(column),
    };
    wrap(column, scalar)
}

/// A column's value in a write.
pub fn written(column: &Column) -> Value {
    let scalar = match (kind(column), column.key_kind()) {
        (Kind::Integer, Some(range)) => json!({ "anyOf": [id(range), { "type": "string" }] }),
        (Kind::Integer | Kind::Number, _) => json!({ "type": ["number", "string"] }),
        (Kind::String, _) if column.labels.is_empty() && column.base != "uuid" => {
            let mut text = json!({ "type": "string", "pattern": NO_NUL });
            column.max_length().inspect(|most| text["maxLength"] = (*most).into());
            text
        }
        _ => common(column),
    };
    wrap(column, scalar)
}

/// A text key in a write.
pub fn written_key(column: &Column) -> Value {
    let mut key = id(KeyKind::Text);
    key["maxLength"] = column.max_length().unwrap_or(MAX_TEXT_KEY).min(MAX_TEXT_KEY).into();
    wrap(column, key)
}

/// A column's value in a queued write, of which only the kind is judged at once.
pub fn queued(column: &Column) -> Value {
    let kinds = match kind(column) {
        _ if column.is_array => json!(["array", "null"]),
        Kind::Integer | Kind::Number => json!(["number", "string", "null"]),
        Kind::Boolean => json!(["boolean", "null"]),
        Kind::String => json!(["string", "null"]),
        Kind::Any => return json!({ "description": column.type_sql }),
    };
    json!({ "type": kinds, "description": column.type_sql })
}

fn common(column: &Column) -> Value {
    match kind(column) {
        Kind::Boolean => json!({ "type": "boolean" }),
        Kind::Any => json!({}),
        _ if !column.labels.is_empty() => json!({ "type": "string", "enum": column.labels }),
        _ if column.base == "uuid" => id(KeyKind::Uuid),
        _ => json!({ "type": "string" }),
    }
}

fn wrap(column: &Column, mut schema: Value) -> Value {
    let absent = json!({ "type": "null" });
    if column.is_array {
        // Any array may hold NULLs, and have more dimensions.
        schema = json!({ "type": "array", "items": { "anyOf": [schema, absent, { "type": "array", "items": {} }] } });
    }
    if column.is_nullable {
        schema = json!({ "anyOf": [schema, absent] });
    }
    schema["description"] = column.type_sql.clone().into();
    schema
}

pub fn id(kind: KeyKind) -> Value {
    match kind {
        KeyKind::Integer { min, max } => json!({ "type": "integer", "minimum": min, "maximum": max }),
        KeyKind::Uuid => json!({ "type": "string", "format": "uuid" }),
        KeyKind::Text => json!({
            "type": "string", "minLength": 1, "maxLength": MAX_TEXT_KEY, "pattern": NO_NUL,
            "description": format!("at most {MAX_TEXT_KEY} bytes of UTF-8"),
        }),
    }
}
