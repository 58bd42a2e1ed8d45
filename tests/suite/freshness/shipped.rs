//! The main guarantees under the timings that Levee ships with, which the other tests raise.
//!
//! A busy machine may cause a marked reply or a 503 here, and each test allows for both at every step.

use crate::harness::*;
use crate::users::access::{guarded, user};
use crate::users::scopes::{BY_MEMBER, TEAMS};

const SERVED: &str = "
    resources.products.filter = ['stock']
    resources.products.live = true
    [resources.projects]
    live = true
    user_methods = ['PATCH']
    user_writable = ['name']
";
const ROW: &str = "/products/1";
const LIST: &str = "/products?stock=eq.7&select=id";

fn world() -> World {
    let world = World::with_redis();
    world.sql(TEAMS);
    world
}

/// A gateway with no timing and no rate of the harness's, and the relay through which it reaches Postgres.
fn gateway(world: &World) -> (Levee, Relay) {
    let relay = Relay::to(world.postgres.port());
    let config =
        guarded(world, BY_MEMBER).with(SERVED).set("database.url", world.postgres.url_at(relay.port()));
    let config =
        ["database.timeout", "redis.timeout", "feed", "rate_limit"].into_iter().fold(config, Config::without);
    let mut started = None;
    // A start can time out too.
    eventually("it starts", || started.insert(Levee::spawn(config.clone(), &[])).becomes_ready());
    (started.unwrap(), relay)
}

/// The first reply that is no 503. The request must be one that may be repeated.
#[track_caller]
fn answer(levee: &Levee, request: impl Into<Request>) -> Reply {
    let (request, mut last) = (request.into(), None);
    eventually("it is answered", || last.insert(levee.send(request.clone())).status != 503);
    last.unwrap()
}

fn as_member(path: &str) -> Request {
    Request::get(path).bearer(&user(2))
}

fn count(rows: &Value) -> usize {
    rows.as_array().unwrap().len()
}

#[test]
fn rows_absences_and_lists_show_a_commit_within_the_bound() {
    let world = world();
    let (levee, _relay) = gateway(&world);
    // From the second round on, the list is one that keeps changing.
    for round in 1..=4 {
        let new = format!("/products/{}", 5000 + round);
        levee.await_cached(ROW);
        answer(&levee, &new).is(404);
        answer(&levee, LIST).is(200);
        world.sql(&format!(
            "UPDATE products SET name = 'v{round}' WHERE id = 1; INSERT INTO products VALUES (5000 + {round}, 'new', 1, 7)"
        ));
        in_parallel(3, |nth| match nth {
            0 => levee.shows(ROW, |reply| reply.name() == format!("v{round}")),
            1 => levee.shows(&new, |reply| reply.name() == "new"),
            _ => levee.shows(LIST, |reply| count(&reply.json()) == round),
        });
    }
}

#[test]
fn a_strict_read_is_current_or_refused() {
    let world = world();
    let (levee, _relay) = gateway(&world);
    let mut sql = world.session();
    let mut answered = 0;
    eventually("forty strict reads are answered", || {
        sql.run("UPDATE products SET stock = 107 - stock WHERE id = 1");
        let stock: u64 = sql.run("SELECT stock FROM products WHERE id = 1").parse().unwrap();
        let listed = if stock == 7 { json!([{ "id": 1 }]) } else { json!([]) };
        let row = json!({ "id": 1, "name": "product 1", "price": 9.5, "stock": stock });
        for (path, expected) in [(ROW, row), (LIST, listed)] {
            let reply = levee.strict(path);
            if reply.status != 503 {
                assert_eq!((reply.json(), reply.stale()), (expected, None));
                answered += 1;
            }
        }
        answered >= 40
    });
}

#[test]
fn an_acknowledged_write_is_committed_and_read_back() {
    let world = world();
    let (levee, _relay) = gateway(&world);
    for stock in [7, 8, 7, 9] {
        levee.await_cached(ROW);
        answer(&levee, LIST).is(200);
        answer(&levee, Request::new("PATCH", ROW).authorised().json(json!({ "stock": stock }))).is(200);
        assert_eq!(answer(&levee, ROW).json()["stock"], stock);
        assert_eq!(count(&answer(&levee, LIST).json()), usize::from(stock == 7));
        assert_eq!(world.number("SELECT stock FROM products WHERE id = 1"), stock);
    }
}

