//! A plain model of Postgres: two tables, transactions, each table's trigger, the log, and what a poll returns.

use crate::model::{Position, ReadColumns};
use crate::postgres::{Changes, Column, Cursor, Incarnation, Layout, Logged, Poll, SourceId, Wanted};

pub const TABLES: usize = 2;
pub const KEYS: usize = 3;
/// The values that the column `category` takes.
pub const CATEGORIES: u64 = 2;
pub const COLUMNS: [&str; 4] = ["id", "category", "name", "price"];
pub const CATEGORY: usize = 1;
pub const PRICE: usize = 3;

/// A value for each of [`COLUMNS`].
pub type Row = [u64; COLUMNS.len()];

pub type Tables = [[Option<Row>; KEYS]; TABLES];

#[derive(Debug, Clone, Copy)]
pub struct Write {
    pub table: usize,
    pub key: usize,
    /// The column that it sets, if there is a row. The id stands for a delete.
    pub column: usize,
}

#[derive(Default)]
pub struct Database {
    /// The tables after each event that changed them, lost histories included. An index is a moment.
    pub past: Vec<Tables>,
    /// Each transaction that has finished in this history: a position is a count of them.
    finished: Vec<(Option<(usize, Logged)>, Tables)>,
    /// Each with the row that it leaves, and what the trigger logged when the statement ran.
    open: Vec<(Write, Option<Row>, Option<Logged>)>,
    horizon: usize,
    incarnation: u64,
    /// Stands for the catalog rows of each table.
    catalog: [u64; TABLES],
    pub layouts: [Layout; TABLES],
    versions: u64,
}

pub fn source(table: usize) -> SourceId {
    SourceId(table as i64)
}

pub fn columns() -> [Column; COLUMNS.len()] {
    COLUMNS.map(Column::integer)
}

impl Database {
    pub fn new() -> Self {
        let mut database = Self::default();
        database.finish(None, [[Some([0, 0, 0, 0]), Some([1, 1, 0, 0]), None]; TABLES]);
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

    pub fn fingerprint(&self, table: usize) -> String {
        self.catalog[table].to_string()
    }

    /// Says whether it began: another writer may have the row locked.
    pub fn begin(&mut self, write: Write) -> bool {
        if self.open.iter().any(|(other, ..)| (other.table, other.key) == (write.table, write.key)) {
            return false;
        }
        self.versions += 1;
        let before = self.tables()[write.table][write.key];
        let after = match (before, write.column) {
            (None, _) => Some([write.key as u64, self.versions % CATEGORIES, self.versions, self.versions]),
            (Some(_), 0) => None,
            (Some(mut row), column) => {
                row[column] = match column {
                    CATEGORY => (row[column] + 1) % CATEGORIES,
                    // A price also falls, so that a row can enter a list.
                    PRICE => self.versions % 3 * 1000 + self.versions,
                    _ => self.versions,
                };
                Some(row)
            }
        };
        self.open.push((write, after, self.log(write, before, after)));
        true
    }

    /// As the trigger's function does it.
    fn log(&self, write: Write, before: Option<Row>, after: Option<Row>) -> Option<Logged> {
        let layout = &self.layouts[write.table];
        let changed = match (before, after) {
            // Without the sign, which every reader's mask has for the sake of inserts and deletes.
            (Some(_), Some(_)) => {
                layout.mask(&ReadColumns::Named([COLUMNS[write.column].into()].into()))? & i64::MAX
            }
            _ => -1,
        };
        let print = |row: Option<Row>| {
            let place = |name: &str| COLUMNS.iter().position(|column| *column == name).unwrap();
            let values = layout.values.iter().map(|value| row.map(|row| row[place(&value.name)].to_string()));
            values.map(Option::unwrap_or_default).collect::<Vec<_>>().join("/")
        };
        Some(Logged::Row { changed, before: print(before), after: print(after) })
    }

    /// Ends any open transaction, not only the oldest. Returns what it committed to the log.
    pub fn end(&mut self, which: usize, commits: bool) -> Option<Logged> {
        let (write, row, logged) = self.open.remove(which.checked_rem(self.open.len())?);
        let (mut tables, logged) = (self.tables(), logged.filter(|_| commits));
        if commits {
            tables[write.table][write.key] = row;
        }
        self.finish(logged.clone().map(|logged| (write.table, logged)), tables);
        logged
    }

    pub fn commit_last(&mut self) -> Option<Logged> {
        self.end(self.open.len() - 1, true)
    }

    /// Makes the trigger capture what is `wanted`, and unless it `prunes`, what it did before.
    /// That takes the table's lock, so it gives up while a writer is open.
    pub fn repair(&mut self, table: usize, wanted: &Wanted, prunes: bool) {
        let kept = if prunes { Layout::default() } else { self.layouts[table].clone() };
        let layout = kept.with(wanted, &columns());
        if layout == self.layouts[table] || self.has_writer(table) {
            return;
        }
        self.versions += 1;
        (self.layouts[table], self.catalog[table]) = (layout, self.versions);
        self.finish(None, self.tables());
    }

    fn has_writer(&self, table: usize) -> bool {
        self.open.iter().any(|(write, ..)| write.table == table)
    }

    /// Changes every row of a table. Either one row of the log or the catalog tells of it.
    pub fn change_all(&mut self, table: usize, is_logged: bool) {
        if self.has_writer(table) {
            return;
        }
        self.versions += 1;
        let mut tables = self.tables();
        for (key, row) in tables[table].iter_mut().enumerate() {
            *row = row.is_none().then_some([key as u64, 0, self.versions, self.versions]);
        }
        self.catalog[table] = if is_logged { self.catalog[table] } else { self.versions };
        self.finish(is_logged.then_some((table, Logged::All)), tables);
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

    /// As `levee.poll` does it, without a check of the catalog.
    pub fn poll(&self, since: Option<&Cursor>) -> Poll {
        let since = since.filter(|cursor| cursor.incarnation == self.incarnation());
        let from = since.map_or(self.horizon, |cursor| cursor.snapshot.parse().unwrap());
        let mut changes = if from >= self.horizon { Changes::none() } else { Changes::Unknown };
        for (table, logged) in self.finished[from..].iter().filter_map(|(logged, _)| logged.clone()) {
            changes.push(source(table), logged);
        }
        Poll {
            cursor: Some(Cursor {
                incarnation: self.incarnation(),
                snapshot: self.finished.len().to_string(),
            }),
            position: self.position(),
            horizon: Position(self.horizon as u64),
            changes,
            ..Poll::default()
        }
    }

    fn finish(&mut self, logged: Option<(usize, Logged)>, tables: Tables) {
        self.finished.push((logged, tables));
        self.past.push(tables);
    }
}
