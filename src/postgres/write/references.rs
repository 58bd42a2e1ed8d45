//! A foreign key that a user sets must name a row that they may read.
//!
//! It is checked before the statement runs. Afterwards a trigger, or the order of Postgres's own checks,
//! could tell a hidden row from one that does not exist.

use sqlx::Row;

use super::apply::{ChangeAttempt, EarlyEnd};
use super::objection::{BROKEN_REFERENCE, NO_SUCH_ROW, fields_among};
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

/// Checks the foreign keys that the body sets. Returns those that only the written row can decide: a new
/// row's with a column that the body leaves out, those with a generated column, and those of a
/// partition that the row may not end up in.
pub async fn check(attempt: &mut ChangeAttempt<'_, '_>) -> Result<Vec<Reference>, EarlyEnd> {
    let Some(rights) = attempt.rights.filter(|_| !attempt.assignments.is_empty()) else {
        return Ok(Vec::new());
    };
    let (is_new, mut unfinished) = (attempt.change.method == Method::Post, Vec::new());
    for reference in facts::references(attempt.transaction.conn, attempt.table.state.oid).await? {
        let is_served = rights.resources.iter().any(|served| reference.tables.contains(&served.table));
        // The owner is one of the user's own, whether or not they may read the row that it names.
        if !is_served || reference.columns == [rights.rule.owner.as_str()] {
            continue;
        }
        let is_generated =
            |name: &String| attempt.table.column(name).is_some_and(|column| column.is_generated);
        if reference.columns.iter().any(is_generated) {
            unfinished.push(reference);
            continue;
        }
        let is_set = |name: &String| attempt.given(name).is_some() && !(is_new && *name == rights.rule.owner);
        let is_whole = !is_new || reference.columns.iter().all(|name| attempt.given(name).is_some());
        // A change to any column may move the row into a partition.
        if reference.partitions.is_empty() && !reference.columns.iter().any(is_set) {
            continue;
        }
        if !is_whole {
            unfinished.push(reference);
            continue;
        }
        match check_reference(attempt, &reference, Moment::Before).await {
            Err(EarlyEnd::Refused(_)) if !reference.partitions.is_empty() => unfinished.push(reference),
            checked => checked?,
        }
    }
    Ok(unfinished)
}

/// Checks what [`check`] has left, in the written row.
pub async fn check_written(
    attempt: &mut ChangeAttempt<'_, '_>,
    references: &[Reference],
    key: Option<&Key>,
) -> Result<(), EarlyEnd> {
    for reference in references {
        match key {
            Some(key) => check_reference(attempt, reference, Moment::After(key)).await?,
            None => return Err(no_such_row(attempt, reference)),
        }
    }
    Ok(())
}

async fn check_reference(
    attempt: &mut ChangeAttempt<'_, '_>,
    reference: &Reference,
    moment: Moment<'_>,
) -> Result<(), EarlyEnd> {
    let resources = attempt.rights.iter().flat_map(|rights| &rights.resources);
    let (mut tests, mut scopes, mut is_unknown) = (Vec::new(), Vec::new(), false);
    for served in resources.filter(|served| reference.tables.contains(&served.table)) {
        match &served.readable {
            Readable::None => {}
            Readable::Unknown => is_unknown = true,
            Readable::All(target) => tests.push(is_in(attempt, target, reference, "true")),
            Readable::Own(target, rule) => {
                scopes.push(rule.scope(attempt.transaction.conn).await?);
                let scope = format!("${}", statements::PARAMETERS + scopes.len());
                tests.push(is_in(attempt, target, reference, &is_among(&target.column(&rule.owner), &scope)));
            }
        }
    }
    // A foreign key with a NULL in it names no row.
    tests.extend((0..reference.columns.len()).map(|place| format!("levee_named.levee_{place} IS NULL")));
    let sql = format!(
        "SELECT coalesce(bool_and(levee_named.levee_is_unchanged OR {}), true) FROM ({}) levee_named",
        tests.join(" OR "),
        named(attempt, reference, moment)
    );
    let key = match moment {
        Moment::Before => attempt.change.key.as_ref(),
        Moment::After(key) => Some(key),
    };
    let query =
        scopes.into_iter().fold(attempt.query(sql, key).persistent(false), |query, scope| query.bind(scope));
    match query.fetch_one(&mut *attempt.transaction.conn).await?.try_get(0)? {
        true => Ok(()),
        false if is_unknown => Err(Error::Unsuitable(
            "a foreign key cannot be checked, as a resource of the table that it refers to is refused".into(),
        )
        .into()),
        false => Err(no_such_row(attempt, reference)),
    }
}

/// Selects the foreign key's values, and whether the row has them already.
fn named(attempt: &ChangeAttempt, reference: &Reference, moment: Moment) -> String {
    let target = &attempt.change.target;
    let has_it = has_reference(target, reference);
    let (mut values, mut are_unchanged) = (Vec::new(), vec![has_it.clone()]);
    for name in &reference.columns {
        let stored = target.column(name);
        let value = match (moment, attempt.given(name)) {
            (Moment::Before, Some(place)) => statements::field(place, &attempt.assignments[place].value),
            _ => stored.clone(),
        };
        are_unchanged.push(format!("{} IS NOT DISTINCT FROM {}", as_text(&value), as_text(&stored)));
        values.push(format!("{value} AS levee_{}", values.len()));
    }
    let (body, row) = (statements::source(&attempt.assignments), target.relation());
    let (is_unchanged, source) = match (moment, &attempt.change.key) {
        (Moment::Before, None) => ("false".into(), body),
        (Moment::Before, Some(_)) => (
            are_unchanged.join(" AND "),
            format!("{body}, {row} WHERE {}", attempt.statements().is_the_row()),
        ),
        (Moment::After(_), _) => {
            ("false".into(), format!(" FROM {row} WHERE {} AND {has_it}", target.has_the_key("$1")))
        }
    };
    format!("SELECT {}, {is_unchanged} AS levee_is_unchanged{source}", quote::list(values))
}

/// Holds if the resource of `target` serves the row that is named, and `condition` holds for that row.
fn is_in(attempt: &ChangeAttempt, target: &Target, reference: &Reference, condition: &str) -> String {
    let mut tests = Vec::new();
    for (place, (name, referenced)) in reference.columns.iter().zip(&reference.referenced).enumerate() {
        let (theirs, named) = (target.column(referenced), format!("levee_named.levee_{place}"));
        tests.push(attempt.table.column(name).map_or("false".into(), |column| {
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

fn no_such_row(attempt: &ChangeAttempt, reference: &Reference) -> EarlyEnd {
    EarlyEnd::Refused(match &fields_among(attempt, &reference.columns)[..] {
        [] => Applied::refused(Refusal::Conflict, BROKEN_REFERENCE),
        fields => Applied::about(Refusal::Conflict, fields, NO_SUCH_ROW),
    })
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
