//! The calls of a function in `/openapi.json`, by GET and by POST.

use serde_json::{Map, Value, json};

use super::openapi::{problems, reference};
use super::resource::ResourceDocs;
use super::{examples, reads, schema};
use crate::query::Signature;

pub(super) fn describe(docs: &ResourceDocs, signature: &Signature, paths: &mut Value) {
    let (mut in_query, mut members, mut required, mut example) =
        (Vec::new(), Map::new(), Vec::new(), Map::new());
    for (parameter, column) in signature.parameters.iter().zip(&docs.shape.parameters) {
        let (name, sample) = (&parameter.name, examples::value(column));
        let in_url = match &sample {
            Value::Array(items) if !parameter.is_variadic => json!(format!("{{{}}}", text(&items[0]))),
            Value::Array(items) => json!([text(&items[0])]),
            scalar => json!(text(scalar)),
        };
        let text_schema = json!({ "type": "string" });
        let in_url_schema = if parameter.is_variadic {
            json!({ "type": "array", "items": text_schema })
        } else {
            text_schema
        };
        let mut described = json!({
            "name": name, "in": "query", "required": parameter.is_required, "schema": in_url_schema,
            "description": format!("An argument of the type `{}`.", column.type_sql),
        });
        if parameter.is_required {
            described["example"] = in_url;
            required.push(name);
            example.insert(name.clone(), sample);
        }
        in_query.push(described);
        members.insert(name.clone(), schema::served(column, false));
    }
    let operation = |verb: &str, parameters: Vec<Value>| {
        let row = reference(&docs.resource.name);
        match signature.returns_set {
            true => reads::list(
                docs,
                verb,
                "Call the function",
                parameters,
                json!({ "type": "array", "items": row }),
            ),
            false => reads::read(docs, verb, "Call the function", parameters, row),
        }
    };
    let path = &mut paths[format!("/{}", docs.resource.path())];
    path["get"] = operation("call", in_query);
    path["post"] = operation("call_with_body", Vec::new());
    let body = json!({ "type": "object", "properties": members, "required": required, "additionalProperties": false });
    path["post"]["requestBody"] =
        json!({ "content": { "application/json": { "schema": body, "example": example } } });
    for status in [413, 415] {
        path["post"]["responses"][status.to_string()] = problems(&[status])[status.to_string()].take();
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
