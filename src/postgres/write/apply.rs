//! Applies one change: reads the row if it matters, runs the statement, and says what became of it.

use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Row};

use super::assignment::{Assignment, Current, NewValue, assignments, needs_row};
use super::statements::Statements;
use super::table::LockedTable;
use super::transaction::{AdvisoryLock, Transaction};
use super::{Applied, Change, Refusal, Rights, objection, owner, references, statements};
use crate::config::Method;
use crate::model::Key;
use crate::postgres::catalog::facts::Reference;
use crate::postgres::{Error, ErrorCause};

/// An amount is exact if it is as Postgres prints it, or is a plain number that keeps its value.
const INEXACT_MONEY: &str = r"SELECT EXISTS (SELECT FROM unnest($1::text[]) amount WHERE amount::money::text <> amount
    AND CASE WHEN amount ~ '^-?\$?[0-9]+(\.[0-9]+)?$' THEN amount::money::numeric <> replace(amount, '$', '')::numeric
    ELSE true END)";

/// What is known of the row before the statement runs.
enum Before {
    /// The statement's count of rows will tell whether there is one.
    Unread,
    Absent,
    Locked(Current),
}

/// Why an attempt ended early.
pub(super) enum EarlyEnd {
    Refused(Applied),
    Failed(Error),
}

pub(super) struct ChangeAttempt<'a, 'c> {
    pub change: &'a Change,
    pub table: &'a LockedTable,
    pub transaction: &'a mut Transaction<'c>,
    pub assignments: Vec<Assignment<'a>>,
    /// `None` for the holder of the service token.
    pub rights: Option<&'a Rights>,
    /// The user's scope, as it was last asked for.
    pub scope: Vec<String>,
}

pub(super) struct Rendered {
    key: Option<Key>,
    row: String,
    /// Known only in a user's write.
    pub owner: Option<String>,
}

impl<E: Into<Error>> From<E> for EarlyEnd {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// A change that is refused has been undone. After an error the caller undoes it.
pub async fn apply(
    change: &Change,
    transaction: &mut Transaction<'_>,
    rights: Option<&Rights>,
) -> Result<Applied, Error> {
    // There may be no row to lock yet, and of two PUTs only one may create it.
    let created = change.key.as_ref().filter(|_| change.method == Method::Put);
    let lock =
        created.map(|key| AdvisoryLock::of(&format!("{} {key}", change.target.relation()).to_lowercase()));
    let mut may_try_again = created.is_some();
    loop {
        let table = transaction.begin_write(&change.target, lock).await?;
        let mut attempt = ChangeAttempt::new(change, &table, transaction, rights);
        let stop = match attempt.run().await {
            Ok(applied) => return Ok(applied),
            Err(EarlyEnd::Failed(error)) if error.cause() == ErrorCause::Server => return Err(error),
            Err(stop) => stop,
        };
        attempt.transaction.undo().await?;
        match stop {
            EarlyEnd::Refused(refusal) => return Ok(refusal),
            // The application may have created the row between this PUT's look and its INSERT.
            EarlyEnd::Failed(error) if error.is_duplicate() && may_try_again => may_try_again = false,
            EarlyEnd::Failed(error) => return objection::judge(&mut attempt, error).await,
        }
    }
}

/// The reply to a repeat of a change, whose receipt has `first`. A user gets its row only while they
/// may read that. A row that was too large to keep is shown only while it is as the change left it.
pub async fn repeat(
    change: &Change,
    transaction: &mut Transaction<'_>,
    rights: Option<&Rights>,
    first: Applied,
) -> Result<Applied, Error> {
    let is_whole = !matches!(first, Applied::Abridged { .. });
    if !first.shows_a_row() || (is_whole && rights.is_none()) {
        return Ok(first);
    }
    let table = transaction.begin_write(&change.target, None).await?;
    match ChangeAttempt::new(change, &table, transaction, rights).read(first.key()).await {
        Ok(Some(Rendered { row, .. })) => Ok(first.restored_from(row)),
        Err(EarlyEnd::Failed(error)) => Err(error),
        _ if rights.is_some() => Ok(Applied::Diverted),
        _ => Ok(first),
    }
}

impl<'a, 'c> ChangeAttempt<'a, 'c> {
    fn new(
        change: &'a Change,
        table: &'a LockedTable,
        transaction: &'a mut Transaction<'c>,
        rights: Option<&'a Rights>,
    ) -> Self {
        Self { change, table, transaction, assignments: Vec::new(), rights, scope: Vec::new() }
    }

