//! `/explain/PATH`: what this instance knows of one read. It loads nothing, and changes nothing in the cache.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Method, Uri};
use serde_json::{Value, json};

use super::Admin;
use crate::cache::{Failure, Miss, Standing, Subject};
use crate::config::Access;
use crate::feed::{DropCause, Dropped, FeedState};
use crate::http::access::Requester;
use crate::http::api::{Entries, ReadCall, resolve};
use crate::http::problem::Problem;
use crate::http::route::{Read, Route};
use crate::model::Moment;
use crate::query::{Description, Form, Query, is_plain};
use crate::registry::Resource;

/// It is for whoever may make that read, with the same token.
pub async fn explain(State(admin): State<Arc<Admin>>, mut head: Parts) -> Result<Json<Value>, Problem> {
    let target = head.uri.path_and_query().and_then(|target| target.as_str().strip_prefix("/explain"));
    head.uri = target.and_then(|target| Uri::try_from(target).ok()).ok_or_else(Problem::no_route)?;
    let api = admin.api.state.load_full();
    // A path may have been copied from a client, or from the manual.
    let route = match Route::under(&api.config.server.base_path, &api.registry, &Method::GET, head.uri.path())
    {
        read @ Route::Read(..) => read,
        _ => Route::parse(&api.registry, &Method::GET, head.uri.path()),
    };
    let Route::Read(resource, read) = route else {
        return Err(Problem::no_route());
    };
    let (subject, has_role) =
        subject_of(ReadCall { state: &api, resource, client: None }, &read, &head).await?;

    let (config, state) = (&resource.config, admin.feed.kept_state());
    let (standing, entry) = resource.cache.standing(&state, &subject);
    let tags = subject.tags(config, entry.as_deref());
    // The changes and the planner's estimates are also those of other users' rows.
    let is_users = has_role || matches!(&subject, Subject::Query(query) if query.is_scoped());
    let dropped = admin
        .feed
        .history
        .last_drop(&state, subject.resources(config), &tags, Instant::now())
        .filter(|_| !is_users);
    let is_owned = |query: &Query| {
        query.document.configs().any(|config| [Access::Owner, Access::Policy].contains(&config.read))
    };
    let Description { level, phrases } = dependencies(resource, &state, &subject);
    let mut report = json!({
        "has_scoped_entries": !is_users && matches!(&subject, Subject::Query(query) if is_owned(query)),
        "state": standing.name(),
        "problem": (standing == Standing::Missing(Miss::Unchecked)).then(|| admin.feed.problem().or(resource.watch.problem())),
        "entry": entry.map(|entry| json!({
            "is_found": entry.body().is_some(),
            "bytes": entry.size(),
            "age_seconds": entry.age(&subject, config).as_secs_f64(),
            "ttl_seconds": entry.time_to_live().as_secs_f64(),
            "ends_in_seconds": (entry.ends_at() != Moment::NEVER)
                .then(|| (entry.ends_at().0 - state.clock_at(Instant::now()).0).max(0) as f64 / 1e6),
        })),
        "level": level.name(),
        "depends_on": phrases,
        "last_drop": dropped.map(describe),
    });
    // Whether it is cached would tell a user that a hidden row has changed.
    if has_role {
        report["state"] = if subject.is_users_own() { "own" } else { "shared" }.into();
        (report["entry"], report["problem"]) = (Value::Null, Value::Null);
    }
    if let Subject::Query(query) = &subject {
        let shapes =
            query.document.resources.iter().map(|id| state.shape(*id).cloned().ok_or(Failure::Schema));
        let (sql, plan) = admin.queries.explain(query, &shapes.collect::<Result<Vec<_>, _>>()?).await;
        report["sql"] = sql.into();
        if !is_users {
            report["plan"] = plan.unwrap_or_else(|error| vec![format!("There is no plan: {error}")]).into();
        }
    }
    Ok(Json(report))
}

/// What the read would ask the cache for, and whether the policies decide that.
async fn subject_of(call: ReadCall<'_>, read: &Read, head: &Parts) -> Result<(Subject, bool), Problem> {
    let mut requester = Requester::new(call.state, &head.headers);
    let plan = requester.settle(|requester| resolve(call, read, head, requester, Entries::One)).await?;
    match plan.only_subject()? {
        subject if plan.has_role => Ok((subject.clone(), true)),
        Subject::Query(query) if query.hears_of_hidden_rows() => Err(Problem::forbidden(
            "with a user's JWT, only a list that embeds no `owner` resource can be explained: use a service token",
        )),
        Subject::Query(query)
            if query.document.form == Form::Batch && head.uri.query().is_none_or(is_plain) =>
        {
            Err(Problem::bad_request(
                "invalid_query",
                "a batch has an entry for each row: name one of its ids",
            ))
        }
        subject => Ok((subject.clone(), false)),
    }
}

fn dependencies(resource: &Resource, state: &FeedState, subject: &Subject) -> Description {
    let config = &resource.config;
    let shapes: Option<Vec<_>> = subject.resources(config).iter().map(|id| state.shape(*id)).collect();
    let Some(shapes) = shapes else { return Description::default() };
    let mut description = match subject {
        Subject::Row(key) => {
            Description::of_row(&shapes[0].table, &shapes[0].dependencies, Some(key.as_str()))
        }
        Subject::Query(query) => Description::of_query(
            query,
            &Vec::from_iter(shapes.iter().map(|shape| shape.dependencies.of(query))),
        ),
    };
    if subject.freshness(config).ends_with_ttl() {
        description
            .phrases
            .push("the end of its TTL, as with capture = false only changes through Levee are seen".into());
    }
    description
}

fn describe(Dropped { at, cause }: Dropped) -> Value {
    let mut described = match cause {
        DropCause::Change { table, columns } if columns.is_empty() => {
            json!({ "cause": "insert or delete", "table": table })
        }
        DropCause::Change { table, columns } => {
            json!({ "cause": "update", "table": table, "columns": columns })
        }
        DropCause::ManyChanges { table } => json!({ "cause": "bulk change", "table": table }),
        DropCause::Purge => json!({ "cause": "purge" }),
        DropCause::Reset => json!({ "cause": "reset" }),
    };
    described["seconds_ago"] = Instant::now().saturating_duration_since(at).as_secs_f64().into();
    described
}