#[test]
fn a_removed_member_stops_writing_at_once_and_reading_within_the_bound() {
    let world = world();
    let (levee, _relay) = gateway(&world);
    let rename = |name| Request::new("PATCH", "/projects/1").bearer(&user(2)).json(json!({ "name": name }));
    let mut events = levee.watch(as_member("/projects"));
    events.shows(&levee, |rows| count(rows) == 3);
    // From the second round on, the user's teams are a list that keeps changing.
    for (change, projects) in [("false", 0), ("true", 3), ("false", 0), ("true", 3), ("false", 0)] {
        answer(&levee, as_member("/projects/1"));
        answer(&levee, as_member("/projects")).is(200);
        world.sql(&format!("UPDATE memberships SET active = {change} WHERE user_id = 2"));
        let status = if projects == 0 { 404 } else { 200 };
        std::thread::scope(|scope| {
            scope.spawn(|| levee.shows(as_member("/projects/1"), |reply| reply.status == status));
            scope.spawn(|| levee.shows(as_member("/projects"), |reply| count(&reply.json()) == projects));
            scope.spawn(|| events.shows(&levee, |rows| count(rows) == projects));
            answer(&levee, rename(change)).is(status);
        });
    }
    assert_eq!(world.sql("SELECT name FROM projects WHERE id = 1"), "true");
}

#[test]
fn a_stream_shows_a_commit_within_the_bound_or_says_that_it_is_stale() {
    let world = world();
    let (levee, relay) = gateway(&world);
    let (mut row, mut list) = (levee.watch(ROW), levee.watch(LIST));
    for (round, is_cut_off) in [(1, false), (2, false), (3, true), (4, false)] {
        if is_cut_off {
            relay.partition(ALL);
        }
        world.sql(&format!("UPDATE products SET name = 'v{round}', stock = 7 WHERE id <= {round}"));
        std::thread::scope(|scope| {
            scope.spawn(|| row.shows(&levee, |row| row["name"] == format!("v{round}")));
            scope.spawn(|| list.shows(&levee, |rows| count(rows) == round));
            if is_cut_off {
                // The outage lasts for twice the bound, so that a stream that kept silent would be found out.
                levee.await_metric("levee_feed_lag_seconds", |lag| lag > 2.0);
                relay.restore();
            }
        });
    }
}

#[test]
fn in_an_outage_replies_are_marked_or_refused_after_the_bound_and_then_recover() {
    let world = world();
    let (levee, relay) = gateway(&world);
    [ROW, LIST].into_iter().for_each(|path| levee.await_cached(path));
    answer(&levee, as_member("/projects/1")).is(200);

    relay.partition(ALL);
    world.sql("UPDATE products SET name = 'unseen', stock = 7 WHERE id = 1; DELETE FROM memberships");
    std::thread::scope(|scope| {
        scope.spawn(|| levee.shows(ROW, |reply| reply.name() == "unseen"));
        scope.spawn(|| levee.shows(LIST, |reply| count(&reply.json()) == 1));
        levee.refuses(as_member("/projects/1"));
        levee.await_metric("levee_feed_lag_seconds", |lag| lag > 1.0);
        levee.strict(ROW).problem(503);
        levee.write("PATCH", "/products/2", json!({ "name": "refused" })).problem(503);
        let reply = answer(&levee, ROW);
        assert_eq!((reply.name().as_str(), reply.stale()), ("product 1", Some("unverified")));
        relay.cut(ALL);
        relay.restore();
    });
    answer(&levee, as_member("/projects/1")).is(404);
    assert_eq!(world.sql("SELECT name FROM products WHERE id = 2"), "product 2");
}

#[test]
fn nothing_of_a_lost_history_is_served_after_the_bound() {
    let mut world = world();
    let (levee, relay) = gateway(&world);
    let replication = Relay::to(world.postgres.port());
    let replica = world.postgres.replica_through(replication.port()).unwrap();
    replication.refuse(ALL);
    world.sql(
        "UPDATE products SET name = 'lost', stock = 7 WHERE id = 1; INSERT INTO memberships VALUES (2, 2)",
    );
    let mut events = levee.watch(ROW);
    events.shows(&levee, |row| row["name"] == "lost");
    assert_eq!(answer(&levee, Request::get(ROW).strict()).name(), "lost");
    assert_eq!(count(&answer(&levee, Request::get(LIST).strict()).json()), 1);
    answer(&levee, as_member("/projects/4").strict()).is(200);

    world.postgres.crash().unwrap();
    // The bound runs from the crash, as that is when the commits were lost.
    std::thread::scope(|scope| {
        scope.spawn(|| levee.shows(ROW, |reply| reply.name() == "product 1"));
        scope.spawn(|| levee.shows(LIST, |reply| count(&reply.json()) == 0));
        scope.spawn(|| levee.shows(as_member("/projects/4"), |reply| reply.status == 404));
        scope.spawn(|| events.shows(&levee, |row| row["name"] == "product 1"));
        replica.promote().unwrap();
        relay.retarget(replica.port());
    });
}