    /// `run.rs` passes over a change for which this does more than run the one statement.
    async fn run(&mut self) -> Result<Applied, EarlyEnd> {
        let change = self.change;
        let before = self.before().await?;
        self.assignments = match &before {
            Before::Absent if matches!(change.method, Method::Patch | Method::Delete) => {
                return Err(EarlyEnd::Refused(Applied::not_found()));
            }
            Before::Locked(current) => assignments(change, self.table, current),
            Before::Absent | Before::Unread => assignments(change, self.table, &Current::default()),
        }
        .map_err(EarlyEnd::Refused)?;
        self.check_money().await?;
        owner::settle(self).await?;
        let unchecked = references::check(self).await?;
        for name in change.target.key.iter() {
            if let Some(part) = self.given_key_part(name) {
                self.check_sequence(name, part.as_str()).await?;
            }
        }

        self.announce(change.key.as_ref()).await?;
        let is_locked = matches!(before, Before::Locked(_));
        if change.method == Method::Delete {
            return self.delete(is_locked).await;
        }
        if !matches!(before, Before::Absent) {
            let sql = self.statements().update(&self.assignments);
            let returned = self.one_row(sql, change.key.as_ref()).await?;
            if returned.is_some() || is_locked {
                let shown = self.finish(returned, &unchecked).await?;
                return Ok(shown
                    .map_or(Applied::Diverted, |Rendered { key, row, .. }| Applied::Updated { key, row }));
            }
            if change.method == Method::Patch {
                return Err(EarlyEnd::Refused(Applied::not_found()));
            }
        }
        for (name, part) in change.target.key.iter().zip(change.key_parts()) {
            self.check_sequence(name, &part).await?;
        }
        let returned = self.one_row(self.statements().insert(&self.assignments), change.key.as_ref()).await?;
        let shown = self.finish(returned, &unchecked).await?;
        Ok(shown.map_or(Applied::Diverted, |Rendered { key, row, .. }| Applied::Created { key, row }))
    }

    /// Locks and reads the row where anything depends on it, and holds the request's conditions against it.
    async fn before(&mut self) -> Result<Before, EarlyEnd> {
        let change = self.change;
        // Another's row is not even locked, as the wait for its lock would tell that it exists.
        self.renew_scope().await?;
        let rows = match &change.key {
            None => Vec::new(),
            Some(key)
                if self.rights.is_some() || self.table.state.may_divert || needs_row(change, self.table) =>
            {
                self.query(self.statements().lock(), Some(key)).fetch_all(&mut *self.transaction.conn).await?
            }
            Some(_) => return Ok(Before::Unread),
        };
        if self.rights.is_some() && change.key.is_some() {
            self.renew_scope().await?;
            if !rows.iter().any(|row| self.is_theirs(row.try_get(2).unwrap_or_default())) {
                return Err(EarlyEnd::Refused(Applied::not_found()));
            }
        }
        let found: Option<(&str, &str)> = match &rows[..] {
            [] => None,
            [row] => Some((row.try_get(0)?, row.try_get(1)?)),
            _ => return Err(EarlyEnd::Refused(Applied::ambiguous())),
        };
        let body = found.map(|(body, _)| body.as_bytes());
        let failed = |detail| Err(EarlyEnd::Refused(Applied::refused(Refusal::PreconditionFailed, detail)));
        if change.if_match.as_ref().is_some_and(|condition| !condition.names(body)) {
            return failed("the row is not the one that If-Match names: read it again, and retry");
        }
        if change.if_none_match.as_ref().is_some_and(|condition| condition.names(body)) {
            return failed("the row exists, and If-None-Match names it");
        }
        let Some((served, merged)) = found else { return Ok(Before::Absent) };
        let parse = |json| serde_json::from_str(json).map_err(|error| Error::Unsuitable(error.to_string()));
        Ok(Before::Locked(Current { served: parse(served)?, merged: parse(merged)? }))
    }

    /// The row `key` as it is now, if the writer may read it.
    async fn read(&mut self, key: Option<&Key>) -> Result<Option<Rendered>, EarlyEnd> {
        self.renew_scope().await?;
        self.one_row(self.statements().select(), key).await
    }

    async fn delete(&mut self, is_locked: bool) -> Result<Applied, EarlyEnd> {
        let query = self.query(self.statements().delete(), self.change.key.as_ref());
        let deleted = query.execute(&mut *self.transaction.conn).await?.rows_affected();
        match deleted {
            0 if !is_locked => return Err(EarlyEnd::Refused(Applied::not_found())),
            2.. if !is_locked => return Err(EarlyEnd::Refused(Applied::ambiguous())),
            _ => {}
        }
        self.transaction.run_deferred(self.table).await?;
        self.announce(self.change.key.as_ref()).await?;
        Ok(Applied::Deleted)
    }

