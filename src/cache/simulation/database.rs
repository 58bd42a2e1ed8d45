//! A plain model of Postgres: two tables, transactions, the log, and what a poll returns.

use crate::model::{Key, Position};
use crate::postgres::{self, Changes, Cursor, Incarnation, Keys, Poll, SourceId};

pub const RESOURCES: usize = 2;
pub const KEYS: usize = 4;

/// A resource, and a key in it.
pub type Row = (usize, usize);

/// A row's version; `None` if there is no row.
pub type Value = Option<u64>;

pub type Tables = [[Value; KEYS]; RESOURCES];

#[derive(Default)]
pub struct Database {
    /// The tables after each event that changed them, lost histories included. An index is a moment.
    pub past: Vec<Tables>,
    /// Each transaction that has finished in this history: a position is a count of them.
    finished: Vec<(Option<Logged>, Tables)>,
    open: Vec<(Row, Value)>,
    horizon: usize,
    incarnation: u64,
    /// Stands for the catalog rows of each resource.
    catalog: [u64; RESOURCES],
    versions: u64,
}

/// A resource and a key; no key means all of them.
type Logged = (usize, Option<usize>);

pub fn key(index: usize) -> Key {
    Key::from(index.to_string())
}

pub fn source(resource: usize) -> SourceId {
    SourceId(resource as i64)
}

impl Database {
    pub fn new() -> Self {
        let mut database = Self::default();
        database.finish(None, [[Some(0), Some(0), None, None]; RESOURCES]);
        database
    }

    pub fn now(&self) -> usize {
        self.past.len() - 1
    }

    pub fn tables(&self) -> Tables {
        self.past[self.now()]
    }

    pub fn incarnation(&self) -> Incarnation {
        Incarnation(format!("{}.", self.incarnation))
    }

    pub fn position(&self) -> Position {
        Position(self.finished.len() as u64)
    }

    pub fn fingerprint(&self, resource: usize) -> String {
        self.catalog[resource].to_string()
    }

    pub fn begin(&mut self, row: Row, exists: bool) {
        self.versions += 1;
        self.open.push((row, exists.then_some(self.versions)));
    }

    /// Ends any open transaction, not only the oldest.
    pub fn end(&mut self, which: usize, commits: bool) {
        if self.open.is_empty() {
            return;
        }
        let ((resource, key), value) = self.open.remove(which % self.open.len());
        let mut tables = self.tables();
        if commits {
            tables[resource][key] = value;
        }
        self.finish(commits.then_some((resource, Some(key))), tables);
    }

    pub fn write(&mut self, row: Row, exists: bool) {
        self.begin(row, exists);
        self.end(self.open.len() - 1, true);
    }

    /// Changes every row of a table. Either a NULL key or the catalog tells of it.
    pub fn change_all(&mut self, resource: usize, is_logged: bool) {
        self.versions += 1;
        let mut tables = self.tables();
        tables[resource] = tables[resource].map(|value| value.is_none().then_some(self.versions));
        self.catalog[resource] = if is_logged { self.catalog[resource] } else { self.versions };
        self.finish(is_logged.then_some((resource, None)), tables);
    }

    pub fn prune(&mut self, keep: usize) {
        self.horizon = self.horizon.max(self.finished.len().saturating_sub(keep));
    }

    /// A crash, or with `lost` transactions a failover, after which positions are used again.
    pub fn restart(&mut self, lost: usize) {
        self.finished.truncate(self.finished.len().saturating_sub(lost).max(1));
        self.past.push(self.finished[self.finished.len() - 1].1);
        self.open.clear();
        self.horizon = self.finished.len();
        self.incarnation += 1;
    }

    /// As `levee.poll` does it.
    pub fn poll(&self, since: Option<&Cursor>) -> Poll {
        let since = since.filter(|cursor| cursor.incarnation == self.incarnation());
        let from = since.map_or(self.horizon, |cursor| cursor.snapshot.parse().unwrap());
        let logged = self.finished[from..].iter().filter_map(|(logged, _)| *logged);
        let keys = |index: Option<usize>| index.map(key).map_or(Keys::All, Keys::One);
        let changes =
            logged.map(|(resource, index)| postgres::Logged { source: source(resource), keys: keys(index) });
        Poll {
            cursor: Some(Cursor {
                incarnation: self.incarnation(),
                snapshot: self.finished.len().to_string(),
            }),
            position: self.position(),
            horizon: Position(self.horizon as u64),
            changes: if from >= self.horizon { Changes::Listed(changes.collect()) } else { Changes::Unknown },
            fingerprints: (0..RESOURCES).map(|resource| self.fingerprint(resource)).collect(),
            ..Poll::default()
        }
    }

    fn finish(&mut self, logged: Option<Logged>, tables: Tables) {
        self.finished.push((logged, tables));
        self.past.push(tables);
    }
}
