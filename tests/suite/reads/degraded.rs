//! What clients get when Postgres can't answer: a marked entry, a marked fallback, or a 503.

use crate::harness::*;

const QUICK: &str = "feed.max_lag = '1s'\ndatabase.timeout = '2s'\n";

/// Stops Postgres, and waits until the feed can no longer vouch for anything.
fn stop_postgres(world: &mut World, levee: &Levee) {
    world.postgres.stop().unwrap();
    levee.await_metric("levee_feed_lag_seconds", |lag| lag > levee.config.max_lag().as_secs_f64());
}

#[track_caller]
fn assert_marked(reply: &Reply, mark: &str) {
    assert_eq!(
        (reply.status, reply.stale(), reply.header("cache-control")),
        (200, Some(mark), Some("no-store"))
    );
}

#[test]
fn with_postgres_stopped_cached_rows_are_marked_the_rest_refused_and_all_recovers() {
    let mut world = World::new();
    let levee = world.levee(QUICK);
    levee.get(batch("products", 1..=50)).is(200);
    stop_postgres(&mut world, &levee);

    for id in 1..=50 {
        let reply = levee.get(format!("/products/{id}"));
        assert_marked(&reply, "unverified");
        assert_eq!(reply.name(), format!("product {id}"));
    }
    assert_marked(&levee.get("/products?ids=1,2"), "unverified");
    levee.get("/products?ids=1,51").problem(503);
    levee.get("/products/51").problem(503);
    levee.get("/products/5000").problem(503);
    levee.strict("/products/1").problem(503);
    levee.await_degraded("postgres", true);
    levee.await_degraded("feed", true);
    levee.admin("/readyz").is(200);

    world.postgres.start_again().unwrap();
    levee.shows("/products/51", |reply| reply.name() == "product 51");
    eventually("hits are unmarked again", || {
        let reply = levee.get("/products/1");
        reply.status == 200 && reply.stale().is_none() && reply.source() == Source::Local
    });
    levee.await_degraded("postgres", false);
    levee.await_degraded("feed", false);
}

#[test]
fn with_postgres_stopped_a_row_that_only_redis_holds_is_served_marked() {
    let mut world = World::with_redis();
    let levee = world.levee(QUICK);
    world.levee("").get("/products/1").is(200);
    eventually("the row is in Redis", || entry_key(world.redis(), 1).is_some());
    stop_postgres(&mut world, &levee);
    assert_marked(&levee.get("/products/1"), "unverified");
}

#[test]
fn an_entry_known_to_be_old_is_not_served_even_marked() {
    let mut world = World::with_redis();
    let levee = world.levee(QUICK);
    levee.get("/products?ids=1,2").is(200);
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    levee.strict("/products/2").is(200);
    stop_postgres(&mut world, &levee);

    levee.get("/products/1").problem(503);
    assert_marked(&levee.get("/products/2"), "unverified");
}

#[test]
fn an_entry_is_served_no_longer_than_stale_if_error_past_its_ttl() {
    let mut world = World::new();
    let levee = world.levee(&format!("{QUICK}cache.ttl = '500ms'\nresources.users.stale_if_error = '1s'"));
    levee.get("/products/1").is(200);
    levee.get("/users/1").is(200);
    stop_postgres(&mut world, &levee);

    eventually("the short-lived entry is given up", || levee.get("/users/1").status == 503);
    assert_marked(&levee.get("/products/1"), "unverified");
}

#[test]
fn the_fallback_is_served_marked_only_when_nothing_else_can_be() {
    let mut world = World::new();
    let levee = world.levee(&format!(r#"{QUICK}resources.products.fallback = '{{"name": "Unavailable"}}'"#));
    assert_product(&levee, 1);
    levee.get("/products/5000").problem(404);
    stop_postgres(&mut world, &levee);

    assert_eq!(levee.get("/products/1").name(), "product 1");
    let reply = levee.get("/products/2");
    assert_marked(&reply, "fallback");
    assert_eq!(reply.name(), "Unavailable");
    levee.strict("/products/2").problem(503);

    world.postgres.start_again().unwrap();
    levee.shows("/products/2", |reply| reply.name() == "product 2");
}
