//! A table as it is while a write holds its lock.
//!
//! A write never trusts what was known when it was accepted. It may have waited for an ALTER TABLE,
//! or in the queue, and a value that is read by the column's former type could be rounded.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;
use sqlx::PgConnection;

use crate::model::KeyKind;
use crate::postgres::catalog::facts;
use crate::postgres::{Column, Error, Target, quote};

/// What `levee.table_state` returns.
#[derive(Deserialize)]
pub struct TableState {
    pub oid: i64,
    version: String,
    /// A prepared statement would come to have one plan for all keys, which locks every partition.
    pub has_heirs: bool,
    /// A trigger or a rule may act in a statement's place, so its count of rows says nothing.
    pub may_divert: bool,
    /// A trigger, a rule or a constraint may act after the statement has returned its row.
    pub may_follow_up: bool,
    pub insert_returns: bool,
    pub update_returns: bool,
}

pub struct LockedTable {
    pub state: TableState,
    definition: Arc<Definition>,
}

struct Definition {
    columns: Vec<Column>,
    composites: Vec<i64>,
    timed_defaults: Vec<String>,
}

/// Each written table as it was last seen, by its name.
#[derive(Default)]
pub struct SeenTables(Mutex<HashMap<String, Arc<LockedTable>>>);

impl LockedTable {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.definition.columns.iter().find(|column| column.name == name)
    }

    /// Whether a sequence may fill the column `name`.
    pub fn may_have_sequence(&self, name: &str) -> bool {
        let column = self.column(name).filter(|column| column.has_default);
        column.is_some_and(|column| matches!(column.key_kind(), Some(KeyKind::Integer { .. })))
    }

    /// The columns whose defaults may depend on the transaction, as `now()` does.
    pub fn timed_defaults(&self) -> &[String] {
        &self.definition.timed_defaults
    }

    /// Whether a write to it runs other code, which may change the row or defer a constraint.
    pub fn has_side_effects(&self) -> bool {
        self.state.may_divert || self.state.may_follow_up
    }
}

impl SeenTables {
    /// The table may have changed since, so this can only suggest what is worth trying.
    pub(super) fn last_seen(&self, target: &Target) -> Option<Arc<LockedTable>> {
        self.0.lock().get(&target.relation()).cloned()
    }

    /// Statements that take a writer's lock, and then select the [`TableState`]. The lock waits for whatever is
    /// changing the state, and keeps the next change out. A reader's lock would let CREATE TRIGGER pass.
    pub(super) fn state_sql(&self, target: &Target) -> String {
        let table = target.relation();
        let composites =
            self.last_seen(target).map(|known| known.definition.composites.clone()).unwrap_or_default();
        format!(
            "SELECT levee.lock_as_writer({}); \
             SELECT levee.table_state(pg_typeof(NULL::{table}), ARRAY{composites:?}::oid[])",
            quote::text(&table)
        )
    }

    /// Reads the columns again only if they have changed.
    pub(super) async fn table(
        &self,
        conn: &mut PgConnection,
        target: &Target,
        state: TableState,
    ) -> Result<Arc<LockedTable>, Error> {
        let is_same = |known: &TableState| known.oid == state.oid && known.version == state.version;
        let definition = match self.last_seen(target).filter(|known| is_same(&known.state)) {
            Some(known) => known.definition.clone(),
            None => {
                let (columns, composites) = facts::columns_and_composites(conn, state.oid).await?;
                let timed = sqlx::query_scalar(include_str!("sql/timed_defaults.sql")).bind(state.oid);
                Arc::new(Definition { columns, composites, timed_defaults: timed.fetch_all(conn).await? })
            }
        };
        let table = Arc::new(LockedTable { state, definition });
        self.0.lock().insert(target.relation(), table.clone());
        Ok(table)
    }
}
