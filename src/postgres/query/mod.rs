//! Answers queries, on connections of their own, so that rows never wait for them.

mod filter;
mod sql;
mod user;
mod values;

use std::sync::Arc;

use futures_util::{FutureExt, TryStreamExt};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{AssertSqlSafe, Connection, Row};

use self::sql::Statement;
use self::values::Bound;
use super::connection::{Mode, Pool, ServerAnswer as Greeting, Session, Tuning};
use super::{BATCH_BYTES, Error, Followed, Incarnation, Shape, Trust, lookups};
use crate::admission::{Charge, Ticket};
use crate::analysis::Watched;
use crate::config::Access;
use crate::model::{Key, Position};
use crate::query::{Answer, Assembly, Identity, Query, Unanswerable, UserCode, parts};

/// What became of a query that Postgres took.
pub enum Queried {
    Answered(Answered),
    Unanswerable(Unanswerable),
    /// Postgres cannot read the value of the filter or the argument of this name.
    BadValue {
        column: String,
    },
    /// With what its client may be told.
    FunctionFailed(String),
    /// Postgres does not let this user read it, and says why.
    Denied(String),
    /// Its policies or its tables are no longer those that were inspected.
    Redefined,
}

pub struct Answered {
    pub trust: Trust,
    /// Whether the tables were the ones that were inspected, with the same partitions.
    pub is_as_inspected: bool,
    /// Of the snapshot that the rows were read in.
    pub position: Position,
    pub answer: Answer,
}

/// No failure here opens a breaker: a query that is slow says nothing of Postgres's health.
pub struct Queries {
    pub(super) pool: Pool,
    /// The connections of `policies.url`.
    pub(super) users: Option<Pool>,
}

/// What the statement of a query has returned.
struct Fetched {
    /// It says which server has answered.
    greeting: String,
    is_as_inspected: bool,
    answer: Result<Answer, Unanswerable>,
}

impl Fetched {
    fn queried(self, trust: Trust, position: Position) -> Queried {
        match self.answer {
            Ok(answer) => {
                Queried::Answered(Answered { trust, is_as_inspected: self.is_as_inspected, position, answer })
            }
            Err(cause) => Queried::Unanswerable(cause),
        }
    }
}

impl Queries {
    /// Waits for the right to send one query of the tables with these `shapes`.
    pub async fn admit(&self, charge: Charge, shapes: &[Arc<Shape>]) -> Result<Arc<Ticket>, Error> {
        let partitioned = shapes.iter().filter(|shape| shape.locking.has_many_locks);
        let charge = partitioned.fold(charge, |charge, shape| charge.locking_all_of(&shape.table.locked));
        self.pool.admit(charge, self.pool.timeout() / 4).await
    }

    /// `shapes` has one for each of the query's tables. If the connection is broken, or is old and leads to
    /// anything but the primary of the incarnation `followed`, the statement is sent once more on another.
    pub async fn run(
        &self,
        ticket: &Arc<Ticket>,
        query: &Query,
        shapes: &[Arc<Shape>],
        followed: Option<&Incarnation>,
    ) -> Result<Queried, Error> {
        let statement = Statement::new(query, shapes);
        let is_partitioned = shapes.iter().any(|shape| shape.locking.needs_custom_plans());
        // A plan that was made for any value may read a whole table to find the few rows of a rare one.
        let depends_on_values = query.document.nodes.iter().any(|node| {
            let has_path = node.order.iter().any(|sort| !sort.operand.steps.is_empty());
            (node.join.is_some() || query.document.is_list())
                && (has_path || !query.conditions(node).is_empty())
        });
        let has_custom_plans = is_partitioned || depends_on_values || !query.document.arguments.is_empty();
        let tuning = Tuning { has_custom_plans, is_impatient: false };
        let send = async || match &query.identity {
            Some(identity) => {
                self.run_as_user(ticket, (query, identity, &statement), shapes, tuning, followed).await
            }
            None => {
                let work = self.pool.run(ticket, Mode::of_read(tuning, user_code(query, shapes)), |db| {
                    async {
                        let fetched = fetch(db, query, &statement).await?;
                        let greeting = Greeting::parse(&fetched.greeting)?;
                        Ok(fetched.queried(db.judge(&greeting, followed)?, greeting.position))
                    }
                    .boxed()
                });
                work.await
            }
        };
        let result = match send().await {
            Err(Error::Moved | Error::Connection(_)) => send().await,
            other => other,
        };
        match result {
            Err(error @ Error::Sql(_)) if !error.is_timeout() => {
                if let Some(denial) = error.denial().filter(|_| query.identity.is_some()) {
                    return Ok(Queried::Denied(denial));
                }
                let root = &query.document.tables[0];
                // A function runs before its rows are narrowed to the user's, so it may raise another's.
                let may_quote = root.resource.read != Access::Owner;
                let runs_code =
                    root.signature.is_some() || query.identity.is_some() && !error.is_unknown_name();
                let of_function = error.failure_of_function(may_quote).filter(|_| runs_code);
                self.find_bad_value(ticket, &statement, query.identity.as_ref().zip(shapes.first()))
                    .await
                    .or(of_function.map(Queried::FunctionFailed))
                    .ok_or(error)
            }
            other => other,
        }
    }

