//! `/openapi.json`, from the configured resources and their columns as they are now.
//!
//! It names no resource and no column that its caller may neither read nor write.

use axum::http::StatusCode;
use serde_json::{Map, Value, json};

use super::resource::ResourceDocs;
use super::{examples, reads, schema, writes};
use crate::config::{ResourceConfig, WritePolicy};
use crate::http::access::Caller;
use crate::model::KeyKind;
use crate::query::{Table, ways_to_embed};
use crate::registry::Registry;

pub(super) const READ_ERRORS: &[u16] = &[400, 404, 429, 503];

const INTRODUCTION: &str = "A reply without a `Levee-Stale` header reflects every commit older than the gateway's \
    `feed.max_lag`.\n\nOnly the resources that you may use are listed, and each operation says which token it needs. \
    Give that under **Authorize**.";
const TOKENS: &str = "Paste one of these, without the word Bearer. `auth.token` from the gateway's configuration \
    reads and writes everything. `auth.read_token` reads everything. A signed-in user's JWT reads and writes what is \
    open to that user.";

pub fn document(registry: &Registry, caller: &Caller) -> Value {
    let (mut paths, mut schemas) = (json!({}), shared_schemas());
    let sees_rows = |resource: &ResourceConfig| caller.may_write() || caller.may_read(resource);
    let is_shown = |resource: &ResourceConfig| {
        resource.has_routes()
            && (sees_rows(resource) || caller.is_user() && !resource.user_methods.is_empty())
    };
    let shown: Vec<_> = registry.iter().filter(|served| is_shown(&served.config)).collect();
    for served in &shown {
        let (resource, state) = (&served.config, served.feed.state());
        let is_granted = |table: &Table| {
            caller
                .role(&table.resource)
                .is_none_or(|role| table.roles.get(role).is_some_and(|rules| rules.may_read))
        };
        if let Some(shape) = state.shape(resource.id).filter(|shape| is_granted(&shape.table)) {
            let table = |name: &String| Some(state.shape(registry.get(name)?.config.id)?.table.clone());
            let mut embedded: Vec<_> = resource.embed.iter().filter_map(table).collect();
            embedded.retain(|other| {
                caller.may_read(&other.resource)
                    && is_granted(other)
                    && !ways_to_embed(&shape.table, other).is_empty()
            });
            let resource = &shape.table.resource;
            let docs = ResourceDocs { resource, shape, embedded, caller, sees_rows: sees_rows(resource) };
            if docs.sees_rows {
                schemas[&resource.name] = docs.row();
                reads::describe(&docs, &mut paths);
                writes::describe_counters(&docs, &mut paths);
            }
            writes::describe(&docs, &mut paths);
        }
    }
    if shown.iter().any(|served| served.config.write == WritePolicy::Behind && sees_rows(&served.config)) {
        queue_paths(&mut paths);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Levee",
            "version": env!("CARGO_PKG_VERSION"),
            "description": INTRODUCTION,
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer", "description": TOKENS } },
        },
    })
}

fn queue_paths(paths: &mut Value) {
    let parameter = |name: &str, place: &str, schema: Value| json!({ "name": name, "in": place, "required": name != "after", "schema": schema });
    let uuid = || schema::id(&KeyKind::Uuid);
    let filters = vec![
        parameter("state", "query", json!({ "type": "string", "enum": ["refused"], "default": "refused" })),
        parameter("after", "query", uuid()),
    ];
    let describe = |id: &str, summary: &str, parameters: Vec<Value>, schema: Value| {
        let mut responses = problems(&[READ_ERRORS, &[401, 403, 409]].concat());
        responses["200"] = content("What became of it", schema);
        operation(id, "_writes", summary, parameters, responses)
    };
    let list = json!({ "type": "array", "items": reference("_Write") });
    paths["/_writes"]["get"] = describe("list_writes", "Refused writes, oldest first", filters, list);
    for (path, method, id, summary) in [
        ("/_writes/{id}", "get", "show_write", "What became of a queued write"),
        ("/_writes/{id}/retry", "post", "retry_write", "Apply a refused write again"),
        ("/_writes/{id}/skip", "post", "skip_write", "Refuse the write that a paused queue waits at"),
    ] {
        let mut write = parameter("id", "path", uuid());
        write["description"] = "The end of the Location header that came with the 202.".into();
        paths[path][method] = describe(id, summary, vec![write], reference("_Write"));
    }
}

/// Their names start with `_`, as no resource's can.
fn shared_schemas() -> Value {
    let text = json!({ "type": "string" });
    json!({
        "_Problem": {
            "type": "object", "required": ["title", "status", "code", "detail", "message", "details", "hint"],
            "properties": {
                "title": text, "status": { "type": "integer" }, "code": text, "detail": text,
                "message": { "type": "string", "description": "the same as detail, for PostgREST's clients" },
                "details": { "type": "null" }, "hint": { "type": "null" },
                "errors": {
                    "type": "array", "description": "the fields for which a write was refused",
                    "items": { "type": "object", "required": ["field", "detail"], "properties": { "field": text, "detail": text } },
                },
            },
        },
        "_Write": {
            "type": "object", "required": ["state"], "examples": [{ "state": "queued" }],
            "properties": {
                "write_id": text, "state": { "enum": ["queued", "applied", "refused"] }, "resource": text, "at": text,
                "location": text, "problem": reference("_Problem"), "request": {},
            },
        },
    })
}

/// It needs `auth.token`, unless the caller changes that.
pub(super) fn operation(
    id: &str,
    tag: &str,
    summary: &str,
    parameters: Vec<Value>,
    responses: Value,
) -> Value {
    json!({
        "operationId": id, "summary": summary, "tags": [tag], "description": "Needs `auth.token`.",
        "parameters": parameters, "responses": responses, "security": [{ "bearer": [] }],
    })
}

pub(super) fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

pub(super) fn content(description: &str, schema: Value) -> Value {
    json!({ "description": description, "content": { "application/json": { "schema": schema } } })
}

pub(super) fn header(name: &str, schema: Value) -> Value {
    json!({ "name": name, "in": "header", "schema": schema })
}

pub(super) fn problems(statuses: &[u16]) -> Value {
    let problem = |status: &u16| {
        let known = StatusCode::from_u16(*status).unwrap_or_default();
        let form = json!({ "schema": reference("_Problem"), "example": examples::problem(known) });
        let content = json!({ "application/problem+json": form });
        (status.to_string(), json!({ "description": known.canonical_reason(), "content": content }))
    };
    let too_long = ("431".to_owned(), json!({ "description": "The request's head is over 32 KiB" }));
    statuses.iter().map(problem).chain([too_long]).collect::<Map<_, _>>().into()
}
