//! The writers. Each row belongs to one of them, so the order of its writes is known.
//!
//! A write whose outcome is unknown may still commit, but then it already holds the row's lock. The
//! row's next write is therefore an upsert, which waits for that lock and so comes after it.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::checker::{ROWS, version};
use crate::harness::{Request, json};
use crate::history::Value;
use crate::journal::Count;
use crate::readers::{Line, pick_row};
use crate::sql::Sql;
use crate::stage::{GATEWAYS, Subject};
use crate::trial::Trial;

/// One for each gateway, one that commits late, and two plain ones.
pub const WRITERS: usize = GATEWAYS + 3;

pub struct Writer<'a> {
    trial: &'a Trial,
    index: usize,
    rng: Rng,
    sql: Sql<'a>,
    line: Option<Line<'a>>,
    /// The row whose last write was not acknowledged.
    in_doubt: Option<u64>,
}

impl<'a> Writer<'a> {
    pub fn new(trial: &'a Trial, index: usize, rng: Rng) -> Self {
        Self { trial, index, rng, sql: Sql::new(&trial.stage), line: None, in_doubt: None }
    }

    pub fn work(mut self) {
        let uses_gateway = self.index < GATEWAYS && self.trial.stage.subject == Subject::Levee;
        while self.trial.goes_on() {
            sleep(Duration::from_millis(self.rng.u64(2..20)));
            let _turn = self.trial.writing.read();
            let (id, value) = (self.own_row(), Value(Some(self.trial.checker.new_version())));
            match (self.in_doubt, self.rng.u8(..10)) {
                (Some(id), _) => self.by_sql(id, value),
                (_, 0..2) if uses_gateway => self.by_gateway("DELETE", id, Value(None)),
                (_, 2..5) if uses_gateway => self.by_gateway("PATCH", id, value),
                _ if uses_gateway => self.by_gateway("PUT", id, value),
                (_, 0..2) => self.by_sql(id, Value(None)),
                (_, 2) => self.roll_back(id, value),
                _ => self.by_sql(id, value),
            };
        }
    }

    fn own_row(&mut self) -> u64 {
        let mut rows = std::iter::repeat_with(|| pick_row(&mut self.rng));
        rows.find(|id| *id as usize % WRITERS == self.index).unwrap()
    }

    fn by_sql(&mut self, id: u64, value: Value) -> Option<()> {
        self.sql.run(&format!("BEGIN; {}", statement(id, value))).ok()?;
        let is_late = self.index == GATEWAYS;
        if is_late {
            sleep(Duration::from_millis(self.rng.u64(..500)));
        }
        self.trial.checker.begin(id, value, if is_late { "a late commit" } else { "SQL" }, None);
        if self.sql.run("COMMIT").is_err() {
            return self.doubt(id);
        }
        self.trial.checker.committed(id);
        self.trial.journal.add(Count::SqlWrites, 1);
        self.in_doubt = None;
        Some(())
    }

    fn roll_back(&mut self, id: u64, value: Value) -> Option<()> {
        self.trial.checker.begin(id, value, "a rollback", None);
        self.trial.checker.not_applied(id);
        self.sql.run(&format!("BEGIN; SAVEPOINT s; {}", statement(id, value))).ok()?;
        sleep(Duration::from_millis(self.rng.u64(..30)));
        self.sql.run(if self.rng.bool() { "ROLLBACK" } else { "ROLLBACK TO s; COMMIT" }).ok().map(drop)
    }

    /// Reads the row, so that it is cached; writes it; and reads it from the same instance and from Postgres.
    fn by_gateway(&mut self, method: &'static str, id: u64, value: Value) -> Option<()> {
        let Trial { checker, journal, .. } = self.trial;
        let mut line = self.line.take().or_else(|| Line::open(self.trial, self.index))?;
        line.read(&[id], false)?;
        let request = Request::new(method, &format!("/products/{id}")).authorised();
        let request =
            if value.0.is_some() { request.json(json!({ "name": value.to_string() })) } else { request };
        checker.begin(id, value, method, Some(line.instance.id));
        match line.send(request) {
            Some(reply) if matches!(reply.status, 200 | 201 | 204) => {
                checker.committed(id);
                journal.add(Count::GatewayWrites, 1);
            }
            Some(reply) if reply.status == 404 => checker.not_applied(id),
            Some(reply) if reply.status != 503 => {
                journal.convict(&format!("{method} of row {id} was answered {reply:?}"), Vec::new());
            }
            _ => return self.doubt(id),
        }
        self.line = line.read(&[id], false).map(|()| line);

        let sent = journal.now();
        let stored = self.sql.run(&format!("SELECT name FROM products WHERE id = {id}")).ok()?;
        checker.judge_stored(id, Value(stored.first().and_then(|name| version(name))), sent);
        Some(())
    }

    fn doubt(&mut self, id: u64) -> Option<()> {
        self.trial.journal.add(Count::InDoubt, 1);
        self.in_doubt = Some(id);
        None
    }
}

fn statement(id: u64, value: Value) -> String {
    match value.0 {
        Some(_) => format!(
            "INSERT INTO products (id, name) VALUES ({id}, '{value}') ON CONFLICT (id) DO UPDATE SET name = '{value}'"
        ),
        None => format!("DELETE FROM products WHERE id = {id}"),
    }
}

/// Runs `script` with the table locked, and records whatever it leaves as a write to every row.
/// The caller keeps the writers out.
pub fn sweep(trial: &Trial, sql: &mut Sql, how: &'static str, script: &str) {
    let names = sql.run(&format!(
        "BEGIN; LOCK products; {script}; \
         SELECT coalesce(name, '') FROM generate_series(1, {ROWS}) id LEFT JOIN products USING (id) ORDER BY id"
    ));
    for (id, name) in (1..).zip(names.unwrap()) {
        trial.checker.begin(id, Value(version(&name)), how, None);
    }
    sql.run("COMMIT").unwrap();
    (1..=ROWS).for_each(|id| trial.checker.committed(id));
}
