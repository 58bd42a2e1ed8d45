//! The words that all other modules share. Nothing here does I/O.

mod columns;
mod etag;
mod freshness;
mod id;
mod key;
mod names;
mod nearest;
mod row;
mod scope;
mod stamp;
mod tag;
mod time;
mod words;

pub use self::columns::ReadColumns;
pub use self::etag::{ETag, Precondition};
pub use self::freshness::{Consistency, Freshness};
pub use self::id::ResourceId;
pub use self::key::{BadKey, Key, KeyFormat, KeyKind};
pub use self::names::Names;
pub use self::nearest::nearest;
pub use self::row::{Page, Row};
pub use self::scope::Scope;
pub use self::stamp::{Epoch, Moment, Need, Position, Stamp};
pub use self::tag::{ResourceTags, Tag, TagFamily, UpdateGroup};
pub use self::time::{WrittenTime, is_digits};
pub use self::words::{spelled, words};
