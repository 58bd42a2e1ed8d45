//! The SQL of a change. In each statement `$1` is the row's key, `$2` is [`values_json`], and `$3` is
//! a user's scope.

use super::Change;
use super::assignment::{Assignment, NewValue};
use super::rights::{as_text, is_among};
use super::table::LockedTable;
use crate::config::Method;
use crate::postgres::value::{Literal, ValueForm};
use crate::postgres::{Column, quote};

pub const PARAMETERS: usize = 3;

pub struct Statements<'a> {
    pub change: &'a Change,
    pub table: &'a LockedTable,
    /// In a user's write, the column that must hold a value of their scope.
    pub owner: Option<&'a str>,
}

impl Statements<'_> {
    /// Selects the row's key, body and owner.
    pub fn select(&self) -> String {
        format!("SELECT {} {}", self.rendered(), self.of_the_row())
    }

    /// Locks the row, and selects its body, the columns that are merged and its owner.
    pub fn lock(&self) -> String {
        let target = &self.change.target;
        let merged = json_of(self.change.merged().map(|name| target.column(name)));
        // A user's scope is asked for once this has its lock, so their DELETE must not wait for a stronger one.
        let is_deletion = self.owner.is_some() && self.change.method == Method::Delete;
        let strength = if is_deletion { "UPDATE" } else { "NO KEY UPDATE" };
        format!(
            "SELECT {}, {merged}, {} {} FOR {strength}",
            self.body(),
            self.owner_text(),
            self.of_the_row()
        )
    }

    /// Selects whether there are rows with the key, served or not, and none of them is the user's.
    pub fn is_anothers(&self, owner: &str) -> String {
        let target = &self.change.target;
        format!(
            "SELECT count(*) > 0 AND bool_or({}) IS NOT TRUE FROM {} WHERE {}",
            is_among(&target.column(owner), "$3"),
            target.relation(),
            target.has_the_key("$1")
        )
    }

    /// Matches the served row that has the key, and in a user's write only if it is theirs.
    pub fn is_the_row(&self) -> String {
        let target = &self.change.target;
        let is_theirs = self.owner.map(|owner| format!(" AND {}", is_among(&target.column(owner), "$3")));
        target.matches_key() + &is_theirs.unwrap_or_default()
    }

    pub fn delete(&self) -> String {
        format!("DELETE {}", self.of_the_row())
    }

    /// Only selects the row if there is nothing to set.
    pub fn update(&self, assignments: &[Assignment]) -> String {
        let target = &self.change.target;
        let set = assignments.iter().enumerate().map(|(place, Assignment { name, value, paths })| {
            let column = quote::ident(name);
            if matches!(value, NewValue::Kept) || paths.is_empty() {
                return format!("{column} = {}", target.column(name));
            }
            quote::list(paths.iter().map(|path| {
                let path: String = path.iter().map(|name| format!(".{}", quote::ident(name))).collect();
                format!("{column}{path} = ({}){path}", field(place, value))
            }))
        });
        let reset = self.reset_columns().map(|name| format!("{} = DEFAULT", quote::ident(name)));
        let settings = quote::list(set.chain(reset));
        if settings.is_empty() {
            return self.select();
        }
        format!(
            "UPDATE {} SET {settings}{} WHERE {}{}",
            target.relation(),
            source(assignments),
            self.is_the_row(),
            self.returning(self.table.state.update_returns)
        )
    }

    pub fn insert(&self, assignments: &[Assignment]) -> String {
        let target = &self.change.target;
        let key = target.key.iter().filter(|_| self.change.key.is_some());
        let key = key.map(|name| (quote::ident(name), target.key_part(name, "$1")));
        let given = assignments.iter().enumerate();
        let given =
            given.map(|(place, Assignment { name, value, .. })| (quote::ident(name), field(place, value)));
        let (names, values): (Vec<_>, Vec<_>) = key.chain(given).unzip();
        let rows = if names.is_empty() {
            "DEFAULT VALUES".into()
        } else {
            format!("({}) SELECT {}{}", quote::list(names), quote::list(values), source(assignments))
        };
        format!("INSERT INTO {} {rows}{}", target.relation(), self.returning(self.table.state.insert_returns))
    }

    /// The one statement of a write in a run. It returns a row exactly if it has found or made one.
    pub fn in_a_run(&self, assignments: &[Assignment]) -> String {
        match self.change.method {
            Method::Post => self.insert(assignments),
            Method::Delete => self.delete() + " RETURNING NULL, '', NULL",
            _ => self.update(assignments),
        }
    }

    /// Whether a column that is left out gets a default such as `now()`.
    pub fn takes_timed_default(&self) -> bool {
        self.table.timed_defaults().iter().any(|name| match self.change.method {
            Method::Post => !self.change.values.contains_key(name),
            _ => self.reset_columns().any(|reset| reset == name),
        })
    }

    /// What a PUT leaves out gets its default. A column that is not served stays, since a row that
    /// is read and sent back cannot hold it.
    fn reset_columns(&self) -> impl Iterator<Item = &str> {
        let Change { target, method, values, .. } = self.change;
        let writable = target.writable().filter(move |_| *method == Method::Put);
        let omitted = writable.filter(|name| !target.is_key(name) && !values.contains_key(*name));
        omitted.filter(|name| target.serves(name) && self.table.column(name).is_some())
    }

    fn of_the_row(&self) -> String {
        format!("FROM {} WHERE {}", self.change.target.relation(), self.is_the_row())
    }

    fn returning(&self, is_possible: bool) -> String {
        if is_possible { format!(" RETURNING {}", self.rendered()) } else { String::new() }
    }

    fn rendered(&self) -> String {
        let body = if self.change.is_unseen { "''::text".into() } else { self.body() };
        format!("{}, {body}, {}", self.change.target.printed_key(), self.owner_text())
    }

    fn owner_text(&self) -> String {
        self.owner.map_or("NULL::text".into(), |owner| as_text(&self.change.target.column(owner)))
    }

    /// The row as a read would serve it. A served column that has been dropped stops no queued write.
    fn body(&self) -> String {
        let target = &self.change.target;
        let served = target.served().filter(|(name, _)| self.table.column(name).is_some());
        json_of(served.map(|(name, cast)| match cast {
            "" => target.column(name),
            "::text" => format!("levee.text_of({}) AS {}", target.column(name), quote::ident(name)),
            _ => format!("levee.texts_of({}) AS {}", target.column(name), quote::ident(name)),
        }))
    }
}