    /// What ends the entry of `query` beside the tags of its answer, which has `shown` these rows.
    pub async fn watch(
        &self,
        ticket: &Arc<Ticket>,
        query: &Query,
        shapes: &[Arc<Shape>],
        shown: &[Vec<Key>],
        followed: Followed<'_>,
    ) -> Option<Watched> {
        let of_tables: Vec<_> = shapes.iter().map(|shape| shape.dependencies.of(query)).collect();
        let parts = Some(parts(query, &of_tables, shown)).filter(|parts| !parts.is_empty())?;
        lookups::watch(&self.pool, ticket, &[parts], followed).await.pop()
    }

    /// The query's statement, and the lines of its plan. It is not run.
    pub async fn explain(
        &self,
        query: &Query,
        shapes: &[Arc<Shape>],
    ) -> (String, Result<Vec<String>, Error>) {
        let Statement { sql, values, .. } = Statement::new(query, shapes);
        let explain = values.iter().fold(sqlx::query(AssertSqlSafe(format!("EXPLAIN {sql}"))), bind);
        let lines = explain.try_map(|row: PgRow| row.try_get(0));
        let plan = async {
            let ticket = self.admit(Charge::new_query(&query.document.locked, None), shapes).await?;
            self.pool
                .run(&ticket, Mode::of_read(Tuning::CUSTOM_PLAN, user_code(query, shapes)), |db| {
                    async { Ok(lines.fetch_all(&mut db.conn).await?) }.boxed()
                })
                .await
        };
        (sql, plan.await)
    }

    /// Has Postgres read each doubtful value by itself, as the error may also have come from a row.
    ///
    /// A domain's check may read a table, so a user's value is read as that user.
    async fn find_bad_value(
        &self,
        ticket: &Arc<Ticket>,
        statement: &Statement,
        user: Option<(&Identity, &Arc<Shape>)>,
    ) -> Option<Queried> {
        let as_user = user.map(|(identity, shape)| self.impersonation(identity, shape)).transpose().ok()?;
        let (pool, mode) = match &as_user {
            Some((pool, statements)) => {
                (*pool, Mode::AsUser(Tuning::default(), UserCode::Misdeclared, statements))
            }
            None => (&self.pool, Mode::Statement(Tuning::default())),
        };
        for doubtful in &statement.doubtful {
            let reading = bind(sqlx::query(AssertSqlSafe(doubtful.sql.as_str())), &doubtful.value);
            let read =
                pool.run(ticket, mode, |db| async { Ok(reading.execute(&mut db.conn).await?) }.boxed());
            if read.await.is_err_and(|error| error.is_about_value()) {
                return Some(Queried::BadValue { column: doubtful.column.clone() });
            }
        }
        None
    }
}

fn user_code(query: &Query, shapes: &[Arc<Shape>]) -> UserCode {
    shapes.iter().map(|shape| shape.dependencies.of(query).code).max().unwrap_or_default()
}

type SqlQuery<'a> = sqlx::query::Query<'a, sqlx::Postgres, PgArguments>;

fn bind<'a>(query: SqlQuery<'a>, value: &Bound) -> SqlQuery<'a> {
    match value {
        Bound::Text(text) => query.bind(text),
        Bound::Texts(texts) => query.bind(texts),
        Bound::Number(number) => query.bind(number),
    }
}

async fn fetch(db: &mut Session<'_>, query: &Query, statement: &Statement) -> Result<Fetched, Error> {
    let (mut greeting, mut is_as_inspected, mut total) = (String::new(), false, None);
    let (mut assembly, mut bytes) = (Assembly::new(query), 0);
    let bound = statement.values.iter().fold(sqlx::query(AssertSqlSafe(statement.sql.as_str())), bind);
    let mut rows = bound.fetch(&mut db.conn);
    while let Some(row) = rows.try_next().await.map_err(Error::of_read)? {
        let number = row.try_get_unchecked::<Option<i64>, _>(1)?.map(i64::unsigned_abs);
        let (values, logged): (&str, Option<&str>) = (row.try_get_unchecked(2)?, row.try_get_unchecked(3)?);
        let Ok(node) = usize::try_from(row.try_get_unchecked::<i32, _>(0)?) else {
            (greeting, is_as_inspected, total) = (values.into(), logged == Some("true"), number);
            continue;
        };
        bytes += values.len();
        assembly.push(
            node,
            number.unwrap_or(1).saturating_sub(1) as usize,
            values,
            logged.unwrap_or_default(),
        );
    }
    drop(rows);
    if bytes >= BATCH_BYTES {
        db.conn.shrink_buffers();
    }
    Ok(Fetched { greeting, is_as_inspected, answer: assembly.finish(total) })
}
