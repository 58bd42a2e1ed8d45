//! Applies many plain changes in one round trip.
//!
//! A change is plain if all that it takes is one statement, on a table that runs no other code. A run
//! executes those very statements, one after another, so the order and the effects are the usual ones.
//!
//! A run refuses nothing. It stops before a change that finds no row, fails or has to wait, and that
//! one is then applied by itself, which gives it its verdict.

use std::time::{Duration, Instant};

use super::assignment::{Assignment, Current, assignments, needs_row};
use super::statements::{self, Statements};
use super::table::{LockedTable, SeenTables};
use super::transaction::Transaction;
use super::{Applied, Change};
use crate::config::Method;
use crate::model::Key;
use crate::postgres::Error;

/// Whether changes may get the same `now()` from their defaults.
#[derive(Clone, Copy, PartialEq)]
pub enum Time {
    Shared,
    Own,
}

/// The runs of one transaction.
pub struct Runs {
    time: Time,
    until: Instant,
    /// How many changes the next run may hold. What follows a stop was sent in vain, so a stop lowers it.
    most: usize,
}

/// The arguments of `levee.apply_run`.
#[derive(Default)]
struct Run<'a> {
    changes: Vec<&'a Change>,
    statements: Vec<String>,
    /// The first change that had each statement.
    examples: Vec<&'a Change>,
    choices: Vec<i32>,
    bodies: Vec<String>,
}

/// Whether a change was plain when its table was last seen.
pub fn seems_plain(change: &Change, tables: &SeenTables, time: Time) -> bool {
    tables.last_seen(&change.target).is_some_and(|table| plain_assignments(change, &table, time).is_some())
}

/// `None` if the change is not plain.
fn plain_assignments<'a>(
    change: &'a Change,
    table: &'a LockedTable,
    time: Time,
) -> Option<Vec<Assignment<'a>>> {
    // Its statement may then be a SELECT, of which a run would not notice that it finds several rows.
    let sets_nothing = matches!(change.method, Method::Put | Method::Patch) && change.values.is_empty();
    if table.has_side_effects() || !change.announce.is_empty() || needs_row(change, table) || sets_nothing {
        return None;
    }
    if time == Time::Own && (Statements { change, table, owner: None }).takes_timed_default() {
        return None;
    }
    let assignments = assignments(change, table, &Current::default()).ok()?;
    let needs_check = |assignment: &Assignment| {
        let is_numbered = change.target.is_key(assignment.name) && table.may_have_sequence(assignment.name);
        is_numbered || !assignment.amounts().is_empty()
    };
    (!assignments.iter().any(needs_check)).then_some(assignments)
}

impl Runs {
    pub fn new(time: Time, budget: Duration) -> Self {
        Self { time, until: Instant::now() + budget, most: usize::MAX }
    }

    pub fn is_overdue(&self) -> bool {
        Instant::now() >= self.until
    }

    /// Whether a run of this many changes may follow.
    pub fn has_room_for(&self, changes: usize) -> bool {
        changes <= self.most
    }

    /// Applies the first of `changes`, as far as they are plain and go well, and gives their outcomes. It
    /// ends once their rows have `most_bytes`. After an error the caller undoes it.
    pub async fn apply(
        &mut self,
        transaction: &mut Transaction<'_>,
        changes: &[&Change],
        most_bytes: usize,
    ) -> Result<Vec<Applied>, Error> {
        let Some(first) = changes.first() else { return Ok(Vec::new()) };
        let table = transaction.begin_write(&first.target, None).await?;
        transaction.runs += 1;
        let mut run = Run::default();
        for change in changes.iter().take(self.most).take_while(|change| change.target == first.target) {
            let Some(assignments) = plain_assignments(change, &table, self.time) else { break };
            run.push(change, &table, &assignments);
        }
        let outcomes = match run.execute(transaction, self.until, most_bytes).await {
            // As when a body has a character that the database's encoding lacks.
            Err(Error::Sql(_)) => transaction.undo().await.map(|()| Vec::new())?,
            outcomes => outcomes?,
        };
        let next = 2 * outcomes.len();
        let has_stopped = outcomes.is_empty() || outcomes.len() < run.changes.len();
        self.most = if has_stopped { next } else { self.most.max(next) };
        Ok(outcomes)
    }
}

impl<'a> Run<'a> {
    fn push(&mut self, change: &'a Change, table: &LockedTable, assignments: &[Assignment]) {
        let has_its_statement =
            |other: &&Change| other.is_like(change) && other.is_unseen == change.is_unseen;
        let place = self.examples.iter().position(has_its_statement).unwrap_or_else(|| {
            self.statements.push(Statements { change, table, owner: None }.in_a_run(assignments));
            self.examples.push(change);
            self.examples.len() - 1
        });
        self.choices.push(place as i32 + 1);
        self.bodies.push(statements::values_json(assignments));
        self.changes.push(change);
    }

    async fn execute(
        &self,
        transaction: &mut Transaction<'_>,
        until: Instant,
        most_bytes: usize,
    ) -> Result<Vec<Applied>, Error> {
        if self.changes.is_empty() {
            return Ok(Vec::new());
        }
        let keys: Vec<_> = self.changes.iter().map(|change| change.key.as_ref().map(Key::as_str)).collect();
        let millis = until.saturating_duration_since(Instant::now()).as_millis();
        let results: Vec<Option<String>> =
            sqlx::query_scalar("SELECT levee.apply_run($1, $2, $3, $4, $5, $6)")
                .bind(&self.statements)
                .bind(&self.choices)
                .bind(keys)
                .bind(&self.bodies)
                .bind(i32::try_from(millis).unwrap_or(i32::MAX))
                .bind(i32::try_from(most_bytes).unwrap_or(i32::MAX))
                .fetch_one(&mut *transaction.conn)
                .await?;
        let mut results = results.into_iter();
        let outcomes = self.changes.iter().map_while(|change| {
            let (key, row) = (results.next()?.map(Key::from), results.next()?.unwrap_or_default());
            Some(match change.method {
                Method::Post => Applied::Created { key, row },
                Method::Delete => Applied::Deleted,
                _ => Applied::Updated { key, row },
            })
        });
        Ok(outcomes.collect())
    }
}
