//! What the reads and the writes of one resource share in `/openapi.json`: its row, its paths and its ids.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{examples, openapi, schema};
use crate::config::ResourceConfig;
use crate::http::access::Caller;
use crate::model::Key;
use crate::postgres::Shape;
use crate::query::Table;

/// A resource as one caller may know it.
pub struct ResourceDocs<'a> {
    pub resource: &'a ResourceConfig,
    pub shape: &'a Shape,
    /// Those that it can embed, and that the caller may read.
    pub embedded: Vec<Arc<Table>>,
    pub caller: &'a Caller,
    /// Otherwise the caller is a user who may only write it.
    pub sees_rows: bool,
}

impl ResourceDocs<'_> {
    pub fn row(&self) -> Value {
        let columns = self.resource.columns.iter().filter_map(|name| self.shape.column(name));
        let (mut properties, mut example) = (Map::new(), Map::new());
        for column in columns {
            let as_string = self.resource.as_string.contains(&column.name);
            properties.insert(column.name.clone(), schema::served(column, as_string));
            example.insert(column.name.clone(), examples::served(column, as_string));
        }
        if let Some(only) = properties.values().next().filter(|_| self.shape.table.gives_bare_values()) {
            return only.clone();
        }
        json!({ "type": "object", "properties": properties, "required": self.resource.columns, "examples": [example] })
    }

    /// The path of the user's own row, if the resource has one.
    pub fn own_path(&self) -> Option<String> {
        self.resource.is_users_own_id("me").then(|| format!("/{}/me", self.resource.name))
    }

    /// The names of the path's parameters. Those of a composite key are its columns, if all are served.
    fn id_names(&self) -> Vec<String> {
        let can_be_named = |name: &String| {
            self.sees_rows
                && self.resource.columns.contains(name)
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        };
        match &self.resource.key[..] {
            [_] => vec!["id".into()],
            key if key.iter().all(can_be_named) => key.to_vec(),
            key => (1..=key.len()).map(|place| format!("id{place}")).collect(),
        }
    }

    pub fn row_path(&self) -> String {
        format!("/{}/{{{}}}", self.resource.name, self.id_names().join("}/{"))
    }

    /// The path's parameters. Without an `example`, the reader has to name a row.
    pub fn id(&self, example: Option<&Key>) -> Vec<Value> {
        let (kinds, mut parameters) = (self.shape.key.kinds(), Vec::new());
        let parts = example.map(|key| key.parts(kinds.len())).unwrap_or_default();
        for (place, (name, kind)) in self.id_names().into_iter().zip(kinds).enumerate() {
            let mut parameter =
                json!({ "name": name, "in": "path", "required": true, "schema": schema::id(kind) });
            match parts.get(place) {
                Some(part) => parameter["example"] = examples::id(kind, part),
                None => {
                    parameter["description"] =
                        "Name a row that you mean to change, such as one from POST.".into()
                }
            }
            parameters.push(parameter);
        }
        parameters
    }

    /// One id of a batch.
    pub fn listed_id(&self) -> Value {
        match self.shape.key.kinds() {
            [kind] => schema::id(kind),
            _ => json!({
                "type": "string", "description": "the parts of an id, with a slash between them",
                "examples": [self.shape.key.sample()],
            }),
        }
    }

    pub fn operation(&self, verb: &str, summary: &str, parameters: Vec<Value>, responses: Value) -> Value {
        let name = &self.resource.name;
        openapi::operation(&format!("{verb}_{name}"), name, summary, parameters, responses)
    }
}
