//! The words that all other modules share. Nothing here does I/O.

mod etag;
mod freshness;
mod id;
mod key;
mod row;
mod stamp;

pub use self::etag::{Condition, ETag};
pub use self::freshness::{Consistency, Freshness};
pub use self::id::ResourceId;
pub use self::key::{BadKey, Key, KeyHash, KeyKind, MAX_TEXT_KEY};
pub use self::row::Row;
pub use self::stamp::{Epoch, Need, Position, Stamp};
