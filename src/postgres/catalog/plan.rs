//! What an inspection found out about one resource.

use std::fmt;
use std::sync::Arc;

use crate::model::KeyKind;
use crate::postgres::read::LoadSql;
use crate::postgres::{Capture, Column, Locking, Source, SourceId, Target};

/// A plan holds for as long as polls return its fingerprint.
#[derive(Debug, Default)]
pub struct Plan {
    pub(in crate::postgres) watch: Watch,
    pub fingerprint: String,
    /// The sources whose keys are this resource's: its tables', and its purges.
    pub listens: Vec<SourceId>,
    pub sources: Vec<Source>,
    /// Every change that the resource promises to show reaches the log.
    pub is_provable: bool,
    /// How to serve it; `None` if there are faults.
    pub shape: Option<Arc<Shape>>,
    pub faults: Vec<Fault>,
}

/// The arguments of `levee.fingerprint`.
#[derive(Debug, Default)]
pub(in crate::postgres) struct Watch {
    pub relations: Vec<i64>,
    pub objects: Vec<i64>,
}

#[derive(Debug)]
pub struct Shape {
    pub key_kind: KeyKind,
    /// Every column of the table or view, served or not.
    pub columns: Vec<Column>,
    pub target: Arc<Target>,
    /// A hash of all that decides what an entry holds and what invalidates it.
    pub definition: u64,
    pub locking: Locking,
    pub(in crate::postgres) load: LoadSql,
    /// What the gate's scan reads, as SQL.
    pub(in crate::postgres) scanned_tables: Vec<String>,
}

/// A reason why a resource cannot be served.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    /// What is wrong, and how to fix it.
    Refused(String),
    /// A GRANT that Levee's role needs.
    Lacks(String),
    /// A table is locked, so the inspection has to be tried again.
    Locked,
}

impl Plan {
    pub fn locked() -> Self {
        Self { faults: vec![Fault::Locked], ..Self::default() }
    }

    /// Why the resource is refused, or read without the cache.
    pub fn problem(&self) -> Option<String> {
        if !self.faults.is_empty() {
            return Some(self.faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("; "));
        }
        let source = self.sources.iter().find(|source| !self.is_provable && !source.is_captured())?;
        Some(match source.capture {
            Capture::Disabled => format!(
                "Levee's trigger on {} is disabled, so every read goes to Postgres. Run: {}",
                source.table,
                source.enable_sql()
            ),
            _ => format!(
                "Levee's trigger on {} is missing, so every read goes to Postgres until it is installed, as \
                 `levee migrate` does",
                source.table
            ),
        })
    }
}

impl Shape {
    /// Whether its keys can be listed without taking far more locks than a read does.
    pub fn can_be_scanned(&self) -> bool {
        !self.scanned_tables.is_empty()
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(reason) => f.write_str(reason),
            Self::Lacks(grant) => write!(f, "Levee's role lacks a right. Run: {grant}"),
            Self::Locked => f.write_str("its table is locked, so it could not be inspected yet"),
        }
    }
}
