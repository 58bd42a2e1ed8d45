//! A resource's rows in SQL: how to find one, and how to render it.
//!
//! A queued write carries its target, so that it applies whatever the configuration has become.
//! That makes these fields a stored format.

use serde::{Deserialize, Serialize};

use super::{Column, Relation, Spelling, quote};
use crate::config::ResourceConfig;
use crate::model::KeyKind;

#[derive(Debug, Serialize, Deserialize)]
pub struct Target {
    pub schema: String,
    pub table: String,
    pub key: String,
    /// The type that ids are cast to, for the key's index to apply.
    key_type: String,
    filter: Option<String>,
    /// Each served column, with its cast, if any.
    served: Vec<(String, String)>,
    /// Each writable column, with the type that it had. A write goes by the type that it has.
    writable: Vec<(String, String)>,
}

impl Target {
    pub(super) fn new(
        resource: &ResourceConfig,
        relation: &Relation,
        key: &Column,
        columns: &[Column],
        filter: Option<String>,
    ) -> Self {
        let named = |names: &[String], detail: &dyn Fn(&Column) -> String| {
            let found = names.iter().filter_map(|name| columns.iter().find(|column| column.name == *name));
            found.map(|column| (column.name.clone(), detail(column))).collect()
        };
        let cast = |column: &Column| match (resource.as_string.contains(&column.name), column.is_array) {
            (false, _) => String::new(),
            (true, false) => "::text".into(),
            (true, true) => "::text[]".into(),
        };
        Self {
            schema: relation.schema.clone(),
            table: relation.name.clone(),
            key: key.name.clone(),
            key_type: match key.key_kind() {
                Some(KeyKind::Integer { .. }) => "bigint".into(),
                _ => key.base_sql.clone(),
            },
            filter,
            served: named(&resource.columns, &cast),
            writable: named(&resource.writable, &|column| column.type_sql.clone()),
        }
    }

    /// Each served column, with its cast.
    pub(super) fn served(&self) -> impl Iterator<Item = (&str, &str)> {
        self.served.iter().map(|(name, cast)| (name.as_str(), cast.as_str()))
    }

    pub(super) fn serves(&self, column: &str) -> bool {
        self.served().any(|(name, _)| name == column)
    }

    pub fn spelling(&self, column: &str) -> Spelling {
        let is_cast = self.served().any(|(name, cast)| name == column && !cast.is_empty());
        if is_cast { Spelling::Text } else { Spelling::Json }
    }

    pub(super) fn writable(&self) -> impl Iterator<Item = &str> {
        self.writable.iter().map(|(name, _)| name.as_str())
    }

    pub(super) fn is_writable(&self, column: &str) -> bool {
        self.writable().any(|name| name == column)
    }

    pub(super) fn relation(&self) -> String {
        quote::qualified(&self.schema, &self.table)
    }

    /// Always qualified: a bare name that is no longer a column could mean the whole row.
    pub(super) fn column(&self, name: &str) -> String {
        quote::qualified(&self.table, name)
    }

    /// The row's key as text, and the row as JSON.
    pub(super) fn key_and_body(&self) -> String {
        let served = self
            .served
            .iter()
            .map(|(name, cast)| format!("{}{cast} AS {}", self.column(name), quote::ident(name)));
        format!(
            "{}::text, (SELECT row_to_json(levee_row.*) FROM (SELECT {}) levee_row)::text",
            self.column(&self.key),
            quote::list(served)
        )
    }

    /// `AND` the resource's `where`. The line ends close any comment in it.
    pub(super) fn and_filter(&self) -> String {
        self.filter.as_ref().map(|filter| format!(" AND (\n{filter}\n)")).unwrap_or_default()
    }

    /// The text `$1`, as a value of the key's type.
    pub(super) fn key_parameter(&self) -> String {
        format!("$1::text::{}", self.key_type)
    }

    /// Matches the row whose key is spelled exactly `$1`.
    pub(super) fn matches_key(&self) -> String {
        let key = self.column(&self.key);
        format!("{key} = {} AND {key}::text = $1 COLLATE \"C\"{}", self.key_parameter(), self.and_filter())
    }

    /// Selects key, body and owner of the rows whose keys are in the text array `$1`.
    ///
    /// `one_by_one` joins each key by equality. Unlike `= ANY`, that lets the planner skip
    /// partitions, and carry the key into a view's grouped subqueries.
    pub(super) fn select(&self, owner: Option<&str>, one_by_one: bool) -> String {
        let owner = owner.map_or("NULL".into(), |owner| self.column(owner));
        let (key, keys) = (self.column(&self.key), format!("$1::text[]::{}[]", self.key_type));
        let rows =
            format!("SELECT {}, {owner}::text FROM {} WHERE {key} =", self.key_and_body(), self.relation());
        let filter = self.and_filter();
        if one_by_one {
            format!(
                "SELECT levee_found.* FROM (SELECT DISTINCT unnest({keys})) levee_wanted (levee_key), \
                 LATERAL ({rows} levee_wanted.levee_key{filter} OFFSET 0) levee_found"
            )
        } else {
            format!("{rows} ANY ({keys}){filter}")
        }
    }
}
