//! A foreign key that a user sets must name a row that they may read.
//!
//! It is checked before the statement runs. Afterwards a trigger, or the order of Postgres's own checks,
//! could tell a hidden row from one that does not exist.

use sqlx::Row;

use super::apply::{Attempt, Stop};
use super::assignment::NewValue;
use super::objection::{BROKEN_REFERENCE, NO_SUCH_ROW};
use super::rights::{Readable, as_text, is_among};
use super::{Applied, Refusal, statements};
use crate::config::Method;
use crate::model::Key;
use crate::postgres::catalog::facts::{self, Reference};
use crate::postgres::{Error, Target, quote};

/// Where the values of a foreign key are read.
#[derive(Clone, Copy)]
enum Moment<'a> {
    /// In the body, and in the locked row if there is one.
    Before,
    /// In the written row with this key.
    After(&'a Key),
}

impl Attempt<'_, '_> {
    /// Checks the foreign keys that the body sets. Returns those that only the written row can decide: a new
    /// row's with a column that the body leaves out, those with a generated column, and those of a
    /// partition that the row may not end up in.
    pub(super) async fn check_references(&mut self) -> Result<Vec<Reference>, Stop> {
        let Some(rights) = self.rights.filter(|_| !self.assignments.is_empty()) else {
            return Ok(Vec::new());
        };
        let (is_new, mut unfinished) = (self.change.method == Method::Post, Vec::new());
        for reference in facts::references(self.transaction.conn, self.table.state.oid).await? {
            let is_served = rights.resources.iter().any(|served| reference.tables.contains(&served.table));
            // The owner is one of the user's own, whether or not they may read the row that it names.
            if !is_served || reference.columns == [rights.rule.owner.as_str()] {
                continue;
            }
            let is_generated =
                |name: &String| self.table.column(name).is_some_and(|column| column.is_generated);
            if reference.columns.iter().any(is_generated) {
                unfinished.push(reference);
                continue;
            }
            let is_set =
                |name: &String| self.given(name).is_some() && !(is_new && *name == rights.rule.owner);
            let is_whole = !is_new || reference.columns.iter().all(|name| self.given(name).is_some());
            // A change to any column may move the row into a partition.
            if reference.partitions.is_empty() && !reference.columns.iter().any(is_set) {
                continue;
            }
            if !is_whole {
                unfinished.push(reference);
                continue;
            }
            match self.check_reference(&reference, Moment::Before).await {
                Err(Stop::Refused(_)) if !reference.partitions.is_empty() => unfinished.push(reference),
                checked => checked?,
            }
        }
        Ok(unfinished)
    }

    /// Checks what [`Self::check_references`] has left, in the written row.
    pub(super) async fn check_written_references(
        &mut self,
        references: &[Reference],
        key: Option<&Key>,
    ) -> Result<(), Stop> {
        for reference in references {
            match key {
                Some(key) => self.check_reference(reference, Moment::After(key)).await?,
                None => return Err(self.no_such_row(reference)),
            }
        }
        Ok(())
    }

    async fn check_reference(&mut self, reference: &Reference, moment: Moment<'_>) -> Result<(), Stop> {
        let resources = self.rights.iter().flat_map(|rights| &rights.resources);
        let (mut tests, mut scopes, mut is_unknown) = (Vec::new(), Vec::new(), false);
        for served in resources.filter(|served| reference.tables.contains(&served.table)) {
            match &served.readable {
                Readable::None => {}
                Readable::Unknown => is_unknown = true,
                Readable::All(target) => tests.push(self.is_in(target, reference, "true")),
                Readable::Own(target, rule) => {
                    scopes.push(rule.scope(self.transaction.conn).await?);
                    let scope = format!("${}", statements::PARAMETERS + scopes.len());
                    tests.push(self.is_in(target, reference, &is_among(&target.column(&rule.owner), &scope)));
                }
            }
        }
        // A foreign key with a NULL in it names no row.
        tests.extend((0..reference.columns.len()).map(|place| format!("levee_named.levee_{place} IS NULL")));
        let sql = format!(
            "SELECT coalesce(bool_and(levee_named.levee_is_unchanged OR {}), true) FROM ({}) levee_named",
            tests.join(" OR "),
            self.named(reference, moment)
        );
        let key = match moment {
            Moment::Before => self.change.key.as_ref(),
            Moment::After(key) => Some(key),
        };
        let query =
            scopes.into_iter().fold(self.query(sql, key).persistent(false), |query, scope| query.bind(scope));
        match query.fetch_one(&mut *self.transaction.conn).await?.try_get(0)? {
            true => Ok(()),
            false if is_unknown => Err(Error::Unsuitable(
                "a foreign key cannot be checked, as a resource of the table that it refers to is refused"
                    .into(),
            )
            .into()),
            false => Err(self.no_such_row(reference)),
        }
    }

