//! The values that a statement binds, and those among them that only Postgres can judge.

use crate::postgres::Column;
use crate::query::{JsonStep, Operand, ValueKind};

#[derive(Debug, Clone)]
pub enum Bound {
    Text(String),
    Texts(Vec<String>),
    Number(i64),
}

/// A value that only Postgres can judge.
pub struct Doubtful {
    pub column: String,
    pub value: Bound,
    /// Reads it, as `$1`.
    pub sql: String,
}

#[derive(Default)]
pub struct Bindings {
    pub values: Vec<Bound>,
    pub doubtful: Vec<Doubtful>,
    /// Each reads a doubtful value.
    pub readings: Vec<String>,
}

impl Bindings {
    pub fn bind(&mut self, value: Bound) -> String {
        self.values.push(value);
        format!("${}", self.values.len())
    }

    /// `operand`, where `value` is its whole `column`.
    pub fn operand(&mut self, value: String, column: &Column, operand: &Operand) -> String {
        if operand.steps.is_empty() {
            return value;
        }
        let mut sql = if column.is_json() { value } else { format!("to_jsonb({value})") };
        for (nth, step) in operand.steps.iter().enumerate() {
            sql += if operand.is_text && nth + 1 == operand.steps.len() { " ->> " } else { " -> " };
            sql += &match step {
                JsonStep::Key(key) => self.text(&column.name, key),
                JsonStep::Index(index) => format!("{}::int4", self.bind(Bound::Number((*index).into()))),
            };
        }
        format!("({sql})")
    }

    pub fn text(&mut self, name: &str, text: &str) -> String {
        self.read(name, &ValueKind::TEXT, Bound::Text(text.into()), &|value| format!("{value}::text"))
    }

    /// Binds a value for the column or the parameter `name`, and gives the expression that `reading` makes of it.
    pub fn read(
        &mut self,
        name: &str,
        kind: &ValueKind,
        value: Bound,
        reading: &dyn Fn(&str) -> String,
    ) -> String {
        let sql = reading(&self.bind(value.clone()));
        let is_checked = kind.is_fully_checked();
        // A database that is not in UTF-8 may lack a character.
        let is_ascii = match &value {
            Bound::Text(text) => text.is_ascii(),
            Bound::Texts(texts) => texts.iter().all(|text| text.is_ascii()),
            Bound::Number(_) => true,
        };
        if !is_checked {
            self.readings.push(sql.clone());
        }
        if !is_checked || !is_ascii {
            let sql = format!("SELECT {} IS NULL", reading("$1"));
            self.doubtful.push(Doubtful { column: name.into(), value, sql });
        }
        sql
    }
}
