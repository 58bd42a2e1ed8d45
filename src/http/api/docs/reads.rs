//! The reads in `/openapi.json`: a row, a batch and a list, and their streams.

use serde_json::{Value, json};

use super::openapi::{READ_ERRORS, content, header, problems, reference};
use super::resource::ResourceDocs;
use super::{calls, examples, schema};
use crate::config::{Access, Method};
use crate::http::api::media::OBJECT_JSON;
use crate::limits::{MOST_IDS, MOST_OFFSET};
use crate::model::KeyKind;
use crate::query::{Table, spelled, ways_to_embed};

/// A filter with one of these names could not be told from the parameter.
const RESERVED: [&str; 7] = ["ids", "select", "order", "limit", "offset", "and", "or"];

pub(super) fn describe(docs: &ResourceDocs, paths: &mut Value) {
    let resource = docs.resource;
    if !resource.allows(Method::Get) {
        return;
    }
    if let Some(signature) = &docs.shape.table.signature {
        return calls::describe(docs, signature, paths);
    }
    if resource.key.is_empty() {
        let rows = json!({ "type": "array", "items": reference(&resource.name) });
        paths[format!("/{}", resource.name)]["get"] = list(docs, "get_many", "List rows", Vec::new(), rows);
        return;
    }
    let row = match resource.fallback.as_ref().and_then(|fallback| fallback.parse::<Value>().ok()) {
        Some(fallback) => json!({ "anyOf": [reference(&resource.name), { "const": fallback }] }),
        None => reference(&resource.name),
    };
    let rows = json!({ "type": "array", "items": { "anyOf": [row, { "type": "null" }] } });
    let key = examples::key(docs.shape);
    paths[docs.row_path()]["get"] = read(docs, "get", "Read a row", docs.id(Some(&key)), row.clone());
    if let Some(path) = docs.own_path() {
        let mut operation = read(docs, "get_own", "Read your own row", Vec::new(), row);
        operation["description"] = "Needs a user's JWT. It is a 404 if that user has no row.".into();
        operation["security"] = json!([{ "bearer": [] }]);
        for status in [401, 403] {
            operation["responses"][status.to_string()] = problems(&[status])[status.to_string()].take();
        }
        paths[path]["get"] = operation;
    }

    // Repeated `ids` are joined. That form lets a generated client send a comma in a text key.
    let mut ids = json!({
        "name": "ids", "in": "query", "required": !resource.has_lists(), "allowEmptyValue": true,
        "description": "The rows to read, in order, with null for the absent. A batch takes no filter.",
        "explode": docs.shape.key.has_free_text(),
        "schema": { "type": "array", "items": docs.listed_id(), "maxItems": MOST_IDS },
    });
    if !resource.has_lists() {
        let kind = if let [kind] = docs.shape.key.kinds() { kind } else { &KeyKind::Text };
        ids["example"] = json!([examples::id(kind, key.as_str())]);
    }
    paths[format!("/{}", resource.name)]["get"] = if resource.has_lists() {
        list(docs, "get_many", "List rows, or read those that `ids` names", vec![ids], rows)
    } else {
        read(docs, "get_many", "Read rows, in order, with null for the absent", vec![ids], rows)
    };
}

