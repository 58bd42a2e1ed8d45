//! `read = "policy"`: Postgres's grants and row security decide what each user reads.

mod commands;
mod compatible;
mod inputs;
mod random;
mod reads;
mod rights;
mod sessions;
mod sharing;
mod traps;
mod watches;

use crate::harness::*;
use crate::users::access::{SECRET, claims, sign};

const RESOURCES: &str = "
    policies.roles = ['authenticated']
    policies.anonymous_role = 'anon'
    [resources.members]
    key = ['team', 'person']
    [resources.labels]
    embed_only = true
    [resources.count_todos]
    function = 'count_todos'
    read = 'policy'";

const TEAM: &str = "/todos?team=eq.1";

/// Adds the login of `policies.url`, and then runs `schema`.
fn with_login(world: World, schema: &str) -> World {
    let password = world.postgres.password();
    world.sql(&format!("CREATE ROLE authenticator LOGIN NOINHERIT PASSWORD '{password}'; {schema}"));
    world
}

pub fn application(world: World) -> World {
    with_login(world, include_str!("schema.sql"))
}

/// It serves all of each of the `tables` under their policies.
fn serving(world: &World, tables: &[&str]) -> Config {
    let config = world.config().without("resources").set("auth.jwt_secret", SECRET);
    let config = config.set("auth.issuer", "https://login.example").set("auth.audience", "shop");
    let config = config.set("policies.url", world.postgres.url_for("authenticator", "postgres"));
    tables.iter().fold(config, |config, table| {
        config.with(&format!(
            "[resources.{table}]\nread = 'policy'\ncolumns = '*'\nfilter = '*'\nsort = '*'\nembed = '*'\n\
             count = true\nlive = true"
        ))
    })
}

pub fn config(world: &World) -> Config {
    serving(world, &["teams", "members", "labels", "todos", "comments", "titles"]).with(RESOURCES)
}

/// `more` are claims to add or, where they are null, to leave out.
fn token(user: u32, mut more: Value) -> String {
    more.as_object_mut().unwrap().entry("role").or_insert("authenticated".into());
    sign(&claims(json!(format!("00000000-0000-0000-0000-{user:012}")), more), SECRET)
}

pub fn by(user: u32, path: &str) -> Request {
    Request::get(path).bearer(&token(user, json!({})))
}

fn ids(rows: &Value) -> Vec<u64> {
    rows.as_array().unwrap().iter().map(|row| row["id"].as_u64().unwrap()).collect()
}

/// The ids that a strict read gives.
#[track_caller]
fn seen(levee: &Levee, request: Request) -> Vec<u64> {
    ids(&levee.send(request.strict()).is(200).json())
}

/// How many queries and passes Postgres answers for a strict read of each of the `requests`.
#[track_caller]
fn loads(world: &World, levee: &Levee, requests: &[Request]) -> u64 {
    let before = world.calls("/* levee query */");
    requests.iter().for_each(|request| drop(levee.send(request.clone().strict()).is(200)));
    world.calls("/* levee query */") - before
}

/// The same after `change`, once all are cached.
#[track_caller]
fn loads_after(world: &World, levee: &Levee, requests: &[Request], change: &str) -> u64 {
    eventually("all are cached", || loads(world, levee, requests) == 0);
    world.sql(change);
    loads(world, levee, requests)
}
