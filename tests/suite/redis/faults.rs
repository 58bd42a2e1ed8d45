//! Whatever Redis does, answers stay right and keep coming.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::harness::*;

#[test]
fn with_redis_killed_under_load_no_read_fails() {
    let mut world = World::with_redis();
    // Hardly any entries fit in memory, so reads keep needing the lower tiers.
    let levee = world.levee("cache.local_size = '16KiB'\nredis.timeout = '100ms'");
    let reads = AtomicU64::new(0);
    let read = |round| {
        assert_product(&levee, 1 + round * 7 % 1000);
        reads.fetch_add(1, Ordering::Relaxed);
    };
    let await_more_reads = || {
        let goal = reads.load(Ordering::Relaxed) + 300;
        eventually("300 more reads are done", || reads.load(Ordering::Relaxed) > goal);
    };
    meanwhile(read, || {
        await_more_reads();
        world.redis_mut().kill();
        levee.await_degraded("redis", true);
        await_more_reads();
        world.redis_mut().start_again().unwrap();
        levee.await_degraded("redis", false);
        eventually("Redis is filled again", || world.redis().call(&["DBSIZE"]).unwrap() != "0");
    });
}

#[test]
fn a_frozen_redis_is_soon_not_waited_for_and_nothing_is_replayed_when_it_thaws() {
    let world = World::with_redis();
    let levee = world.levee("redis.timeout = '400ms'");
    await_use_of(&levee, &[world.redis()]);

    world.redis().freeze().unwrap();
    (1..=20).for_each(|id| assert_product(&levee, id));
    levee.await_degraded("redis", true);
    let start = Instant::now();
    (21..=120).for_each(|id| assert_product(&levee, id));
    assert!(start.elapsed() < Duration::from_millis(400) * 25, "most reads waited: {:?}", start.elapsed());

    world.redis().thaw().unwrap();
    await_use_of(&levee, &[world.redis()]);
    levee.await_degraded("redis", false);
    assert!((21..=120).all(|id| entry_key(world.redis(), id).is_none()));
}

#[test]
fn levee_starts_while_redis_is_down_and_uses_it_once_it_is_up() {
    let mut world = World::with_redis();
    world.redis_mut().kill();
    let levee = world.levee("redis.timeout = '400ms'");
    (1..=20).for_each(|id| assert_product(&levee, id));
    levee.await_degraded("redis", true);

    world.redis_mut().start_again().unwrap();
    await_use_of(&levee, &[world.redis()]);
    assert!((1..=20).all(|id| entry_key(world.redis(), id).is_none()));
}

#[test]
fn redis_restored_from_an_old_snapshot_brings_nothing_old_back() {
    let mut world = World::with_redis();
    let (one, two) = (world.levee("cache.bloom = false"), world.levee("cache.bloom = false"));
    let rows = "/products?ids=1,2,5000";
    one.get("/products?ids=1,2,3,5000").is(200);
    eventually("the rows are in Redis", || entry_key(world.redis(), 3).is_some());
    world.redis().call(&["SAVE"]).unwrap();
    world.sql("UPDATE products SET name = 'new' WHERE id = 1; UPDATE products SET id = 5000 WHERE id = 2");
    let fresh = one.strict(rows).json();
    assert_eq!((&fresh[0]["name"], &fresh[1], &fresh[2]["id"]), (&json!("new"), &Value::Null, &json!(5000)));

    for levee in [two, world.levee("cache.bloom = false")] {
        world.redis_mut().start_again().unwrap();
        await_use_of(&levee, &[world.redis()]);
        assert_eq!(levee.strict(rows).json(), fresh);
        assert_eq!(levee.get("/products/3").source(), Source::Redis, "what is still right is still used");
    }
}

#[test]
fn flushed_scripts_are_loaded_again() {
    let world = World::with_redis();
    let levee = world.levee("");
    await_use_of(&levee, &[world.redis()]);
    world.redis().call(&["SCRIPT", "FLUSH"]).unwrap();
    assert_product(&levee, 1);
    eventually("that very row is in Redis", || entry_key(world.redis(), 1).is_some());
}

#[test]
fn a_full_redis_costs_no_answer_and_shows_in_a_counter() {
    let world = World::with_redis_arguments(&["--maxmemory-policy", "noeviction"]);
    let levee = world.levee("");
    await_use_of(&levee, &[world.redis()]);
    let errors = levee.metric("levee_redis_errors_total");

    world.redis().call(&["CONFIG", "SET", "maxmemory", "1"]).unwrap();
    (1..=30).for_each(|id| assert_product(&levee, id));
    assert!(levee.metric("levee_redis_errors_total") > errors);
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    levee.shows("/products/1", |reply| reply.name() == "new");

    world.redis().call(&["CONFIG", "SET", "maxmemory", "0"]).unwrap();
    await_use_of(&levee, &[world.redis()]);
}

#[test]
fn a_reply_that_comes_after_its_timeout_is_never_taken_for_another_keys() {
    let world = World::with_redis();
    world.levee("").get(batch("products", 1..=250)).is(200);
    let relay = Relay::to(world.redis().port());
    let levee =
        world.levee(&format!("redis.url = 'redis://127.0.0.1:{}'\nredis.timeout = '500ms'", relay.port()));

    for id in [1, 11, 21] {
        await_use_of(&levee, &[world.redis()]);
        relay.hold_replies(ALL);
        assert_eq!(levee.get(format!("/products/{id}")).source(), Source::Postgres);
        // The late reply arrives just as the next commands wait for theirs.
        let mut readers: Vec<_> =
            (id + 1..id + 10).map(|id| (id, levee.begin(format!("/products/{id}")))).collect();
        relay.restore();
        readers
            .iter_mut()
            .for_each(|(id, reader)| assert_eq!(reader.reply().name(), format!("product {id}")));
    }
    await_use_of(&levee, &[world.redis()]);
    (31..=250).for_each(|id| assert_product(&levee, id));
    assert!(levee.metric(r#"levee_reads_total{source="redis"}"#) > 0.0);
}
