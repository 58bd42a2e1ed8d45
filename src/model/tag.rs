//! A tag names a set of changes. An entry is served only while none of its tags has changed.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Key;

/// A hash, which has its meaning within one resource. A collision costs only a load.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tag(pub u64);

/// Tags that stand for the same kind of change, and differ in the values that the changed row has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TagFamily(u64);

impl Tag {
    /// Any change that the resource can see, in the row that has this key before or after.
    pub fn of_key(key: &Key) -> Self {
        // A view may show a `char(n)` without the padding that its table has.
        let key = key.as_str().trim_end_matches(' ');
        if key.contains(" /") {
            let parts: Vec<_> = key.split('/').map(|part| part.trim_end_matches(' ')).collect();
            return Self(xxh3_64(parts.join("/").as_bytes()));
        }
        Self(xxh3_64(key.as_bytes()))
    }

    /// Any change that the resource can see, in any row.
    pub fn any_row() -> Self {
        TagFamily::any_row().tag(&Key::printed(""))
    }
}

impl TagFamily {
    /// The name must be the same on every instance, as entries in Redis hold their tags.
    pub fn named(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }

    /// The family whose only tag is [`Tag::any_row`].
    pub fn any_row() -> Self {
        Self::named("any row")
    }

    /// The tag of the rows that have these values before or after the change. With none, it is of any row.
    pub fn tag(self, values: &Key) -> Tag {
        Tag(xxh3_64_with_seed(values.as_str().as_bytes(), self.0))
    }
}
