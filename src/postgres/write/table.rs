//! A table as it is while a write holds its lock.
//!
//! A write never trusts what was known when it was accepted. It may have waited for an ALTER TABLE,
//! or in the queue, and a value that is read by the column's former type could be rounded.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;
use sqlx::PgConnection;

use crate::postgres::catalog::facts;
use crate::postgres::{Column, Error, Target};

/// What `levee.table_state` returns.
#[derive(Deserialize)]
pub struct State {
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

pub struct Table {
    pub state: State,
    definition: Arc<Definition>,
}

struct Definition {
    oid: i64,
    version: String,
    columns: Vec<Column>,
    composites: Vec<i64>,
}

/// The columns of each written table as they were last seen, by the table's name.
#[derive(Default)]
pub struct Tables(Mutex<HashMap<String, Arc<Definition>>>);

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.definition.columns.iter().find(|column| column.name == name)
    }

    /// Whether a write to it runs other code, which may change the row or defer a constraint.
    pub fn has_side_effects(&self) -> bool {
        self.state.may_divert || self.state.may_follow_up
    }
}

impl Tables {
    /// Statements that wait for any ALTER TABLE, keep the next one out, and then select the [`State`].
    /// Unlike LOCK TABLE, the first needs no right to the whole table.
    pub(super) fn state_sql(&self, target: &Target) -> String {
        let table = target.relation();
        let composites = self.0.lock().get(&table).map(|known| known.composites.clone()).unwrap_or_default();
        format!(
            "SELECT FROM {table} WHERE false; \
             SELECT levee.table_state(pg_typeof(NULL::{table}), ARRAY{composites:?}::oid[])"
        )
    }

    /// Reads the columns again only if they have changed.
    pub(super) async fn table(
        &self,
        conn: &mut PgConnection,
        target: &Target,
        state: State,
    ) -> Result<Table, Error> {
        let name = target.relation();
        let known = self.0.lock().get(&name).cloned();
        if let Some(definition) =
            known.filter(|known| known.oid == state.oid && known.version == state.version)
        {
            return Ok(Table { state, definition });
        }
        let (columns, composites) = facts::columns_and_composites(conn, state.oid).await?;
        let definition =
            Arc::new(Definition { oid: state.oid, version: state.version.clone(), columns, composites });
        self.0.lock().insert(name, definition.clone());
        Ok(Table { state, definition })
    }
}