/// Converts the values, and stores them nowhere.
pub fn conversion(assignments: &[Assignment]) -> String {
    let fields = assignments.iter().enumerate().map(|(place, assignment)| field(place, &assignment.value));
    format!("SELECT $1::text, pg_column_size(ROW({})){}", quote::list(fields), source(assignments))
}

/// Selects the value at `place` as a read would print it.
pub fn text_of(assignments: &[Assignment], place: usize) -> String {
    format!("SELECT {}{}", as_text(&field(place, &assignments[place].value)), source(assignments))
}

/// Each value's literal, by its place.
pub fn values_json(assignments: &[Assignment]) -> String {
    let texts = assignments.iter().enumerate().map(|(place, assignment)| {
        let text = match &assignment.value {
            NewValue::Given(_, Literal { text, .. }) => text.clone(),
            NewValue::Kept | NewValue::Orphaned => None,
        };
        (format!("levee_{place}"), text)
    });
    texts.collect::<serde_json::Value>().to_string()
}

/// `$2` as a row. Each type's own input function reads its value, so one that does not fit is an
/// error, where a cast would cut it short.
pub fn source(assignments: &[Assignment]) -> String {
    if assignments.is_empty() {
        return String::new();
    }
    let declared = assignments.iter().enumerate().map(|(place, assignment)| match assignment.value {
        NewValue::Given(column, _) => format!("levee_{place} {}", input_type(column)),
        _ => format!("levee_{place} text"),
    });
    format!(" FROM json_to_record($2::json) AS levee_values ({})", quote::list(declared))
}

pub fn field(place: usize, value: &NewValue) -> String {
    match value {
        NewValue::Given(column, _) => format!("levee_values.levee_{place}::{}", column.type_sql),
        _ => format!("levee_values.levee_{place}"),
    }
}

/// The type that reads a column's literal, before it is cast to the column's own.
fn input_type(column: &Column) -> &str {
    match column.form {
        // `json_to_record` would take the literal for a JSON string.
        ValueForm::Json { .. } => "text",
        // It fails on a domain over a type that has no binary format.
        _ => column.type_under_domain.as_ref().unwrap_or(&column.type_sql),
    }
}

fn json_of(columns: impl Iterator<Item = String>) -> String {
    format!("(SELECT levee.json_of(levee_row.*) FROM (SELECT {}) levee_row)", quote::list(columns))
}
