//! What a poll or a transaction says has changed, and what that means to a resource.

use std::collections::HashMap;

use sqlx::Row;
use sqlx::postgres::PgRow;

use super::SourceId;
use crate::model::{Key, Tag, TagFamily};
use crate::postgres::Error;

/// Every column counts as changed in these.
pub(super) const INSERT_OR_DELETE: i64 = -1;

#[derive(Debug, Clone, Default)]
pub enum Changes {
    Listed(HashMap<SourceId, Vec<Logged>>),
    /// They are too old or too many to list, so anything may have changed.
    #[default]
    Unknown,
}

/// A row of the log.
#[derive(Debug, Clone)]
pub enum Logged {
    /// The values are those that the table's trigger logs, spelled like the parts of a composite key.
    Row { changed: i64, before: String, after: String },
    /// Any row of the table may have changed.
    All,
}

/// Which of a source's changes matter to a resource, and how.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Interest {
    pub source: SourceId,
    /// The bits of the columns that it reads.
    pub changed: i64,
    /// The places, among the logged values, of those that make the key or the tag.
    pub values: Vec<usize>,
    pub effect: Effect,
    /// It passes over inserts and deletes, as another interest reports those to all that need them.
    pub is_for_updates: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The values are a key of the resource.
    Key,
    Tag(TagFamily),
    Everything,
}

/// What one change makes old in a resource.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Affected {
    Key(Key),
    Tag(Tag),
    Everything,
}

impl Changes {
    pub fn none() -> Self {
        Self::Listed(HashMap::new())
    }

    /// From the columns that `levee.poll` and `levee.own_changes` share.
    pub(in crate::postgres) fn from_row(row: &PgRow) -> Result<Self, Error> {
        fn array<T>(row: &PgRow, name: &str) -> Result<Vec<T>, Error>
        where
            Vec<T>: for<'a> sqlx::Decode<'a, sqlx::Postgres>,
        {
            Ok(row.try_get_unchecked::<Option<_>, _>(name)?.unwrap_or_default())
        }
        if row.try_get::<Option<bool>, _>("is_listed")? != Some(true) {
            return Ok(Self::Unknown);
        }
        let mut changes = Self::none();
        let values =
            array::<Option<String>>(row, "befores")?.into_iter().zip(array::<Option<String>>(row, "afters")?);
        let kinds = array::<i64>(row, "sources")?.into_iter().zip(array::<Option<i64>>(row, "masks")?);
        for ((source, changed), (before, after)) in kinds.zip(values) {
            let (before, after) = (before.unwrap_or_default(), after.unwrap_or_default());
            changes.push(
                SourceId(source),
                changed.map_or(Logged::All, |changed| Logged::Row { changed, before, after }),
            );
        }
        for source in array(row, "unlisted")? {
            changes.push(SourceId(source), Logged::All);
        }
        Ok(changes)
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Listed(sources) if sources.is_empty())
    }

    /// Whether anything is known to have been logged for `source`.
    pub fn lists(&self, source: SourceId) -> bool {
        matches!(self, Self::Listed(sources) if sources.contains_key(&source))
    }

    pub fn push(&mut self, source: SourceId, logged: Logged) {
        if let Self::Listed(sources) = self {
            sources.entry(source).or_default().push(logged);
        }
    }

    pub fn add(&mut self, more: Self) {
        let Self::Listed(sources) = more else { return *self = Self::Unknown };
        for (source, rows) in sources {
            rows.into_iter().for_each(|logged| self.push(source, logged));
        }
    }

    /// Calls `take` with each thing that they make old in a resource that has these interests.
    pub fn for_each_affected(&self, interests: &[Interest], mut take: impl FnMut(Affected)) {
        let Self::Listed(sources) = self else { return take(Affected::Everything) };
        for interests in of_one_source(interests) {
            for logged in sources.get(&interests[0].source).into_iter().flatten() {
                logged.for_each_affected(interests, &mut take);
            }
        }
    }

    /// The changes that concern one of these interests. Each source that has any comes once.
    pub fn by_source(&self, interests: &[Interest]) -> Vec<(SourceId, Vec<&Logged>)> {
        let Self::Listed(sources) = self else { return Vec::new() };
        let mut found = Vec::new();
        for (source, logged) in sources {
            let own: Vec<_> = interests.iter().filter(|interest| interest.source == *source).collect();
            let is_heard = |logged: &&Logged| own.iter().any(|interest| interest.hears(logged));
            let heard: Vec<_> = logged.iter().take_while(|_| !own.is_empty()).filter(is_heard).collect();
            if !heard.is_empty() {
                found.push((*source, heard));
            }
        }
        found
    }

    pub fn rows(&self) -> impl Iterator<Item = &Logged> {
        let sources = if let Self::Listed(sources) = self { Some(sources) } else { None };
        sources.into_iter().flat_map(HashMap::values).flatten()
    }

    /// With "any row" in place of the changes of each source that has more than `most`.
    pub fn within(mut self, most: usize) -> Self {
        if let Self::Listed(sources) = &mut self {
            sources
                .values_mut()
                .filter(|logged| logged.len() > most)
                .for_each(|logged| *logged = vec![Logged::All]);
        }
        self
    }

    /// Whether anything may have been logged for the source of one of these interests.
    pub fn concern(&self, interests: &[Interest]) -> bool {
        matches!(self, Self::Unknown) || Interest::sources(interests).any(|source| self.lists(source))
    }
}

