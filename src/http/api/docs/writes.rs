//! The operations that write a resource, in `/openapi.json`.
//!
//! None has an example of an id, so no row is changed until the reader has named it.

use serde_json::{Map, Value, json};

use super::openapi::{content, header, problems, reference};
use super::resource::ResourceDocs;
use super::{examples, schema};
use crate::config::{Method, WritePolicy};
use crate::limits::LONGEST_IDEMPOTENCY_KEY;
use crate::model::{Key, KeyKind};
use crate::postgres::Column;

const WRITE_ERRORS: &[u16] = &[400, 401, 403, 404, 409, 412, 413, 415, 422, 429, 503];

/// Whether `method` is described as a user sends it. If both may, the holder of `auth.token` sees their own form.
fn is_users(docs: &ResourceDocs, method: Method) -> bool {
    docs.resource.allows_users(method) && !(docs.caller.may_write() && docs.resource.allows(method))
}

fn is_queued(docs: &ResourceDocs, method: Method) -> bool {
    docs.resource.write == WritePolicy::Behind && !is_users(docs, method)
}

pub(super) fn describe(docs: &ResourceDocs, paths: &mut Value) {
    let name = &docs.resource.name;
    let services = docs.resource.methods.iter().filter(|_| docs.sees_rows);
    for &method in services.chain(&docs.resource.user_methods) {
        let (verb, summary, statuses): (_, _, &[&str]) = match method {
            Method::Get => continue,
            Method::Post => ("create", "Create a row", &["201"]),
            Method::Put => ("replace", "Set every writable column, or create the row", &["200", "201"]),
            Method::Patch => ("update", "Set some columns", &["200"]),
            Method::Delete => ("delete", "Delete a row", &[]),
        };
        let mut responses = problems(WRITE_ERRORS);
        if is_queued(docs, method) {
            responses["202"] = content("Queued", reference("_Write"));
        } else if method == Method::Delete {
            responses["204"] = json!({ "description": "Deleted" });
        } else {
            if !is_users(docs, method) || docs.resource.is_read_by_users() {
                statuses.iter().for_each(|status| responses[status] = content("The row", reference(name)));
            }
            responses["204"] = json!({ "description": "Written, and there is no row to show" });
        }
        let (mut path, mut id, mut parameters) = (format!("/{name}"), Vec::new(), vec![idempotency_key()]);
        if method != Method::Post {
            (path, id) = (docs.row_path(), docs.id(None));
            parameters.extend(preconditions(method));
        }
        let mut operation = docs.operation(verb, summary, [id, parameters.clone()].concat(), responses);
        if is_users(docs, method) {
            operation["description"] = "Needs a user's JWT, and writes only rows that are theirs.".into();
        }
        if method != Method::Delete {
            let values = body_schema(docs, method);
            let example = example_body(docs, method, &values);
            operation["requestBody"] = content("The columns to set", values);
            operation["requestBody"]["content"]["application/json"]["example"] = example;
            operation["requestBody"]["required"] = true.into();
        }
        if method == Method::Patch {
            let forms = &mut operation["requestBody"]["content"];
            forms["application/merge-patch+json"] = forms["application/json"].clone();
        }
        let method_name = method.as_str().to_lowercase();
        if let Some(own_path) = docs.own_path().filter(|_| method != Method::Post && is_users(docs, method)) {
            let mut own = operation.clone();
            own["operationId"] = format!("{verb}_own_{name}").into();
            own["summary"] = format!("{summary}: your own").into();
            own["parameters"] = parameters.into();
            paths[own_path][&method_name] = own;
        }
        paths[path][&method_name] = operation;
    }
}

/// The example of a PUT only creates a row, as it would undo every change to one that is there.
fn preconditions(method: Method) -> [Value; 2] {
    let [if_match, mut if_none_match] =
        ["If-Match", "If-None-Match"].map(|name| header(name, json!({ "type": "string" })));
    if method == Method::Put {
        if_none_match["example"] = "*".into();
        if_none_match["description"] =
            "With `*`, a row is only created. To replace one, clear this, and give its ETag as If-Match."
                .into();
    }
    [if_match, if_none_match]
}

