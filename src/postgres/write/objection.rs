//! Turns an error of Postgres's into a refusal that names the fields at fault.
//!
//! Postgres's own text can quote any row, so it goes only to the holder of the service token.

use std::slice;

use sqlx::AssertSqlSafe;

use super::apply::ChangeAttempt;
use super::assignment::NewValue;
use super::{Applied, Refusal, statements};
use crate::config::Method;
use crate::model::KeyKind;
use crate::postgres::error::{SqlError, Violation};
use crate::postgres::value::ValueForm;
use crate::postgres::{Column, Error, ErrorCause};

pub const NO_SUCH_ROW: &str = "must name a row that exists";
pub const BROKEN_REFERENCE: &str = "another row refers to this one, or this one to a row that does not exist";

/// Says whose fault `error` is. Postgres names no column when a type refuses a value, and some
/// types do so with the code of a broken server, so each value is tried by itself.
pub async fn judge(attempt: &mut ChangeAttempt<'_, '_>, error: Error) -> Result<Applied, Error> {
    if matches!(error.cause(), ErrorCause::Conflict | ErrorCause::Forbidden) {
        return refusal(attempt, error).await;
    }
    for assignment in &attempt.assignments {
        let NewValue::Given(column, _) = assignment.value else { continue };
        let alone = slice::from_ref(assignment);
        let trial = sqlx::query(AssertSqlSafe(statements::conversion(alone))).persistent(false);
        let trial =
            trial.bind("").bind(statements::values_json(alone)).execute(&mut *attempt.transaction.conn);
        let Err(objection) = trial.await.map_err(Error::from) else { continue };
        let is_its_fault = match objection.cause() {
            ErrorCause::Server => false,
            // A value of `regclass` or the like can itself name something that is missing.
            ErrorCause::Schema => matches!(column.form.innermost(), ValueForm::Internal),
            _ => true,
        };
        return match &objection {
            Error::Sql(sql) if is_its_fault => {
                attempt.transaction.undo().await?;
                let flaw = match attempt.rights {
                    None => format!("cannot hold its value: {}", sql.message),
                    Some(_) if objection.is_untranslatable() => "cannot hold its value".into(),
                    Some(_) => expectation(column),
                };
                let hint = match objection.is_untranslatable() {
                    true => " (text cannot hold NUL, or what the database's encoding lacks)",
                    false => "",
                };
                Ok(Applied::invalid(&column.name, &format!("{flaw}{hint}")))
            }
            _ => Err(objection),
        };
    }
    refusal(attempt, error).await
}

/// It stays an error unless it is a verdict on the write itself.
async fn refusal(attempt: &mut ChangeAttempt<'_, '_>, error: Error) -> Result<Applied, Error> {
    let (Error::Sql(sql), Some(reason)) = (&error, Refusal::of(&error)) else { return Err(error) };
    let columns = objected_columns(attempt, sql).await?;
    let (flaw, without_fields) = match sql.violation() {
        Violation::NotNull => ("is required", "a column that cannot be set here needs a value"),
        Violation::Unique => ("is already taken", "another row already has a value that must be unique"),
        Violation::Exclusion => ("clashes with another row", "the row clashes with another"),
        Violation::ForeignKey => (NO_SUCH_ROW, BROKEN_REFERENCE),
        Violation::Other if reason == Refusal::Forbidden => {
            ("may not be set so", "this write is not allowed")
        }
        Violation::Other => ("has a value that is not allowed", "the row has a value that is not allowed"),
    };
    let refusal = match &fields_among(attempt, &columns)[..] {
        [] => Applied::refused(reason, without_fields),
        fields => Applied::about(reason, fields, flaw),
    };
    Ok(if attempt.rights.is_none() { refusal.with_detail(&sql.message) } else { refusal })
}

async fn objected_columns(
    attempt: &mut ChangeAttempt<'_, '_>,
    error: &SqlError,
) -> Result<Vec<String>, Error> {
    let place = &error.place;
    if attempt.change.method == Method::Delete {
        return Ok(Vec::new());
    }
    if place.table.is_none() {
        // A trigger may name a column, with `RAISE ... USING COLUMN`.
        return Ok(place.column.iter().cloned().collect());
    }
    let query = sqlx::query_scalar(include_str!("sql/objected.sql")).bind(attempt.table.state.oid);
    let query = query.bind(&place.schema).bind(&place.table).bind(&place.column).bind(&place.constraint);
    Ok(query.fetch_all(&mut *attempt.transaction.conn).await?)
}

/// Those of a constraint's `columns` that the client can do something about: the ones that it set, or
/// else could have. A user's owner counts only where there is no other.
pub fn fields_among<'n>(attempt: &ChangeAttempt, columns: &'n [String]) -> Vec<&'n str> {
    let is_owner = |name: &str| attempt.rights.is_some_and(|rights| rights.rule.owner == name);
    let distance = |name: &str| (is_owner(name), attempt.given(name).is_none());
    let settable = columns.iter().map(String::as_str).filter(|name| attempt.change.target.is_writable(name));
    let nearest = settable.clone().map(distance).min();
    settable.filter(|name| Some(distance(name)) == nearest).collect()
}

/// What the type of `column` takes, in words for a form. A domain may take less than the type under it.
fn expectation(column: &Column) -> String {
    match (column.key_kind().filter(|_| column.type_under_domain.is_none()), &column.form) {
        (Some(KeyKind::Integer { min, max }), _) => format!("must be a whole number from {min} to {max}"),
        (Some(KeyKind::Enum(labels)), _) => format!("must be one of {}", labels.join(", ")),
        (Some(KeyKind::Text), ValueForm::Text { most: Some(most) }) => {
            format!("must have at most {most} characters")
        }
        _ => format!("must be a valid {}", column.type_sql),
    }
}
