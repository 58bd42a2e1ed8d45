//! A column's type as JSON, in the schemas that `/openapi.json` gives.

use serde_json::{Value, json};

use crate::limits::LONGEST_TEXT_KEY;
use crate::model::KeyKind;
use crate::postgres::{Column, ValueForm};

/// Postgres takes any text but NUL.
const NO_NUL: &str = "^[^\\u0000]*$";

#[derive(Clone, Copy, PartialEq)]
enum JsonKind {
    Integer,
    Number,
    Boolean,
    String,
    Any,
}

fn kind(column: &Column) -> JsonKind {
    match column.form.innermost() {
        ValueForm::Integer => JsonKind::Integer,
        ValueForm::Float | ValueForm::Numeric { .. } => JsonKind::Number,
        ValueForm::Boolean => JsonKind::Boolean,
        ValueForm::Json { .. }
        | ValueForm::Hstore
        | ValueForm::Custom
        | ValueForm::Composite(_)
        | ValueForm::Vector => JsonKind::Any,
        _ => JsonKind::String,
    }
}

/// A column's value in a reply.
pub fn served(column: &Column, as_string: bool) -> Value {
    let scalar = match kind(column) {
        _ if as_string => json!({ "type": "string" }),
        JsonKind::Integer => json!({ "type": "integer" }),
        JsonKind::Number => {
            json!({ "anyOf": [{ "type": "number" }, { "enum": ["NaN", "Infinity", "-Infinity"] }] })
        }
        _ => common(column),
    };
    wrap(column, scalar)
}

/// A column's value in a write.
pub fn written(column: &Column) -> Value {
    let scalar = match (kind(column), column.key_kind()) {
        (JsonKind::Integer, Some(range)) => json!({ "anyOf": [id(&range), { "type": "string" }] }),
        (JsonKind::Integer | JsonKind::Number, _) => json!({ "type": ["number", "string"] }),
        (JsonKind::String, _) if column.labels.is_empty() && column.base != "uuid" => {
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
    let mut key = id(&KeyKind::Text);
    key["maxLength"] = column.max_length().unwrap_or(LONGEST_TEXT_KEY).min(LONGEST_TEXT_KEY).into();
    wrap(column, key)
}

/// A column's value in a queued write, of which only the kind is judged at once.
pub fn queued(column: &Column) -> Value {
    let kinds = match kind(column) {
        _ if column.is_array => json!(["array", "null"]),
        JsonKind::Integer | JsonKind::Number => json!(["number", "string", "null"]),
        JsonKind::Boolean => json!(["boolean", "null"]),
        JsonKind::String => json!(["string", "null"]),
        JsonKind::Any => return json!({ "description": column.type_sql }),
    };
    json!({ "type": kinds, "description": column.type_sql })
}

fn common(column: &Column) -> Value {
    match kind(column) {
        JsonKind::Boolean => json!({ "type": "boolean" }),
        JsonKind::Any => json!({}),
        _ if !column.labels.is_empty() => json!({ "type": "string", "enum": column.labels }),
        _ if column.base == "uuid" => id(&KeyKind::Uuid),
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

pub fn id(kind: &KeyKind) -> Value {
    match kind {
        KeyKind::Integer { min, max } => json!({ "type": "integer", "minimum": min, "maximum": max }),
        KeyKind::Uuid => json!({ "type": "string", "format": "uuid" }),
        KeyKind::Date => json!({ "type": "string", "format": "date" }),
        KeyKind::Enum(labels) => json!({ "type": "string", "enum": labels }),
        KeyKind::Text => json!({
            "type": "string", "minLength": 1, "maxLength": LONGEST_TEXT_KEY, "pattern": NO_NUL,
            "description": format!("at most {LONGEST_TEXT_KEY} bytes of UTF-8"),
        }),
    }
}
