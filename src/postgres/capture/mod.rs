//! How changes become known: the schema `levee`, the triggers that fill its log, and the polls that read it.

mod changes;
mod function;
mod grants;
mod layout;
mod log;
mod repair;
mod schema;
mod source;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use futures_util::FutureExt;
use sqlx::{AssertSqlSafe, Executor, PgConnection};

pub use self::changes::{Affected, Changes, Effect, Interest, Logged};
pub(super) use self::function::printed;
pub use self::layout::ReadColumns;
#[cfg(test)]
pub use self::layout::{Layout, Wanted};
pub use self::log::{Cursor, Installation, Poll, Question, TIMEOUTS_BEFORE_GAP};
pub use self::repair::{Others, Unused};
pub use self::schema::{Install, Schema, SchemaState};
pub use self::source::{Capture, Report, Source, SourceId, Trigger};
use super::Error;
use super::connection::{Pool, Primary};
use super::sweep::Sweep;

/// Reads and prunes the log.
pub struct ChangeLog {
    pub(super) polls: Pool,
    pub(super) upkeep: Arc<Pool>,
    pub(super) primary: Arc<Primary>,
    /// The role whose settings are followed. The polls may log in as another.
    pub(super) role: String,
    pub(super) pruning: Sweep,
    /// How many polls have timed out since the last that was answered.
    pub(super) timeouts: AtomicU32,
}

/// Installs, repairs and removes the schema and the triggers.
pub struct Installer {
    pub(super) upkeep: Arc<Pool>,
    /// The role that Levee runs as.
    pub(super) role: String,
}

/// Runs `sql`, which may lock out the application's writers, as a transaction of its own.
async fn run_script(pool: &Pool, sql: &str) -> Result<(), Error> {
    pool.transaction(|db| run_and_commit(&mut db.conn, sql).boxed()).await
}

/// Runs `sql` in the open transaction, and commits in the same message. Otherwise a gateway that was
/// paused in between would keep its locks, and with them the application's writers waiting.
async fn run_and_commit(conn: &mut PgConnection, sql: &str) -> Result<(), Error> {
    conn.execute(AssertSqlSafe(format!("{sql}\n; COMMIT AND CHAIN"))).await?;
    Ok(())
}
