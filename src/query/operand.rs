//! What a query shows, tests or sorts by: a column, or a part of one that a JSON path leads to.

use serde::Serialize;

use super::ValueKind;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Operand {
    pub column: String,
    pub steps: Vec<JsonStep>,
    /// The last step is `->>`, which gives text in place of JSON.
    pub is_text: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum JsonStep {
    Key(String),
    /// A negative one counts from the end.
    Index(i32),
}

impl Operand {
    pub fn of_column(name: &str) -> Self {
        Self { column: name.into(), ..Self::default() }
    }

    /// The column's name, if it is all of that column.
    pub fn whole_column(&self) -> Option<&String> {
        self.steps.is_empty().then_some(&self.column)
    }

    /// What a reply calls it without an alias: the last key of its path, or else its column.
    pub(super) fn name(&self) -> &String {
        let mut keys = self.steps.iter().filter_map(|step| match step {
            JsonStep::Key(key) => Some(key),
            JsonStep::Index(_) => None,
        });
        keys.next_back().unwrap_or(&self.column)
    }

    /// The kind of its values, given that of its column. A path leads into any other type than `json` as `jsonb`.
    pub fn kind<'a>(&self, of_column: &'a ValueKind) -> &'a ValueKind {
        match of_column {
            _ if self.steps.is_empty() => of_column,
            _ if self.is_text => &ValueKind::TEXT,
            ValueKind::Json => of_column,
            _ => &ValueKind::Jsonb,
        }
    }
}
