//! Which columns of a table decide a result.

use std::collections::BTreeSet;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReadColumns {
    Named(BTreeSet<String>),
    /// Also those that are added later, and the system's.
    WholeRow,
}

impl ReadColumns {
    pub fn add(&mut self, more: Self) {
        match (&mut *self, more) {
            (Self::Named(names), Self::Named(more)) => names.extend(more),
            _ => *self = Self::WholeRow,
        }
    }
}

/// With no column, only inserts and deletes count.
impl Default for ReadColumns {
    fn default() -> Self {
        Self::Named(BTreeSet::new())
    }
}

impl<'a> FromIterator<&'a String> for ReadColumns {
    fn from_iter<I: IntoIterator<Item = &'a String>>(names: I) -> Self {
        Self::Named(names.into_iter().cloned().collect())
    }
}
