//! Lists, and rows with a `select`. Most of these tests read the shop of `shop.sql`.

mod by_key;
mod churn;
mod clients;
mod differential;
mod embedding;
mod faults;
mod filters;
mod freshness;
mod joins;
mod junk;
mod limits;
mod planner;
mod replies;
mod sources;
mod tiers;

use crate::harness::*;

/// The `application_name` of the connections that queries use.
pub const QUERY: &str = "levee-query";

const SHOP: &str = "
    [resources.items]
    columns = ['id', 'category', 'maker_id', 'name', 'color', 'price', 'stock', 'created', 'labels', 'details']
    read = 'public'
    where = 'is_shown'
    filter = ['id', 'category', 'name', 'color', 'price', 'stock', 'created', 'labels', 'details', 'words']
    sort = ['id', 'price', 'color']
    count = true
    embed = ['makers', 'reviews']
    methods = ['GET', 'PATCH', 'DELETE']
    writable = ['category', 'price']

    [resources.makers]
    columns = ['id', 'name']
    read = 'public'
    sort = ['name']
    embed = ['items']

    [resources.reviews]
    columns = ['id', 'item_id', 'stars']
    read = 'public'
    filter = ['stars']
    sort = ['stars']
    embed = ['items', 'users']
    methods = ['GET', 'PATCH']
    writable = ['stars']
";

/// Items 1 to 4, unless a test has changed them.
const PAGE: &str = "/items?category=eq.1&order=price";

/// Adds the shop's tables.
pub fn with_shop(world: World) -> World {
    world.sql(include_str!("shop.sql"));
    world
}

/// The shop's resources, and then `more`.
pub fn shop(world: &World, more: &str) -> Config {
    world.config().with(SHOP).with(more)
}

fn open_shop(more: &str) -> (World, Levee) {
    let world = with_shop(World::new());
    let levee = Levee::start(shop(&world, more));
    (world, levee)
}

/// A gateway that reaches Postgres through a relay of its own.
fn relayed_shop(world: &World, more: &str) -> (Levee, Relay) {
    let relay = Relay::to(world.postgres.port());
    (Levee::start(shop(world, more).set("database.url", world.postgres.url_at(relay.port()))), relay)
}

/// How many queries Postgres has finished.
fn queries(world: &World) -> u64 {
    world.calls("/* levee query */")
}

/// The `id` of each row of a list.
#[track_caller]
pub fn ids(reply: &Reply) -> Vec<u64> {
    assert!(matches!(reply.status, 200 | 206), "{reply:?}");
    reply.json().as_array().unwrap().iter().map(|row| row["id"].as_u64().unwrap()).collect()
}

fn counted(path: &str) -> Request {
    Request::get(path).header("Prefer", "count=exact")
}

fn escaped(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// A value as it stands in a group or an `in`.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Returns once the gateway knows every commit made so far.
#[track_caller]
fn catch_up(levee: &Levee) {
    levee.strict("/users/1").is(200);
}

/// Caches `path`, commits `change`, and gives the reply to a strict read, which the entry's tags decide.
#[track_caller]
fn after(world: &World, levee: &Levee, path: &str, change: &str) -> Reply {
    eventually(&format!("{path} is cached"), || {
        levee.strict(path).header("cache-status") == Some("levee; hit; detail=local")
    });
    world.sql(change);
    levee.strict(path)
}

/// Asserts a 400 that has all of `words`.
#[track_caller]
pub fn assert_refused(reply: &Reply, words: &[&str]) {
    reply.problem(400);
    let problem = reply.json();
    let detail = problem["detail"].as_str().unwrap();
    assert!(words.iter().all(|word| detail.contains(word)), "expected {words:?} in: {detail}");
    assert_eq!(problem["message"], problem["detail"]);
}
