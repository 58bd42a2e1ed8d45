//! Keeps a user's write to rows that are theirs, both before and after it.

use sqlx::Row;

use super::apply::{ChangeAttempt, EarlyEnd, Rendered};
use super::assignment::{Assignment, NewValue};
use super::rights::spelled_as;
use super::{Applied, Refusal, statements};
use crate::config::Method;
use crate::model::Key;
use crate::postgres::value::{FieldPath, Literal};

/// An owner that the body names must be one of the user's. A new row without one gets their only one.
///
/// It is checked before the statement runs, or a constraint could tell something of another's rows.
pub async fn settle(attempt: &mut ChangeAttempt<'_, '_>) -> Result<(), EarlyEnd> {
    let Some(owner) = attempt.rights.map(|rights| rights.rule.owner.as_str()) else { return Ok(()) };
    match attempt.assignments.iter().position(|assignment| assignment.name == owner) {
        Some(place) if matches!(attempt.assignments[place].value, NewValue::Given(..)) => {
            let query = attempt.query(statements::text_of(&attempt.assignments, place), None);
            let named: Option<String> = query.fetch_one(&mut *attempt.transaction.conn).await?.try_get(0)?;
            if !attempt.is_theirs(named.as_deref()) {
                return Err(not_theirs(owner));
            }
        }
        None if attempt.change.method == Method::Post => {
            let Some(column) = attempt.table.column(owner) else { return Err(not_theirs(owner)) };
            let literal = match &spelled_as(column.key_kind().as_ref(), &attempt.scope)[..] {
                [] => {
                    let flaw =
                        "cannot be filled in, as your token gives you no team or account that it could hold";
                    return Err(EarlyEnd::Refused(Applied::about(Refusal::Forbidden, &[owner], flaw)));
                }
                [only] => Literal::printed(only),
                _ => {
                    let flaw = "is required, as you belong to several teams or accounts";
                    return Err(EarlyEnd::Refused(Applied::invalid(owner, flaw)));
                }
            };
            let value = NewValue::Given(column, literal);
            attempt.assignments.push(Assignment { name: owner, value, paths: vec![FieldPath::new()] });
        }
        _ => {}
    }
    Ok(())
}

/// Refuses a write that has left the row `key` to another owner, as a trigger may. Gives the row only
/// if the user may read it.
pub async fn own_row(
    attempt: &mut ChangeAttempt<'_, '_>,
    returned: Option<Rendered>,
    key: Option<&Key>,
) -> Result<Option<Rendered>, EarlyEnd> {
    let Some(owner) = attempt.rights.map(|rights| rights.rule.owner.as_str()) else { return Ok(returned) };
    attempt.renew_scope().await?;
    if returned.is_some_and(|returned| !attempt.is_theirs(returned.owner.as_deref())) {
        return Err(not_theirs(owner));
    }
    if let Some(shown) = attempt.one_row(attempt.statements().select(), key).await? {
        return Ok(Some(shown));
    }
    // The row is outside the resource's `where`, or there is none, or it is another's.
    let query = attempt.query(attempt.statements().is_anothers(owner), key);
    if query.fetch_one(&mut *attempt.transaction.conn).await?.try_get(0)? {
        return Err(not_theirs(owner));
    }
    Ok(None)
}

fn not_theirs(owner: &str) -> EarlyEnd {
    EarlyEnd::Refused(Applied::about(Refusal::Forbidden, &[owner], "must hold a value that is yours"))
}