/// A body that fits the schema `values`. It has the required columns and the counters, or else one column that is not
/// in the key.
fn example_body(docs: &ResourceDocs, method: Method, values: &Value) -> Value {
    let is_key = |column: &Column| docs.resource.key.contains(&column.name);
    let is_settable = |column: &&Column| {
        let described = &values["properties"][&column.name];
        let is_filled = is_users(docs, method) && docs.resource.owner.as_ref() == Some(&column.name);
        described.is_object() && described["readOnly"].is_null() && !is_filled
    };
    let is_counter = |column: &Column| docs.resource.counters.contains(&column.name);
    let settable = docs.shape.columns.iter().filter(is_settable);
    let mut chosen: Vec<_> = settable
        .clone()
        .filter(|column| method != Method::Patch && (column.is_required() || is_counter(column)))
        .collect();
    if chosen.is_empty() {
        // Text is the least likely to break a foreign key or a check.
        let spare = settable.filter(|column| !is_key(column));
        chosen.extend(spare.min_by_key(|column| column.key_kind() != Some(KeyKind::Text)));
    }
    let value = |column| match column {
        _ if is_key(column) => examples::new_key(column),
        _ if is_counter(column) => examples::COUNTER.into(),
        _ => examples::value(column),
    };
    chosen.into_iter().map(|column| (column.name.clone(), value(column))).collect()
}

fn body_schema(docs: &ResourceDocs, method: Method) -> Value {
    let (is_users, is_queued) = (is_users(docs, method), is_queued(docs, method));
    let describe = |column: &Column| match is_queued {
        _ if docs.resource.key.contains(&column.name) && column.key_kind() == Some(KeyKind::Text) => {
            schema::written_key(column)
        }
        true => schema::queued(column),
        false => schema::written(column),
    };
    let is_settable = |name: &&String| method != Method::Put || !docs.resource.key.contains(name);
    let may_send = docs.caller.may_write() || is_users && docs.caller.is_user();
    let is_shown = |name: &&String| may_send || docs.resource.columns.contains(name);
    let writable =
        if is_users { docs.resource.settable_by_users(method) } else { docs.resource.writable.clone() };
    let columns =
        writable.iter().filter(is_settable).filter(is_shown).filter_map(|name| docs.shape.column(name));
    // A user's only owner is filled in.
    let is_filled = |column: &Column| is_users && docs.resource.owner.as_ref() == Some(&column.name);
    let is_whole = !is_queued && method != Method::Patch;
    let required = columns.clone().filter(|column| is_whole && column.is_required() && !is_filled(column));
    let mut properties: Map<_, _> = columns.map(|column| (column.name.clone(), describe(column))).collect();
    // A row that was read may be sent back whole.
    let is_read = !is_users || docs.resource.is_read_by_users();
    for name in docs.resource.columns.iter().filter(|_| is_read && method != Method::Post) {
        let unchanged = json!({ "readOnly": true, "description": "only the value that the row has" });
        properties.entry(name).or_insert(unchanged);
    }
    json!({
        "type": "object",
        "properties": properties,
        "required": required.map(|column| &column.name).collect::<Vec<_>>(),
        "additionalProperties": false,
    })
}

pub(super) fn describe_counters(docs: &ResourceDocs, paths: &mut Value) {
    let by = schema::id(&KeyKind::Integer { min: 1, max: i64::MAX });
    let body = json!({ "type": "object", "properties": { "by": by }, "additionalProperties": false, "examples": [{ "by": 1 }] });
    for column in &docs.resource.counters {
        let kind = if docs.resource.as_string.contains(column) { "string" } else { "integer" };
        let value =
            json!({ "type": "object", "properties": { column: { "type": kind } }, "required": [column] });
        for (verb, summary) in
            [("increment", "Add to a counter"), ("decrement", "Take from a counter, never below zero")]
        {
            let mut responses = problems(WRITE_ERRORS);
            responses["200"] = content("The counter afterwards", value.clone());
            let afterwards = if kind == "string" { json!("1") } else { json!(1) };
            responses["200"]["content"]["application/json"]["example"] = json!({ column: afterwards });
            let mut operation = docs.operation(
                &format!("{verb}_{column}"),
                summary,
                [docs.id(None), vec![idempotency_key()]].concat(),
                responses,
            );
            operation["requestBody"] = content("How much; 1 if absent", body.clone());
            let column = Key::printed(column).in_url(1);
            paths[format!("{}/{column}/{verb}", docs.row_path())]["post"] = operation;
        }
    }
}

fn idempotency_key() -> Value {
    header(
        "Idempotency-Key",
        json!({ "type": "string", "minLength": 1, "maxLength": LONGEST_IDEMPOTENCY_KEY }),
    )
}
