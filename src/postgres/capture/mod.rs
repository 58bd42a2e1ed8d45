//! How changes become known: the schema `levee`, the triggers that fill its log, and the polls that read it.

mod changes;
mod log;
mod repair;
mod schema;
mod trigger;

use std::sync::Arc;

pub use self::changes::{Changes, Keys, Logged};
pub use self::log::{Cursor, Installation, Poll, Since};
pub use self::schema::{Install, Schema, SchemaState};
pub use self::trigger::{Capture, Source, SourceId};
use super::connection::{Pool, Primary};

/// Reads and prunes the log.
pub struct ChangeLog {
    pub(super) polls: Pool,
    pub(super) upkeep: Arc<Pool>,
    pub(super) primary: Arc<Primary>,
}

/// Installs, repairs and removes the schema and the triggers.
pub struct Installer {
    pub(super) upkeep: Arc<Pool>,
    /// The role that Levee runs as.
    pub(super) role: String,
}
