//! What an inspection found out about one resource.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::lists::PG_TS_CONFIG;
use super::policies::UserSession;
use crate::analysis::Cause;
use crate::config::ResourceConfig;
use crate::model::KeyFormat;
use crate::postgres::select::LoadSql;
use crate::postgres::{Capture, Column, Interest, Locking, Source, Target};
use crate::query::{ReadDependencies, Table};

/// A plan holds for as long as polls return its fingerprint.
#[derive(Debug, Default)]
pub struct Plan {
    pub(in crate::postgres) definition: CatalogRows,
    pub fingerprint: String,
    /// What the changes in its tables, and its purges, mean to it.
    pub interests: Vec<Interest>,
    pub tagging: Tagging,
    /// A hash of the tags that those changes mark. It is part of the epoch, as a gateway with other rights or of
    /// another release may go by other tags.
    pub tags_digest: u64,
    /// Why not every change is reported, if so. Then an entry lasts only for the bound.
    pub unwatched: BTreeSet<Cause>,
    pub sources: Vec<Source>,
    /// It can be cached: its own table, if it has one, has the trigger that it needs.
    pub is_provable: bool,
    /// How to serve it; `None` if there are faults.
    pub shape: Option<Arc<Shape>>,
    pub faults: Vec<Fault>,
    /// The resources that it embeds or that embed it, but to or from which it has no foreign key.
    pub unlinked: Vec<String>,
}

/// Which tags a resource's entries have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tagging {
    /// Each has its own key.
    #[default]
    ByKey,
    /// They come back with the result, as those of a join do. Where a key has many spellings, a row has the one that Postgres
    /// holds, and an absence has [`crate::model::ResourceTags::any_row`].
    ByResult,
}

/// The arguments of `levee.fingerprint`.
#[derive(Debug, Clone, Default)]
pub(in crate::postgres) struct CatalogRows {
    pub relations: Vec<i64>,
    pub objects: Vec<i64>,
    /// As JSON. `None` where no SQL was read.
    pub names: Option<String>,
}

/// The fingerprint for the parts of [`CatalogRows`], which are given as SQL. One statement reads the catalogs of text
/// search only once, however many fingerprints it asks for.
pub(in crate::postgres) fn fingerprint_sql(relations: &str, objects: &str, names: &str) -> String {
    format!(
        "concat(levee.fingerprint({relations}::oid[], {objects}::oid[], {names}::json), \
         CASE WHEN {PG_TS_CONFIG} = ANY ({objects}::oid[]) THEN (SELECT levee.text_search_version()) END)"
    )
}

#[derive(Debug)]
pub struct Shape {
    pub key: KeyFormat,
    /// Every column of the table or view, served or not.
    pub columns: Vec<Column>,
    pub target: Arc<Target>,
    /// What queries may ask of it.
    pub table: Arc<Table>,
    pub dependencies: ReadDependencies,
    /// Of a function, one for each that its signature has.
    pub parameters: Vec<Column>,
    pub(in crate::postgres) user_session: UserSession,
    pub(in crate::postgres) definition: CatalogRows,
    /// What `levee.policy_version` gave for that. Only a resource with `read = "policy"` has one.
    pub(in crate::postgres) policy_version: String,
    pub locking: Locking,
    pub(in crate::postgres) has_default_partition: bool,
    pub(in crate::postgres) load: LoadSql,
    /// What the gate's scan reads, as SQL.
    pub(in crate::postgres) scanned_tables: Vec<String>,
    /// The key's columns, in an order that an index has.
    pub(in crate::postgres) scan_order: Vec<String>,
}

/// A reason why a resource cannot be served.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    /// What is wrong, and how to fix it.
    Refused(String),
    /// Policies would hide rows of `table` from `role`, which is `reader`.
    RowSecurity { table: String, reader: &'static str, role: String },
    /// A GRANT that Levee's role needs.
    Lacks(String),
    /// A table is locked, so the inspection has to be tried again.
    Locked,
}

impl Plan {
    pub fn locked() -> Self {
        Self { faults: vec![Fault::Locked], ..Self::default() }
    }

    pub fn is_unwatched(&self) -> bool {
        !self.unwatched.is_empty()
    }

    /// Why `resource`, whose plan this is, cannot embed each of those that it cannot. Its own rows are served.
    pub fn embedding_faults(&self, resource: &ResourceConfig) -> Vec<String> {
        let explain = |name| {
            format!(
                "embed: there is no foreign key between the tables of {} and {name}: add one, or take {name} out of embed",
                resource.name
            )
        };
        self.unlinked.iter().filter(|name| resource.embed.contains(name)).map(explain).collect()
    }

    /// Why the resource is refused, or read without the cache.
    pub fn problem(&self) -> Option<String> {
        if !self.faults.is_empty() {
            return Some(self.faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("; "));
        }
        let roles = self.shape.iter().flat_map(|shape| shape.dependencies.by_role.values());
        let is_unwatched = self.is_unwatched() || roles.into_iter().any(|role| !role.unwatched.is_empty());
        let is_needed = |source: &&Source| !source.is_captured() && (!self.is_provable || is_unwatched);
        let trigger = &self.sources.iter().find(is_needed)?.trigger;
        let effect = if self.is_provable {
            "entries last only for feed.max_lag"
        } else {
            "every read goes to Postgres"
        };
        Some(match trigger.capture() {
            Capture::Disabled => {
                format!(
                    "Levee's trigger on {} is disabled, so {effect}. Run: {}",
                    trigger.table,
                    trigger.enable_sql()
                )
            }
            _ => format!(
                "Levee's trigger on {} is missing or lacks a column, so {effect} until it is installed, as \
                 `levee migrate` does",
                trigger.table
            ),
        })
    }
}

impl Shape {
    /// Whether the feed names every new key, and its keys can be listed without taking far more locks than a read does.
    pub fn can_be_scanned(&self) -> bool {
        !self.scanned_tables.is_empty()
    }

    /// `test`, which asks that a value is not NULL, in a form that Postgres plans right. Beside an IN or an OR,
    /// such a test makes it leave out a default partition (seen in 15.18). So it is hidden from the planner.
    pub(in crate::postgres) fn not_null_test(&self, test: String) -> String {
        if self.has_default_partition { format!("({test}) IS TRUE") } else { test }
    }

    /// A view may hold such a test itself. There the IN and the OR are hidden instead.
    pub(in crate::postgres) fn may_hide_not_null(&self) -> bool {
        self.has_default_partition && !self.table.is_precise
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }
}

impl Fault {
    pub fn row_security_fix(role: &str) -> String {
        format!(
            "If your application relies on the policies for {role}, use another role. Otherwise, as a superuser, \
             run: ALTER ROLE {role} BYPASSRLS;"
        )
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(reason) => f.write_str(reason),
            Self::RowSecurity { table, reader, role } => write!(
                f,
                "Row security on {table} applies to {reader}, and must not, as rows are cached for all. Guard them \
                 with read = \"policy\", \"owner\" or \"service\". {}",
                Self::row_security_fix(role)
            ),
            Self::Lacks(grant) => write!(f, "Levee's role lacks a right. Run: {grant}"),
            Self::Locked => f.write_str("its table is locked, so it could not be inspected yet"),
        }
    }
}
