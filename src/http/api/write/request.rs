//! Reads a write's headers and body, and refuses what can be told to be wrong without Postgres.

use axum::body::{Body, HttpBody};
use axum::http::header::{IF_MATCH, IF_NONE_MATCH};
use axum::http::{HeaderMap, HeaderName};
use serde_json::value::{RawValue, to_raw_value};

use super::body;
use crate::config::Method;
use crate::http::problem::Problem;
use crate::limits::MOST_BODY_BYTES;
use crate::model::{BadKey, Key, KeyKind, Precondition};
use crate::postgres::{Edit, Refusal, Shape, Target, ValueForm, Values, whole};
use crate::write::WriteRequest;

/// `target` says what the client may set, and what it is served.
pub async fn change(
    shape: &Shape,
    target: &Target,
    method: Method,
    key: Option<Key>,
    headers: &HeaderMap,
    body: Body,
) -> Result<WriteRequest, Problem> {
    let (mut values, mut memory) = (Values::new(), None);
    if method != Method::Delete {
        memory = Some(body::reserve(body.size_hint()).await?);
        let object = body::object(headers, body, MOST_BODY_BYTES).await?;
        values = object.ok_or_else(|| body::invalid("the body must be a JSON object".into()))?;
    }
    // A row that was read and sent back holds its own key.
    let parts = key.as_ref().map(|key| key.parts(target.key.len())).unwrap_or_default();
    for ((name, kind), part) in target.key.iter().zip(shape.key.kinds()).zip(parts) {
        if values
            .get(name)
            .is_some_and(|value| key_in(kind, value.get()).is_ok_and(|sent| sent.as_str() == part))
        {
            values.remove(name);
        }
    }
    for (name, value) in &mut values {
        let is_key = target.is_key(name);
        if target.is_writable(name) && !(is_key && method == Method::Put) {
            admit(shape, target, name, value)
                .map_err(|flaw| Problem::about(Refusal::InvalidValue, name, &flaw))?;
            continue;
        }
        // It holds its other columns too. Whether they are unchanged is seen once the row is locked.
        let has_one_spelling = is_key && shape.column(name).is_some_and(|column| !column.is_case_blind);
        let may_be_unchanged = key.is_some() && target.serves(name);
        if has_one_spelling && key.is_some() {
            let flaw = "is in the key, and differs from the id in the path";
            return Err(Problem::about(Refusal::NotWritable, name, flaw));
        }
        if !may_be_unchanged {
            let name: String = name.chars().take(64).collect();
            let writable: Vec<_> = target.writable().collect();
            let flaw = format!("cannot be set here; the writable columns are {writable:?}");
            return Err(Problem::about(Refusal::NotWritable, &name, &flaw));
        }
    }
    let edit =
        if method == Method::Patch && body::is_merge_patch(headers) { Edit::Merge } else { Edit::Replace };
    let (if_match, if_none_match) = (condition(headers, IF_MATCH), condition(headers, IF_NONE_MATCH));
    Ok(WriteRequest { method, key, values, edit, if_match, if_none_match, memory })
}

/// The value is judged again when it is applied, but a queued write's client hears of it only now.
fn admit(shape: &Shape, target: &Target, name: &str, value: &mut Box<RawValue>) -> Result<(), String> {
    let Some(column) = shape.column(name) else { return Ok(()) };
    column.form.literal(value, target.spelling(name))?;
    // So that 2.0 and 2 make one request, for its Idempotency-Key.
    if let (ValueForm::Integer, Some(Ok(respelled))) =
        (&column.form, whole(value.get()).as_ref().map(to_raw_value))
    {
        *value = respelled;
    }
    let mut key = target.key.iter().zip(shape.key.kinds());
    if let Some((_, kind)) = key.find(|(column, _)| *column == name)
        && value.get() != "null"
    {
        key_in(kind, value.get()).map_err(|flaw| format!("is the key, and {flaw}"))?;
    }
    Ok(())
}

fn condition(headers: &HeaderMap, name: HeaderName) -> Option<Precondition> {
    let lines: Vec<_> =
        headers.get_all(name).iter().map(|value| value.to_str().unwrap_or_default()).collect();
    (!lines.is_empty()).then(|| Precondition::parse(&lines.join(",")))
}

fn key_in(kind: &KeyKind, json: &str) -> Result<Key, BadKey> {
    let number = matches!(kind, KeyKind::Integer { .. }).then_some(json);
    kind.parse(serde_json::from_str::<String>(json).ok().as_deref().or(number).unwrap_or_default().as_bytes())
}

/// How much a counter is to move.
pub async fn amount(headers: &HeaderMap, body: Body) -> Result<i64, Problem> {
    if headers.contains_key(IF_MATCH) || headers.contains_key(IF_NONE_MATCH) {
        let detail = "a counter takes no If-Match or If-None-Match: use PATCH to set it on a condition";
        return Err(Problem::bad_header(detail));
    }
    let _memory = body::reserve(body.size_hint()).await?;
    let mut fields = body::object(headers, body, MOST_BODY_BYTES).await?.unwrap_or_default();
    let by = fields.remove("by").map_or(Some(1), |by| whole(by.get()));
    let detail = r#"the body must be {"by": N}, with a whole number of 1 or more"#;
    by.filter(|by| *by >= 1 && fields.is_empty())
        .ok_or_else(|| Problem::refusal(Refusal::InvalidValue, detail))
}