    /// Selects the foreign key's values, and whether the row has them already.
    fn named(&self, reference: &Reference, moment: Moment) -> String {
        let target = &self.change.target;
        let has_it = has_reference(target, reference);
        let (mut values, mut are_unchanged) = (Vec::new(), vec![has_it.clone()]);
        for name in &reference.columns {
            let stored = target.column(name);
            let value = match (moment, self.given(name)) {
                (Moment::Before, Some(place)) => statements::field(place, &self.assignments[place].value),
                _ => stored.clone(),
            };
            are_unchanged.push(format!("{} IS NOT DISTINCT FROM {}", as_text(&value), as_text(&stored)));
            values.push(format!("{value} AS levee_{}", values.len()));
        }
        let (body, row) = (statements::source(&self.assignments), target.relation());
        let (is_unchanged, source) = match (moment, &self.change.key) {
            (Moment::Before, None) => ("false".into(), body),
            (Moment::Before, Some(_)) => (
                are_unchanged.join(" AND "),
                format!("{body}, {row} WHERE {}", self.statements().is_the_row()),
            ),
            (Moment::After(_), _) => {
                ("false".into(), format!(" FROM {row} WHERE {} AND {has_it}", target.has_the_key("$1")))
            }
        };
        format!("SELECT {}, {is_unchanged} AS levee_is_unchanged{source}", quote::list(values))
    }

    /// Holds if the resource of `target` serves the row that is named, and `condition` holds for that row.
    fn is_in(&self, target: &Target, reference: &Reference, condition: &str) -> String {
        let mut tests = Vec::new();
        for (place, (name, referenced)) in reference.columns.iter().zip(&reference.referenced).enumerate() {
            let (theirs, named) = (target.column(referenced), format!("levee_named.levee_{place}"));
            tests.push(self.table.column(name).map_or("false".into(), |column| {
                format!(
                    "{} {} {}{}",
                    column.comparable(&theirs),
                    column.operator("="),
                    column.comparable(&named),
                    reference.collations.get(place).map_or("", String::as_str)
                )
            }));
        }
        format!(
            "EXISTS (SELECT FROM {} WHERE {} AND {} AND {condition}{})",
            target.relation(),
            tests.join(" AND "),
            target.has_key(),
            target.and_filter()
        )
    }

    /// The place of the assignment that gives the column `name` a value.
    pub(super) fn given(&self, name: &str) -> Option<usize> {
        self.assignments
            .iter()
            .position(|given| given.name == name && matches!(given.value, NewValue::Given(..)))
    }

    fn no_such_row(&self, reference: &Reference) -> Stop {
        Stop::Refused(match &self.fields_among(&reference.columns)[..] {
            [] => Applied::refused(Refusal::Conflict, BROKEN_REFERENCE),
            fields => Applied::about(Refusal::Conflict, fields, NO_SUCH_ROW),
        })
    }
}

/// Holds for the rows of `target` that the foreign key applies to.
fn has_reference(target: &Target, reference: &Reference) -> String {
    if reference.partitions.is_empty() {
        return "true".into();
    }
    let (table, partitions) = (target.column("tableoid"), &reference.partitions);
    format!(
        "ARRAY{partitions:?}::oid[] && ({table} || ARRAY(SELECT relid::oid FROM pg_partition_ancestors({table})))"
    )
}
