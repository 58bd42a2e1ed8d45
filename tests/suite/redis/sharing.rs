//! Redis is shared, so Levee trusts neither its locks nor its contents.

use crate::harness::*;

fn lock_key(redis: &Redis) -> String {
    let key = redis.call(&["KEYS", "levee:{*:1}:lock"]).unwrap();
    assert!(!key.is_empty(), "nobody holds the lock");
    key
}

#[test]
fn when_the_holder_of_a_lock_dies_a_waiter_loads_and_the_lock_expires() {
    let world = World::with_redis();
    let (mut holder, relay) = world.relayed_levee("");
    let waiter = world.levee("database.timeout = '4s'");
    relay.hold_replies_with(READ, "product 1");
    let _reader = holder.begin("/products/1");
    relay.await_held();
    holder.kill();

    let expires_in: i64 = world.redis().call(&["PTTL", &lock_key(world.redis())]).unwrap().parse().unwrap();
    assert!(expires_in > 0);
    assert_product(&waiter, 1);
}

#[test]
fn a_holder_that_outlives_its_lock_does_not_release_the_next_holders() {
    let world = World::with_redis();
    let ((late, late_relay), (next, next_relay)) = (world.relayed_levee(""), world.relayed_levee(""));
    let take_the_lock = |levee: &Levee, relay: &Relay| {
        relay.hold_replies_with(READ, "product 1");
        let reader = levee.begin("/products/1");
        relay.await_held();
        reader
    };
    let mut late_reader = take_the_lock(&late, &late_relay);
    let lock = lock_key(world.redis());
    world.redis().call(&["PEXPIRE", &lock, "0"]).unwrap();
    let mut next_reader = take_the_lock(&next, &next_relay);

    late_relay.restore();
    late_reader.reply().is(200);
    await_use_of(&late, &[world.redis()]);
    assert_eq!(lock_key(world.redis()), lock);

    next_relay.restore();
    next_reader.reply().is(200);
    eventually("its owner releases it", || world.redis().call(&["EXISTS", &lock]).unwrap() == "0");
}

#[test]
fn an_entry_that_is_junk_cut_short_or_of_another_format_is_a_miss() {
    let world = World::with_redis();
    let (filler, reader, redis) = (world.levee(""), world.levee(""), world.redis());
    let damages: [fn(&mut Vec<u8>); 7] = [
        |entry| entry.clear(),
        |entry| *entry = br#"{"name": "from another program"}"#.to_vec(),
        |entry| entry.truncate(9),
        |entry| entry.truncate(entry.len() - 1),
        |entry| entry.push(b'x'),
        |entry| entry[0] ^= 0x7f,
        |entry| *entry.iter_mut().nth_back(2).unwrap() ^= 1,
    ];
    for (id, damage) in (1..).zip(damages) {
        let good = filler.get(format!("/products/{id}"));
        eventually("the row is in Redis", || entry_key(redis, id).is_some());
        let key = entry_key(redis, id).unwrap();
        let mut entry = redis.call_bytes(&["GET", &key]).unwrap();
        damage(&mut entry);
        redis.call_bytes(&[b"SET", key.as_bytes(), &entry]).unwrap();

        let reply = reader.get(format!("/products/{id}"));
        assert_eq!((reply.source(), reply.body), (Source::Postgres, good.body), "damage {id}");
    }
}

#[test]
fn a_key_of_another_type_is_a_miss_and_is_replaced() {
    let world = World::with_redis();
    let redis = world.redis();
    world.levee("").get("/products?ids=1,2").is(200);
    eventually("the rows are in Redis", || entry_key(redis, 1).and(entry_key(redis, 2)).is_some());
    let key = entry_key(redis, 1).unwrap();
    redis.call(&["DEL", &key]).unwrap();
    redis.call(&["LPUSH", &key, "junk"]).unwrap();

    assert_product(&world.levee(""), 1);
    eventually("the junk is replaced", || redis.call(&["TYPE", &key]).unwrap() == "string");
}

#[test]
fn two_databases_that_share_a_redis_never_see_each_others_rows() {
    let world = World::with_redis();
    drop(world.levee(""));
    // A copy carries Levee's own schema along, as a staging database made from production does.
    eventually("the database is copied", || {
        world.postgres.psql_in("template1", "CREATE DATABASE staging TEMPLATE postgres").is_ok()
    });
    world.postgres.psql_in("staging", "UPDATE products SET name = 'staging'").unwrap();
    let production = world.levee("");
    let staging =
        Levee::start(world.config().set("database.url", world.postgres.url_for("postgres", "staging")));

    assert_product(&production, 1);
    assert_eq!([1, 2].map(|id| staging.get(format!("/products/{id}")).name()), ["staging"; 2]);
    assert_product(&production, 2);
    let entries = || world.redis().call(&["KEYS", "levee:{*}"]).unwrap().lines().count();
    eventually("each has entries of its own", || entries() == 4);
}

#[test]
fn two_configs_in_a_rolling_deploy_never_see_each_others_columns_or_rows() {
    let world = World::with_redis();
    let old = world.levee("");
    let narrower = world.levee("resources.users.columns = ['id', 'name']");
    let filtered = world.levee("resources.users.where = 'id > 1'");

    assert_eq!(old.get("/users/1").json()["email"], "1@example.com");
    eventually("the row is in Redis", || entry_key(world.redis(), 1).is_some());
    assert_eq!(narrower.get("/users/1").json(), json!({"id": 1, "name": "user 1"}));
    filtered.get("/users/1").problem(404);

    narrower.get("/users/2").is(200);
    assert_eq!(old.get("/users/2").json()["email"], "2@example.com");
}

#[test]
fn large_batches_of_quick_rows_take_no_locks_and_are_shared_all_the_same() {
    let world = World::with_redis();
    world.sql("INSERT INTO products (id, name) SELECT n, 'more' FROM generate_series(1001, 21000) n");
    let (first, second) = (world.levee(""), world.levee(""));
    let locks_released = || {
        let statistics = world.redis().call(&["INFO", "commandstats"]).unwrap();
        statistics.lines().find(|line| line.starts_with("cmdstat_del:")).map(String::from)
    };
    let mut batches = (1001..21001).step_by(250).map(|from| {
        format!("/products?ids={}", Vec::from_iter((from..from + 250).map(|id| id.to_string())).join(","))
    });
    // On a busy machine, a batch may be too slow for the next one to go without.
    let unlocked = batches.find(|path| {
        let before = locks_released();
        first.get(path).is(200);
        locks_released() == before
    });
    let (path, loads) = (unlocked.expect("every batch took locks"), world.loads());
    assert_eq!(second.get(&path).is(200).body, first.get(&path).body);
    assert_eq!(world.loads(), loads);
}
