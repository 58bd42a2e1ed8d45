//! Answers a query as a user, on a connection that `policies.url` has opened.
//!
//! That login has no rights in the schema `levee`. So once the rows have been read, one of Levee's own connections asks
//! what a load usually asks by itself: which server has answered. It also asks whether the policies are still those that
//! were inspected. Under others, the user's settings may have lacked something that is now read.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use sqlx::AssertSqlSafe;

use super::sql::{SERVER_IDENTITY, Statement};
use super::{Fetched, Queried, Queries, fetch, user_code};
use crate::admission::Ticket;
use crate::model::Position;
use crate::postgres::connection::{Mode, Pool, ServerAnswer, Tuning};
use crate::postgres::{Error, Incarnation, Shape, Trust, quote};
use crate::query::{Assembly, Form, Identity, Query, UserCode};

/// What Levee's own connection has found.
struct Witness {
    trust: Trust,
    position: Position,
    server: String,
    policy_version: String,
}

impl Queries {
    /// Those that make a transaction the user's, and the pool to run them in.
    pub(in crate::postgres) fn impersonation(
        &self,
        identity: &Identity,
        shape: &Shape,
    ) -> Result<(&Pool, String), Error> {
        let pool = self.users.as_ref().ok_or_else(|| Error::Unsuitable("policies.url is not set".into()))?;
        let set =
            |name: &str, value: &str| format!("pg_catalog.set_config({}, {value}, true)", quote::text(name));
        let mut calls = vec![
            set("search_path", &quote::text(&shape.user_session.search_path)),
            set("role", &quote::text(&identity.role)),
        ];
        for (name, value) in &identity.settings {
            let is_declared =
                shape.table.resource.policies.iter().any(|policies| policies.settings.contains_key(name));
            calls.push(if value.is_empty() && !is_declared {
                // It stays NULL, unless another client of a pooler has left something there.
                let left = format!("pg_catalog.current_setting({}, true)", quote::text(name));
                format!("CASE WHEN {left} <> '' THEN {} END", set(name, "''"))
            } else {
                // These statements go with the BEGIN, where nothing can be bound. In base64, no text can be SQL.
                let encoded = BASE64_STANDARD.encode(value);
                set(
                    name,
                    &format!("pg_catalog.convert_from(pg_catalog.decode('{encoded}', 'base64'), 'UTF8')"),
                )
            });
        }
        let hook = shape.user_session.hook.iter().map(|hook| format!("SELECT /* levee hook */ {hook}();"));
        Ok((pool, format!("SELECT /* levee user */ {};{}", quote::list(calls), hook.collect::<String>())))
    }

    pub(super) async fn run_as_user(
        &self,
        ticket: &Arc<Ticket>,
        (query, identity, statement): (&Query, &Identity, &Statement),
        shapes: &[Arc<Shape>],
        tuning: Tuning,
        followed: Option<&Incarnation>,
    ) -> Result<Queried, Error> {
        let (pool, statements) = self.impersonation(identity, &shapes[0])?;
        let needs_all = shapes.iter().any(|shape| shape.dependencies.of(query).settings.needs_all);
        // Unread code may be declared IMMUTABLE and read who the user is. A plan would carry that to the next user.
        let code = if needs_all || identity.is_provisional {
            UserCode::Misdeclared
        } else {
            user_code(query, shapes)
        };
        let expected = match identity.is_provisional {
            true => self.witness(ticket, shapes, followed).await?.policy_version,
            false => shapes.iter().map(|shape| shape.policy_version.as_str()).collect(),
        };
        let mode = Mode::AsUser(tuning, code, &statements);
        let fetched = pool.run(ticket, mode, |db| fetch(db, query, statement).boxed()).await;
        if fetched.as_ref().is_err_and(|error| !matches!(error, Error::Sql(_)) || error.is_timeout()) {
            return fetched.map(|_| Queried::Redefined);
        }
        let Witness { trust, position, server, policy_version } =
            self.witness(ticket, shapes, followed).await?;
        match fetched {
            _ if policy_version != expected => Ok(Queried::Redefined),
            Ok(Fetched { greeting, .. }) if greeting != server => {
                [pool, &self.pool].into_iter().for_each(Pool::close_all);
                Err(Error::Moved)
            }
            Ok(fetched) => Ok(fetched.queried(trust, position)),
            // Whoever has no pass gets an entry of their own, whose load then meets the same error.
            Err(error) if query.document.form == Form::Pass && error.failure_of_function(false).is_some() => {
                let answer = Assembly::new(query).finish(None);
                Ok(Fetched { greeting: server, is_as_inspected: true, answer }.queried(trust, position))
            }
            Err(error) => Err(error),
        }
    }

    async fn witness(
        &self,
        ticket: &Arc<Ticket>,
        shapes: &[Arc<Shape>],
        followed: Option<&Incarnation>,
    ) -> Result<Witness, Error> {
        let version =
            |place| format!("levee.policy_version(${}::oid[], ${}::oid[])", 2 * place + 1, 2 * place + 2);
        let versions = (0..shapes.len()).map(version).collect::<Vec<_>>().join(" || ");
        let sql = format!("SELECT /* levee witness */ levee.server(), {SERVER_IDENTITY}, {versions}");
        let mut query = sqlx::query_as::<_, (String, String, String)>(AssertSqlSafe(sql));
        for shape in shapes {
            query = query.bind(&shape.definition.relations).bind(&shape.definition.objects);
        }
        let work = self.pool.run(ticket, Mode::AnyStatement, |db| {
            async move {
                let (answer, server, policy_version) = query.fetch_one(&mut db.conn).await?;
                let answer = ServerAnswer::parse(&answer)?;
                Ok(Witness {
                    trust: db.judge(&answer, followed)?,
                    position: answer.position,
                    server,
                    policy_version,
                })
            }
            .boxed()
        });
        work.await
    }
}