/// An operation with all that every read has.
pub(super) fn read(
    docs: &ResourceDocs,
    verb: &str,
    summary: &str,
    mut parameters: Vec<Value>,
    schema: Value,
) -> Value {
    let is_public = docs.resource.read == Access::Public;
    let embeds_private = docs.embedded.iter().any(|table| table.resource.read != Access::Public);
    let denials: &[u16] = if is_public && !embeds_private { &[] } else { &[401, 403] };
    let mut responses = problems(&[READ_ERRORS, denials].concat());
    responses["200"] = content("Found. With `select`, a row has the members that it names.", schema);
    responses["200"]["headers"] = json!({
        "ETag": { "schema": { "type": "string" } },
        "Cache-Status": { "description": "Where a hit came from. A miss says why: cold, changed, evicted or unchecked", "schema": { "type": "string" } },
        "Levee-Stale": { "description": "The reply may be old", "schema": { "enum": ["unverified", "fallback"] } },
    });
    responses["304"] = json!({ "description": "If-None-Match names the current version" });

    parameters.extend((!docs.shape.table.gives_bare_values()).then(|| select(docs)));
    for table in docs.embedded.iter().filter(|table| embeds_list_of(docs, table)) {
        parameters.extend(list_parameters(table, &format!("{}.", table.resource.name)));
    }
    parameters.extend([
        header("Levee-Consistency", json!({ "type": "string", "enum": ["strict", "bounded"] })),
        header("If-None-Match", json!({ "type": "string" })),
    ]);
    let mut operation = docs.operation(verb, summary, parameters, responses);
    operation["description"] = match docs.resource.read {
        Access::Public if embeds_private => "Needs no token, unless it embeds a private resource.",
        Access::Public => "Needs no token.",
        Access::Service => "Needs `auth.read_token` or `auth.token`.",
        Access::User => "Needs a user's JWT, `auth.read_token` or `auth.token`.",
        Access::Policy => {
            "Postgres's policies decide which rows a user's JWT reads. A service token reads all."
        }
        Access::Owner => {
            "Needs a user's JWT, which reads that user's rows, or `auth.read_token` or `auth.token`."
        }
    }
    .into();
    if docs.resource.live {
        add_stream(&mut operation);
    }
    if is_public {
        // An empty requirement makes the token optional.
        operation["security"] = if embeds_private { json!([{}, { "bearer": [] }]) } else { json!([]) };
    }
    operation
}

/// It has `more` parameters than those of every list.
pub(super) fn list(docs: &ResourceDocs, verb: &str, summary: &str, more: Vec<Value>, rows: Value) -> Value {
    let mut parameters = list_parameters(&docs.shape.table, "");
    // An argument wins over a filter of its name.
    parameters.retain(|own| more.iter().all(|other| other["name"] != own["name"]));
    parameters.extend(more);
    if docs.resource.count {
        let mut prefer = header("Prefer", json!({ "type": "string", "enum": ["count=exact"] }));
        prefer["description"] = "Count the rows that match, for Content-Range".into();
        parameters.push(prefer);
    }
    let mut operation = read(docs, verb, summary, parameters, rows);

    let responses = &mut operation["responses"];
    responses["200"]["headers"]["Content-Range"] = json!({
        "description": "Which rows of a list these are, and of how many if they were counted: 0-19/* or 0-19/834",
        "schema": { "type": "string" },
    });
    responses["200"]["headers"]["Link"] = json!({
        "description": "The next page of a list, as rel=\"next\", if there is one",
        "schema": { "type": "string" },
    });
    responses["200"]["content"][OBJECT_JSON] = json!({ "schema": reference(&docs.resource.name) });
    responses["406"] = problems(&[406])["406"].take();
    responses["406"]["description"] = "Accept asks for one row, and none or several match".into();
    if docs.resource.count {
        responses["206"] = responses["200"].clone();
        responses["206"]["content"].as_object_mut().map(|forms| forms.shift_remove("text/event-stream"));
        responses["206"]["description"] = "A part of the rows that were counted".into();
        responses["416"] = problems(&[416])["416"].take();
        responses["416"]["description"] = "The offset is above the count".into();
    }
    operation
}

fn embeds_list_of(docs: &ResourceDocs, other: &Table) -> bool {
    ways_to_embed(&docs.shape.table, other).iter().any(|way| way.is_list)
}

fn select(docs: &ResourceDocs) -> Value {
    let mut description =
        "The members of each row, with commas between: `*`, a column or `alias:column`.".to_owned();
    if !docs.embedded.is_empty() {
        let names = listed(docs.embedded.iter().map(|table| &table.resource.name));
        description += &format!(
            " `resource(...)` embeds one of {names}, four levels deep at most. Where two foreign keys fit, \
             write `resource!column(...)`."
        );
    }
    let some = Vec::from_iter(docs.resource.columns.iter().take(2).map(|column| spelled(column))).join(",");
    let ways =
        docs.embedded.iter().filter_map(|table| ways_to_embed(&docs.shape.table, table).into_iter().next());
    let embeddings = ways.map(|way| format!("*,{}(*)", way.name));
    let mut select = parameter("select", &description, json!({ "type": "string" }));
    select["examples"] = examples::offered([some].into_iter().chain(embeddings));
    select
}

