//! The trigger that logs changed keys.
//!
//! It runs inside the application's transactions, so it must never fail one, and it runs with its
//! owner's rights, so it must never call code that a table's owner chose.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{KeyKind, MAX_TEXT_KEY};
use crate::postgres::{Column, Error, Relation, quote};

/// Names a stream of keys in the log. Every instance derives the same id from the same names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceId(pub i64);

/// A table, and its column that holds a resource's key. Without one, a change affects every key.
#[derive(Debug, Clone)]
pub struct Source {
    pub id: SourceId,
    pub table: Relation,
    pub column: Option<Column>,
    pub capture: Capture,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capture {
    Present,
    /// Present, but made for another type of column: old sessions log "every key" for each change.
    Outdated,
    /// It would not fire during a restore or replication, or would fire only then.
    Downgraded,
    /// Absent or altered, on the table or on a partition.
    Missing,
    /// Someone switched it off, which is theirs to undo.
    Disabled,
}

impl SourceId {
    fn hash(parts: &[&str]) -> Self {
        Self((xxh3_64(parts.join("\0").as_bytes()) >> 1).cast_signed())
    }

    /// The source of a resource's purges.
    pub fn purges(resource: &str) -> Self {
        Self::hash(&[resource])
    }
}

impl Source {
    /// Looks at the trigger on `family`: a table, and then its partitions.
    pub(in crate::postgres) async fn inspect(
        conn: &mut PgConnection,
        table: &Relation,
        family: &[Relation],
        column: Option<Column>,
    ) -> Result<Self, Error> {
        let id =
            SourceId::hash(&[&table.schema, &table.name, column.as_ref().map_or("", |column| &column.name)]);
        let mut source = Self { id, table: table.clone(), column, capture: Capture::Present };
        let (states, body): (Vec<String>, String) = sqlx::query_as(include_str!("sql/triggers.sql"))
            .bind(family.iter().map(|table| table.oid).collect::<Vec<_>>())
            .bind(source.name())
            .fetch_one(conn)
            .await?;
        if states.iter().any(|state| state == "D") {
            source.capture = Capture::Disabled;
        } else if states.iter().any(String::is_empty) {
            source.capture = Capture::Missing;
        } else if states.iter().any(|state| state != "A") {
            source.capture = Capture::Downgraded;
        } else if !body.contains(&source.type_marker()) {
            source.capture = Capture::Outdated;
        }
        Ok(source)
    }

    /// Of both the trigger and its function.
    fn name(&self) -> String {
        format!("levee_{:016x}", self.id.0)
    }

    fn type_marker(&self) -> String {
        format!("-- Key type: {}.", self.column.as_ref().map_or(0, |column| column.type_oid))
    }

    pub fn is_captured(&self) -> bool {
        matches!(self.capture, Capture::Present | Capture::Outdated)
    }

    pub fn enable_sql(&self) -> String {
        format!("ALTER TABLE {} ENABLE ALWAYS TRIGGER {};", self.table.sql(), self.name())
    }

    /// The statements that bring capture up to date, to be run in one transaction; none if it is.
    pub fn repair_sql(&self) -> Option<String> {
        let (name, table) = (self.name(), self.table.sql());
        let create = match self.capture {
            Capture::Present | Capture::Disabled => return None,
            Capture::Outdated => return Some(self.function_sql()),
            Capture::Downgraded => String::new(),
            Capture::Missing => format!(
                "DROP TRIGGER IF EXISTS {name} ON {table};\n\
                 CREATE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {table}\n    \
                 FOR EACH ROW EXECUTE FUNCTION levee.{name}();\n"
            ),
        };
        // While the lock is waited for, the table's writers queue behind it. A statement timeout
        // bounds that wait for all partitions together, which a lock timeout would not.
        Some(format!(
            "{function}\
             SET LOCAL statement_timeout = '300ms';\n\
             LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE;\n\
             SET LOCAL statement_timeout = '5s';\n\
             SET LOCAL lock_timeout = '300ms';\n\
             {create}{enable}\n",
            function = self.function_sql(),
            enable = self.enable_sql(),
        ))
    }

    fn function_sql(&self) -> String {
        // `concat` prints a value without a cast, which a type's owner could define. It prints NULL
        // as '', and neither can be asked for.
        let print = |row: &str| match &self.column {
            None => "NULL".to_owned(),
            Some(column) if column.key_kind() == Some(KeyKind::Text) => {
                format!("left(concat({row}.{}), {})", quote::ident(&column.name), MAX_TEXT_KEY + 1)
            }
            Some(column) => format!("concat({row}.{})", quote::ident(&column.name)),
        };
        format!(
            include_str!("sql/capture.sql"),
            name = self.name(),
            marker = self.type_marker(),
            source = self.id.0,
            old = print("OLD"),
            new = print("NEW"),
        )
    }
}
