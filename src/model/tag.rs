//! A tag names a set of changes. An entry is served only while none of its tags has changed.
//!
//! Tags follow from names and values alone, so they are the same on every instance, and entries in
//! Redis can hold them.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Key, ReadColumns};

/// A row of the log has a bit for each of 62 groups of columns. This leaves some for the key, `where` and the rest.
const MOST_UPDATE_GROUPS: usize = 56;

/// A hash. A collision costs only a load.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u64);

/// Tags that stand for the same kind of change, and differ in the values that the changed row has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TagFamily(u64);

/// Names the tags of one resource. Each stands only for changes to columns that the resource reads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ResourceTags(u64);

/// Columns whose updates are not told apart, by the name of the first. Each pin has tags for each group, so the
/// number of groups is limited, or the work for a change would grow as the square of the columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct UpdateGroup<'a>(&'a str);

impl<'a> UpdateGroup<'a> {
    /// `listed` are all the columns that the resource's lists can use. If they are few, each is a group.
    pub fn of(column: &'a str, listed: &BTreeSet<&'a str>) -> Self {
        let place = listed.iter().position(|name| *name == column);
        Self(
            place
                .and_then(|place| listed.iter().nth(place % MOST_UPDATE_GROUPS))
                .map_or(column, |first| first),
        )
    }

    pub fn name(self) -> &'a str {
        self.0
    }
}

impl ResourceTags {
    pub fn of(resource: &str) -> Self {
        Self(xxh3_64(resource.as_bytes()))
    }

    /// Changes to what is served of a row, by its key.
    pub fn keys(self) -> TagFamily {
        TagFamily(self.0)
    }

    pub fn key(self, key: &Key) -> Tag {
        self.keys().tag(key)
    }

    /// Any change in any row, and any purge.
    pub fn any_row(self) -> Tag {
        Tag(self.0.wrapping_add(1))
    }

    /// A purge of any key. It does not say which lists the row belongs in.
    pub fn purges(self) -> TagFamily {
        TagFamily(self.0.wrapping_add(2))
    }

    /// Inserts, deletes, and changes to the key, to a column of `where` or to `pin`, by the value of `pin`. A change
    /// to a joined column counts too, unless that is in a group.
    pub fn arrivals(self, pin: Option<&str>) -> TagFamily {
        self.family(&["arrivals", pin.unwrap_or_default()])
    }

    /// Updates of a column in `group`, by the value of `pin`.
    pub fn updates(self, pin: Option<&str>, group: UpdateGroup) -> TagFamily {
        self.family(&["updates", pin.unwrap_or_default(), group.0])
    }

    /// Any change, by the values of the `columns` that another resource joins on.
    pub fn joined(self, columns: &[String]) -> TagFamily {
        self.family(&["joined", &columns.join("\0")])
    }

    /// Changes to the columns `reads` of a `table` that its SQL mentions, by the value of `pin`.
    pub fn mentioned(self, [schema, table]: [&str; 2], pin: Option<&str>, reads: &ReadColumns) -> TagFamily {
        let mut words = vec!["mentioned", schema, table, pin.unwrap_or_default()];
        match reads {
            ReadColumns::Named(names) => words.extend(names.iter().map(String::as_str)),
            ReadColumns::WholeRow => words.push(""),
        }
        self.family(&words)
    }

    fn family(self, words: &[&str]) -> TagFamily {
        TagFamily(words.iter().fold(self.0, |hash, word| xxh3_64_with_seed(word.as_bytes(), hash)))
    }
}

impl TagFamily {
    /// The tag of the rows that have these values before or after the change.
    pub fn tag(self, values: &Key) -> Tag {
        // A view or a join may show a `char(n)` without the padding that its table has.
        let values = values.as_str().trim_end_matches(' ');
        if values.contains(" /") {
            let parts: Vec<_> = values.split('/').map(|part| part.trim_end_matches(' ')).collect();
            return Tag(xxh3_64_with_seed(parts.join("/").as_bytes(), self.0));
        }
        Tag(xxh3_64_with_seed(values.as_bytes(), self.0))
    }

    /// The only tag of a family that goes by no value.
    pub fn only_tag(self) -> Tag {
        self.tag(&Key::printed(""))
    }
}