    /// The row as the commit will leave it. One that has left the resource's `where` is shown as
    /// the statement returned it, but not to a user.
    async fn finish(
        &mut self,
        mut returned: Option<Rendered>,
        unchecked: &[Reference],
    ) -> Result<Option<Rendered>, EarlyEnd> {
        self.transaction.run_deferred(self.table).await?;
        let key = match &returned {
            Some(returned) => returned.key.clone(),
            None => self.new_key(),
        };
        if self.rights.is_some() {
            returned = owner::own_row(self, returned, key.as_ref()).await?;
            references::check_written(self, unchecked, key.as_ref()).await?;
        } else if key.is_some() && (self.table.state.may_follow_up || returned.is_none()) {
            returned = self.one_row(self.statements().select(), key.as_ref()).await?.or(returned);
        }
        self.announce(key.as_ref()).await?;
        Ok(returned)
    }

    /// The key that the row has once the body's values are set.
    fn new_key(&self) -> Option<Key> {
        let old = self.change.key_parts();
        let part = |(place, name): (usize, &String)| match self.given_key_part(name) {
            Some(given) => Some(given.to_string()),
            None => old.get(place).map(|part| part.to_string()),
        };
        Some(Key::join(&self.change.target.key.iter().enumerate().map(part).collect::<Option<Vec<_>>>()?))
    }

    /// What the body gives the key's column `name`.
    fn given_key_part(&self, name: &str) -> Option<Key> {
        let assignment = self.assignments.iter().find(|assignment| assignment.name == name)?;
        let NewValue::Given(column, literal) = &assignment.value else { return None };
        column.key_kind()?.parse(literal.text.as_ref()?.as_bytes()).ok()
    }

    /// A row ahead of its key's sequence would make a later INSERT of the application's fail.
    async fn check_sequence(&mut self, name: &str, key: &str) -> Result<(), EarlyEnd> {
        if !self.table.may_have_sequence(name) {
            return Ok(());
        }
        let query = sqlx::query_scalar("SELECT levee.is_ahead_of_sequence($1::oid, $2::name, $3::bigint)");
        let query = query.bind(self.table.state.oid).bind(name).bind(key);
        if query.fetch_one(&mut *self.transaction.conn).await? {
            let detail = format!(
                "the sequence of column {name:?} may yet give out {key}: \
                 create the row with a POST that has no id"
            );
            let refusal = Applied::about(Refusal::Conflict, &[name], "is ahead of its sequence");
            return Err(EarlyEnd::Refused(refusal.with_detail(&detail)));
        }
        Ok(())
    }

    async fn check_money(&mut self) -> Result<(), EarlyEnd> {
        for assignment in &self.assignments {
            let query = sqlx::query_scalar(INEXACT_MONEY).bind(assignment.amounts());
            if !assignment.amounts().is_empty() && query.fetch_one(&mut *self.transaction.conn).await? {
                let flaw =
                    "takes a plain amount, such as \"1234.50\", with no more decimals than the currency has";
                return Err(EarlyEnd::Refused(Applied::invalid(assignment.name, flaw)));
            }
        }
        Ok(())
    }

    /// Asks for the user's scope anew. A statement that has waited for a lock still sees the memberships
    /// that there were when it began, so this is a statement of its own.
    pub(super) async fn renew_scope(&mut self) -> Result<(), EarlyEnd> {
        if let Some(rights) = self.rights {
            self.scope = rights.rule.scope(self.transaction.conn).await?;
        }
        Ok(())
    }

    pub(super) fn is_theirs(&self, owner: Option<&str>) -> bool {
        owner.is_some_and(|owner| self.scope.iter().any(|theirs| theirs == owner))
    }

    /// The place of the assignment that gives the column `name` a value.
    pub(super) fn given(&self, name: &str) -> Option<usize> {
        self.assignments
            .iter()
            .position(|given| given.name == name && matches!(given.value, NewValue::Given(..)))
    }

    pub(super) fn statements(&self) -> Statements<'_> {
        Statements {
            change: self.change,
            table: self.table,
            owner: self.rights.map(|rights| rights.rule.owner.as_str()),
        }
    }

    pub(super) fn query(
        &self,
        sql: String,
        key: Option<&Key>,
    ) -> Query<'static, sqlx::Postgres, PgArguments> {
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(!self.table.state.has_heirs);
        query.bind(key.map(Key::as_str)).bind(statements::values_json(&self.assignments)).bind(&self.scope)
    }

    /// Runs a statement that gives a key, a body and an owner.
    pub(super) async fn one_row(
        &mut self,
        sql: String,
        key: Option<&Key>,
    ) -> Result<Option<Rendered>, EarlyEnd> {
        match &self.query(sql, key).fetch_all(&mut *self.transaction.conn).await?[..] {
            [] => Ok(None),
            [row] => {
                let key: Option<String> = row.try_get(0)?;
                Ok(Some(Rendered { key: key.map(Key::from), row: row.try_get(1)?, owner: row.try_get(2)? }))
            }
            _ => Err(EarlyEnd::Refused(Applied::ambiguous())),
        }
    }

    async fn announce(&mut self, key: Option<&Key>) -> Result<(), Error> {
        self.transaction.announce(&self.change.target, &self.change.announce, key).await
    }
}