/// A table may have thousands of interests, and they stand together.
fn of_one_source(interests: &[Interest]) -> impl Iterator<Item = &[Interest]> {
    interests.chunk_by(|one, next| one.source == next.source)
}

impl Logged {
    /// Calls `take` with each thing that it makes old by these interests, which are in its source.
    pub fn for_each_affected<'a>(
        &self,
        interests: impl IntoIterator<Item = &'a Interest>,
        mut take: impl FnMut(Affected),
    ) {
        let Self::Row { before, after, .. } = self else { return take(Affected::Everything) };
        let [before, after] = [before, after].map(|values| Vec::from_iter(values.split('/')));
        for interest in interests.into_iter().filter(|interest| interest.hears(self)) {
            take(interest.affected_by(&after));
            if interest.values.iter().any(|place| before.get(*place) != after.get(*place)) {
                take(interest.affected_by(&before));
            }
        }
    }

    /// The length of its values.
    pub fn size(&self) -> usize {
        match self {
            Self::Row { before, after, .. } => before.len() + after.len(),
            Self::All => 0,
        }
    }

    /// What Levee itself logs for a key that has this many parts.
    pub fn key(key: &Key, parts: usize) -> Self {
        let values = Key::escape(&key.parts(parts));
        Self::Row { changed: INSERT_OR_DELETE, before: values.clone(), after: values }
    }
}

impl Interest {
    /// In a source whose rows Levee itself logs, each with a key of this many parts.
    pub fn in_keys(source: SourceId, parts: usize, effect: Effect) -> Self {
        Self { source, changed: -1, values: (0..parts).collect(), effect, is_for_updates: false }
    }

    pub fn sources(interests: &[Self]) -> impl Iterator<Item = SourceId> {
        of_one_source(interests).map(|interests| interests[0].source)
    }

    fn hears(&self, logged: &Logged) -> bool {
        match logged {
            Logged::All => true,
            Logged::Row { changed: INSERT_OR_DELETE, .. } => !self.is_for_updates,
            Logged::Row { changed, .. } => changed & self.changed != 0,
        }
    }

    fn affected_by(&self, logged: &[&str]) -> Affected {
        let values = || Key::of_values(|place| logged.get(place).copied(), &self.values);
        match self.effect {
            Effect::Key => Affected::Key(values()),
            Effect::Tag(family) => Affected::Tag(family.tag(&values())),
            Effect::Everything => Affected::Everything,
        }
    }
}
