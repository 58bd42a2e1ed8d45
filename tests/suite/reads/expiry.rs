//! Logical expiry: entries age, and are refreshed without anyone waiting.

use std::time::{Duration, Instant};

use crate::harness::*;

#[test]
fn an_expired_entry_answers_while_its_refresh_is_held_back() {
    let world = World::new();
    let levee = world.levee("cache.ttl = '200ms'");
    levee.get("/products/1").is(200);

    let lock = world.lock("products");
    eventually("a refresh waits for the lock", || {
        assert_eq!(levee.get("/products/1").source(), Source::Local);
        world.connections(READ, "wait_event_type = 'Lock'") > 0
    });
    for _ in 0..50 {
        let reply = levee.get("/products/1");
        assert_eq!(
            (reply.name().as_str(), reply.source(), reply.stale()),
            ("product 1", Source::Local, None)
        );
    }
    assert_eq!((world.loads(), world.connections(READ, "wait_event_type = 'Lock'")), (1, 1));

    drop(lock);
    eventually("the refresh has run", || world.loads() == 2);
    levee.await_metric("levee_refreshes_total", |refreshes| refreshes >= 1.0);
}

#[test]
fn keys_loaded_together_do_not_expire_together() {
    let world = World::new();
    let levee = world.levee("cache.ttl = '4s'\ncache.jitter = 0.5");
    let all = batch("products", 1..=200);
    let read_until_rows = |rows: f64| {
        eventually("enough rows were loaded", || {
            levee.get(&all).is(200);
            levee.metric("levee_origin_rows_total") >= rows
        });
        Instant::now()
    };
    read_until_rows(200.0);
    let (first_refresh, last_refresh) = (read_until_rows(201.0), read_until_rows(400.0));
    assert!(last_refresh - first_refresh > Duration::from_millis(500));
    assert!(world.loads() > 3, "{} loads", world.loads());
}

#[test]
fn an_expired_entry_is_refreshed_once_across_the_fleet() {
    let world = World::with_redis();
    let fleet = [(); 3].map(|()| world.levee("cache.ttl = '3s'\ncache.jitter = 0.0"));
    let read_everywhere = || fleet.iter().for_each(|levee| drop(levee.get("/products/1").is(200)));
    read_everywhere();

    let _lock = world.lock("products");
    let refreshing = || world.connections(READ, "wait_event_type = 'Lock'");
    eventually("a refresh waits for the lock", || {
        read_everywhere();
        refreshing() > 0
    });
    for _ in 0..10 {
        read_everywhere();
        assert_eq!(refreshing(), 1);
    }
}

#[test]
fn warm_keys_are_loaded_before_the_first_read_and_kept_fresh() {
    let world = World::new();
    let levee = world.levee("resources.products.warm = [1, 2]");
    assert_eq!(levee.get("/products/1").source(), Source::Local);

    let loads = world.loads();
    world.sql("UPDATE products SET name = 'new' WHERE id = 2");
    eventually("the key is reloaded unasked", || world.loads() > loads);
    assert_eq!(levee.get("/products/2").name(), "new");
    assert_eq!(world.loads(), loads + 1);
}

#[test]
fn warm_keys_are_refreshed_when_they_expire_though_nobody_reads_them() {
    let world = World::new();
    let _levee = world.levee("resources.products.warm = [1]\ncache.ttl = '300ms'");
    eventually("the key was refreshed twice", || world.loads() >= 3);
}