/// Describes what a read does with `Accept: text/event-stream`.
fn add_stream(operation: &mut Value) {
    operation["responses"]["200"]["content"]["text/event-stream"] = json!({
        "schema": {
            "type": "string",
            "description": "Server-sent events. `message` has the whole value, or null, at once and whenever it \
                differs. `stale` has a problem that says why the last value may be old. `alive` comes every 15 s. \
                A stream does not end, so open it with `EventSource` or `curl -N`.",
        },
        "example": "id: \"0123456789abcdef\"\ndata: {\"id\":1}\n\nevent: alive\ndata: {}\n\n",
    });
    let text = || json!({ "type": "string" });
    let token =
        "Only on a stream: a user's JWT, as `EventSource` cannot send a header. Service tokens are refused.";
    let mut last_event = header("Last-Event-ID", text());
    last_event["description"] =
        "Only on a stream: the last `id` that came. If it names the current value, that is not sent again."
            .into();
    if let Some(parameters) = operation["parameters"].as_array_mut() {
        parameters.extend([parameter("access_token", token, text()), last_event]);
    }
}

/// The filters, order and paging of a list of `table`. Those of an embedded list have a `prefix`, and no examples, as
/// they need a `select` too.
fn list_parameters(table: &Table, prefix: &str) -> Vec<Value> {
    let (resource, mut parameters) = (&table.resource, Vec::new());
    let mut add = |name: &str, description: &str, schema, example: Option<String>| {
        let mut added = parameter(&format!("{prefix}{name}"), description, schema);
        if example.is_some() && prefix.is_empty() {
            added["examples"] = examples::offered(example);
        }
        parameters.push(added);
    };
    let text = || json!({ "type": "string" });
    let number = |most: u32| schema::id(&KeyKind::Integer { min: 0, max: most.into() });

    let filters = resource.filter.iter().filter(|name| !RESERVED.contains(&name.as_str()));
    let fields = Vec::from_iter(filters.filter_map(|name| table.field(name)));
    for field in &fields {
        let operators = listed(field.kind.operators());
        let description = format!("`operator.value` or `not.operator.value`, with one of {operators}.");
        add(&spelled(&field.name), &description, text(), Some(examples::filter(&field.kind).into()));
    }
    if !resource.filter.is_empty() {
        let tests =
            fields.iter().take(2).map(|it| format!("{}.{}", spelled(&it.name), examples::filter(&it.kind)));
        let group = (!fields.is_empty()).then(|| format!("({})", Vec::from_iter(tests).join(",")));
        add(
            "or",
            "Filters of which one must hold: `(column.operator.value,...)`. Groups can be nested.",
            text(),
            group.clone(),
        );
        add("and", "Filters of which all must hold, written as for `or`.", text(), group);
    }
    if !resource.sort.is_empty() {
        let description = format!(
            "Some of {}, with commas between. Each may have `.asc` or `.desc`, and then `.nullsfirst` or \
             `.nullslast`.{}",
            listed(&resource.sort),
            if resource.key.is_empty() { "" } else { " The key always comes last." }
        );
        add("order", &description, text(), Some(format!("{}.desc", spelled(&resource.sort[0]))));
    }
    add(
        "limit",
        &format!("The most rows to give; {} if absent.", resource.max_rows),
        number(resource.max_rows),
        None,
    );
    add("offset", "How many rows to skip.", number(MOST_OFFSET), None);
    parameters
}

fn parameter(name: &str, description: &str, schema: Value) -> Value {
    json!({ "name": name, "in": "query", "description": description, "schema": schema })
}

fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}
