//! Examples that a person can read, made from the columns' types and the configuration alone.
//!
//! They hold nothing from the database, as a description is often saved and passed on.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::cache::Failure;
use crate::http::problem::Problem;
use crate::model::{BadKey, Key, KeyKind};
use crate::postgres::{Column, Refusal, Shape, ValueForm};
use crate::query::ValueKind;

/// JavaScript keeps a number of up to this many digits exact.
const EXACT_DIGITS: usize = 15;
/// An integer key for a new row.
const NEW_ID: i64 = 30_000;
/// What a counter starts at, so that something can be taken from it.
pub const COUNTER: i64 = 10;

/// The key that examples read, which is likely to be a first row's.
pub fn key(shape: &Shape) -> Key {
    match shape.table.resource.min_id {
        Some(least) if least > 1 => Key::printed(&least.to_string()),
        _ => shape.key.sample(),
    }
}

/// One part of a key, as a parameter.
pub fn id(kind: &KeyKind, text: &str) -> Value {
    match (kind, text.parse::<i64>()) {
        (KeyKind::Integer { .. }, Ok(number)) if text.len() <= EXACT_DIGITS => number.into(),
        _ => text.into(),
    }
}

/// A made-up value for a column of a new row's key.
pub fn new_key(column: &Column) -> Value {
    match column.key_kind() {
        Some(KeyKind::Integer { .. }) => NEW_ID.into(),
        _ => value(column),
    }
}

/// A made-up value of the column's type.
pub fn value(column: &Column) -> Value {
    let scalar = match (column.form.innermost(), column.base.as_str()) {
        _ if !column.labels.is_empty() => json!(column.labels.first()),
        (ValueForm::Boolean, _) => json!(true),
        (ValueForm::Integer | ValueForm::Float | ValueForm::Numeric { .. }, _) => json!(1),
        (ValueForm::Json { .. } | ValueForm::Hstore, _) => json!({ "key": "value" }),
        (ValueForm::Composite(_), _) => json!({}),
        (_, "uuid") => json!("00000000-0000-4000-8000-000000000001"),
        (_, "date") => json!("2024-03-04"),
        (_, "time") => json!("09:30:00"),
        (_, "timetz") => json!("09:30:00+00"),
        (_, "timestamp") => json!("2024-03-04T09:30:00"),
        (_, "timestamptz") => json!("2024-03-04T09:30:00+00:00"),
        (_, "interval") => json!("01:30:00"),
        (_, "inet" | "cidr") => json!("192.0.2.0/24"),
        (_, "bytea") => json!("\\x00ff"),
        (ValueForm::Range(_), _) => json!("empty"),
        (ValueForm::Money | ValueForm::Unsigned { .. }, _) => json!("1"),
        _ => json!(text(column)),
    };
    if column.is_array { json!([scalar]) } else { scalar }
}

/// The same, as a reply gives it.
pub fn served(column: &Column, as_string: bool) -> Value {
    let text = |value: Value| if value.is_string() { value } else { value.to_string().into() };
    match value(column) {
        value if !as_string => value,
        Value::Array(items) => items.into_iter().map(text).collect(),
        value => text(value),
    }
}

fn text(column: &Column) -> String {
    let name = &column.name;
    let text = if name.contains("email") { "ann@example.org".into() } else { format!("example {name}") };
    text.chars().take(column.max_length().unwrap_or(usize::MAX)).collect()
}

/// A filter that a column of this kind takes.
pub fn filter(kind: &ValueKind) -> &'static str {
    match kind {
        ValueKind::Key(KeyKind::Integer { .. }) => "eq.1",
        ValueKind::Decimal | ValueKind::Float => "lt.100",
        ValueKind::Text { has_patterns: true, .. } => "ilike.*a*",
        ValueKind::Boolean => "is.true",
        ValueKind::Key(KeyKind::Date) | ValueKind::Timestamp | ValueKind::ZonedTimestamp => "gte.2024-03-04",
        ValueKind::Tsvector => "wfts.oak",
        _ => "not.is.null",
    }
}

/// The `examples` of an optional parameter. Swagger UI fills in the first, so that is empty: otherwise a read would be
/// sent with every filter at once.
pub fn offered(values: impl IntoIterator<Item = String>) -> Value {
    let numbered = values.into_iter().zip(1..);
    let examples =
        numbered.map(|(value, n)| (format!("example{n}"), json!({ "summary": value, "value": value })));
    [("none".into(), json!({ "summary": "none", "value": "" }))].into_iter().chain(examples).collect()
}

/// A problem that is answered with this status.
pub fn problem(status: StatusCode) -> Value {
    let problem = match status.as_u16() {
        400 => BadKey::Uuid.into(),
        401 => Problem::no_token(),
        403 => Problem::read_only_token(),
        404 => Problem::no_row(),
        406 => Problem::new(status, "not_one_row", "one row was asked for, and 2 match"),
        409 => Problem::refusal(Refusal::Conflict, "another row has this value"),
        412 => Problem::refusal(Refusal::PreconditionFailed, "the row has changed since it was read"),
        413 => Problem::new(status, "body_too_large", "a body holds at most 1 MiB"),
        415 => Problem::new(status, "unsupported_media_type", "send the body as application/json"),
        416 => Problem::new(status, "offset_too_large", "the offset is above the count"),
        422 => Problem::about(Refusal::InvalidValue, "quantity", "must be a whole number"),
        429 => Problem::rate_limited(0),
        _ => Failure::Postgres.into(),
    };
    problem.to_json()
}
