//! A resource's rows in SQL: how to find one, and how to render it.
//!
//! A queued write carries its target, so that it applies whatever the configuration has become.
//! That makes these fields a stored format.

use serde::{Deserialize, Serialize};

use super::{Column, Relation, ValueSpelling, quote};
use crate::admission::TableId;
use crate::config::ResourceConfig;
use crate::model::{KeyKind, Names};
use crate::query::FunctionParameter;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub schema: String,
    pub table: String,
    pub key: Names,
    /// The type that each part of an id is cast to, for the key's index to apply.
    key_type: Names,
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
        key: &[Column],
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
        let key_type = |column: &Column| match column.key_kind() {
            Some(KeyKind::Integer { .. }) => "bigint".into(),
            _ => column.base_sql.clone(),
        };
        Self {
            schema: relation.schema.clone(),
            table: relation.name.clone(),
            key: key.iter().map(|column| column.name.clone()).collect(),
            key_type: key.iter().map(key_type).collect(),
            filter,
            served: named(&resource.columns, &cast),
            writable: named(&resource.writable, &|column| column.type_sql.clone()),
        }
    }

    pub fn table_id(&self) -> TableId {
        TableId::of(&self.schema, &self.table)
    }

    /// The same rows for a client that may set only `writable`, and that sees nothing of them unless it `may_read`.
    pub fn limited_to<'a>(&self, writable: impl Iterator<Item = &'a Column>, may_read: bool) -> Self {
        Self {
            served: if may_read { self.served.clone() } else { Vec::new() },
            writable: writable.map(|column| (column.name.clone(), column.type_sql.clone())).collect(),
            ..self.clone()
        }
    }

    /// Each served column, with its cast.
    pub(super) fn served(&self) -> impl Iterator<Item = (&str, &str)> {
        self.served.iter().map(|(name, cast)| (name.as_str(), cast.as_str()))
    }

    pub fn is_key(&self, column: &str) -> bool {
        self.key.iter().any(|name| name == column)
    }

    pub fn serves(&self, column: &str) -> bool {
        self.served().any(|(name, _)| name == column)
    }

    /// The cast that a served column is rendered with; empty if there is none.
    pub(super) fn cast(&self, column: &str) -> &str {
        self.served().find(|(name, _)| *name == column).map_or("", |(_, cast)| cast)
    }

    pub fn spelling(&self, column: &str) -> ValueSpelling {
        if self.cast(column).is_empty() { ValueSpelling::Json } else { ValueSpelling::Text }
    }

    pub fn writable(&self) -> impl Iterator<Item = &str> {
        self.writable.iter().map(|(name, _)| name.as_str())
    }

    pub fn is_writable(&self, column: &str) -> bool {
        self.writable().any(|name| name == column)
    }

    pub(super) fn relation(&self) -> String {
        quote::qualified(&self.schema, &self.table)
    }

    /// For a function, its call with these arguments, which stands where a table's name would.
    pub(super) fn call<'a>(
        &self,
        arguments: impl Iterator<Item = (&'a FunctionParameter, String)>,
    ) -> String {
        let named = arguments.map(|(FunctionParameter { name, is_variadic, .. }, value)| {
            format!("{}{} => {value}", if *is_variadic { "VARIADIC " } else { "" }, quote::ident(name))
        });
        format!("{}({}) AS {}", self.relation(), quote::list(named), quote::ident(&self.table))
    }

    /// Always qualified: a bare name that is no longer a column could mean the whole row.
    pub(super) fn column(&self, name: &str) -> String {
        quote::qualified(&self.table, name)
    }

    /// The row as JSON.
    pub(super) fn body(&self) -> String {
        let served = self
            .served
            .iter()
            .map(|(name, cast)| format!("{}{cast} AS {}", self.column(name), quote::ident(name)));
        format!("(SELECT row_to_json(levee_row.*) FROM (SELECT {}) levee_row)::text", quote::list(served))
    }

    /// The resource's `where`, as Postgres prints it.
    pub(super) fn filter(&self) -> Option<&str> {
        self.filter.as_deref()
    }

    /// `AND` the resource's `where`. The line ends close any comment in it.
    pub(super) fn and_filter(&self) -> String {
        self.filter.as_ref().map(|filter| format!(" AND (\n{filter}\n)")).unwrap_or_default()
    }

    /// The row's key as text, whatever the session's date style.
    pub(super) fn printed_key(&self) -> String {
        let print = |(name, key_type): (&String, &String)| match key_type.as_str() {
            "date" => format!("(to_json({}::date) #>> '{{}}')", self.column(name)),
            _ => format!("{}::text", self.column(name)),
        };
        match <[String; 1]>::try_from(self.key.iter().zip(&*self.key_type).map(print).collect::<Vec<_>>()) {
            Ok([only]) => only,
            Err(parts) => quote::key_parts(parts),
        }
    }

    /// Holds for a row that has a value in each column of the key.
    pub(super) fn has_key(&self) -> String {
        quote::all(self.key.iter().map(|name| format!("{} IS NOT NULL", self.column(name))).collect())
    }

    /// What the key in the text expression `key` holds for its column `name`, as a value of that column.
    pub(super) fn key_part(&self, name: &str, key: &str) -> String {
        let place = self.key_place(name);
        format!("{}::{}", self.key_text(place, key), self.key_type[place])
    }

    /// The key's column `name`, fit to be compared with [`Self::key_part`]. A domain over an enum needs the cast.
    pub(super) fn key_column(&self, name: &str) -> String {
        match self.key_type[self.key_place(name)].as_str() {
            "bigint" => self.column(name),
            key_type => format!("{}::{key_type}", self.column(name)),
        }
    }

    /// The operator `sign` for the key's column `name`.
    pub(super) fn operator(&self, name: &str, sign: &str) -> String {
        quote::operator(&self.key_type[self.key_place(name)], sign)
    }

    fn key_place(&self, name: &str) -> usize {
        self.key.iter().position(|column| column == name).unwrap_or_default()
    }

    fn key_text(&self, place: usize, key: &str) -> String {
        if self.key.len() == 1 {
            return format!("{key}::text");
        }
        format!("replace(replace(split_part({key}::text, '/', {}), '%2F', '/'), '%25', '%')", place + 1)
    }

    /// Matches the row that has the key in the text expression `key`, whatever the resource's `where` says.
    pub(super) fn has_the_key(&self, key: &str) -> String {
        self.has_parts(key, |place| self.key_part(&self.key[place], key))
    }

    /// The same for a key that was parsed from a request, in a form that the planner can find the partition by.
    /// A cast to a date depends on a setting, so it would be made only once all partitions are locked.
    pub(super) fn has_the_parsed_key(&self, key: &str) -> String {
        self.has_parts(key, |place| {
            let number = |nth| format!("split_part({}, '-', {nth})::int", self.key_text(place, key));
            match self.key_type[place].as_str() {
                "date" => format!("make_date({})", quote::list([1, 2, 3].map(number))),
                _ => self.key_part(&self.key[place], key),
            }
        })
    }

    fn has_parts(&self, key: &str, part: impl Fn(usize) -> String) -> String {
        let mut tests = Vec::new();
        for (place, name) in self.key.iter().enumerate() {
            tests.push(format!("{} {} {}", self.key_column(name), self.operator(name, "="), part(place)));
            // Equality ignores its trailing spaces, but a key has one spelling.
            if self.key_type[place] == "bpchar" {
                tests.push(format!("rtrim({0}) = {0} COLLATE \"C\"", self.key_text(place, key)));
            }
        }
        quote::all(tests)
    }

    /// Matches the served row whose key is `$1`.
    pub(super) fn matches_key(&self) -> String {
        self.has_the_key("$1") + &self.and_filter()
    }

    /// Matches the rows that have a value of the text array `$1` in the key's first column.
    pub(super) fn has_any_first_part(&self) -> String {
        let (column, equals) = (self.key_column(&self.key[0]), self.operator(&self.key[0], "="));
        format!("{column} {equals} ANY ($1::text[]::{}[])", self.key_type[0])
    }
}
