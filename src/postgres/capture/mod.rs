//! How changes become known: the schema `levee`, the triggers that fill its log, and the polls that read it.

mod changes;
mod function;
mod installer;
mod layout;
mod log;
mod schema;
mod source;
mod trigger;

pub use self::changes::{Affected, Changes, Effect, Interest, Logged};
pub(super) use self::function::printed;
pub use self::installer::{Installer, Unused};
#[cfg(test)]
pub use self::layout::{Layout, Wanted};
pub use self::log::{ChangeLog, Cursor, Installation, Poll, Question, TIMEOUTS_BEFORE_GAP};
pub use self::schema::{Install, Schema, SchemaState};
pub use self::source::{Source, SourceId, WantedFamily};
pub use self::trigger::{Capture, Others, Trigger};
