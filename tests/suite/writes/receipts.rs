//! What writes make Levee store is bounded in bytes, and goes when its time is up.

use crate::harness::*;
use crate::users::access::user;
use crate::users::writes::{config, teams};
use crate::writes::behind::{BEHIND, await_state, durable_world, rename, state};

/// About 100 KB that do not compress.
const NOISE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 3200) n)";

fn stored_bytes(world: &World) -> u64 {
    world.number("SELECT pg_total_relation_size('levee.receipts')")
}

fn receipts(world: &World) -> u64 {
    world.number("SELECT count(*) FROM levee.receipts")
}

fn touch_task(id: u64, key: &str) -> Request {
    Request::new("PATCH", "/tasks/1").bearer(&user(id)).header("Idempotency-Key", key).json(json!({}))
}

#[test]
fn the_receipts_of_a_large_row_are_small_whoever_writes_it_and_however() {
    let world = teams();
    world.sql(&format!("UPDATE tasks SET name = {NOISE}; UPDATE products SET name = {NOISE} WHERE id = 1"));
    let levee = Levee::start(config(&world, ""));
    for key in (0..20).map(|n| n.to_string()) {
        levee.send(touch_task(1, &key)).is(200);
        let restock = Request::new("PATCH", "/products/1").authorised().json(json!({ "stock": 1 }));
        levee.send(restock.header("Idempotency-Key", &key)).is(200);
    }
    assert_eq!(receipts(&world), 40);
    assert!(stored_bytes(&world) < 100_000, "{} bytes", stored_bytes(&world));

    let world = durable_world();
    let levee = world.levee(BEHIND);
    let queued = levee.send(rename(1, &"x".repeat(100_000)).header("Idempotency-Key", "k")).is(202);
    assert_eq!(await_state(&levee, &queued, "applied")["location"], "/products/1");
    assert!(world.number("SELECT length(outcome::text) FROM levee.receipts") < 200);
}

#[test]
fn a_repeat_shows_a_large_row_only_as_its_write_left_it_and_never_applies_again() {
    let world = teams();
    let levee = Levee::start(config(&world, ""));
    let name = "x".repeat(10_000);
    for (path, token) in [("/products", TOKEN.to_owned()), ("/tasks", user(1))] {
        let keyed = |method, path: &str| {
            let request = Request::new(method, path).bearer(&token).header("Idempotency-Key", method);
            levee.send(request.json(json!({ "name": name })))
        };
        let created = keyed("POST", path).is(201);
        let location = created.header("location").unwrap();
        let updated = keyed("PATCH", location).is(200);
        for (first, again) in [(&created, keyed("POST", path)), (&updated, keyed("PATCH", location))] {
            assert_eq!((again.status, again.etag()), (first.status, first.etag()));
            assert!(again.body == first.body);
        }

        let (table, id) = location[1..].split_once('/').unwrap();
        world.sql(&format!("UPDATE {table} SET name = 'later' WHERE id = {id}"));
        let again = keyed("POST", path).is(201);
        assert_eq!(
            (again.header("location"), again.header("etag"), again.body.len()),
            (Some(location), None, 0)
        );
        keyed("PATCH", location).is(204);
        assert_eq!(world.sql(&format!("SELECT name FROM {table} WHERE id >= {id}")), "later");
    }
}

#[test]
fn a_user_has_a_limited_number_of_receipts_and_is_told_how_to_go_on() {
    let world = teams();
    let levee = Levee::start(config(&world, "feed.retention = '1s'"));
    let first = levee.send(touch_task(1, "first")).is(200);
    // The receipts of one user have ids that begin alike.
    world.sql(
        "INSERT INTO levee.receipts SELECT (left(id::text, 19) || lpad(n::text, 16, '0'))::uuid, '', resource, false,
             outcome, NULL, now() - interval '23 hours' FROM levee.receipts, generate_series(1, 9998) n",
    );
    levee.send(touch_task(1, "last")).is(200);

    let create = || Request::new("POST", "/tasks").bearer(&user(1)).json(json!({ "name": "new" }));
    let refused = levee.send(create().header("Idempotency-Key", "over"));
    assert_eq!(refused.problem(429), "too_many_receipts");
    assert!(refused.body.contains("10000") && refused.body.contains("without"), "{refused:?}");
    assert!((3000..=3700).contains(&refused.header("retry-after").unwrap().parse::<u32>().unwrap()));
    assert_eq!(world.number("SELECT count(*) FROM tasks"), 3);

    assert_eq!(levee.send(touch_task(1, "first")).is(200).body, first.body);
    levee.send(touch_task(2, "over")).is(200);
    levee.send(create()).is(201);
    world.sql("UPDATE levee.receipts SET created_at = now() - interval '25 hours' WHERE digest = ''");
    eventually("there is room again", || levee.send(touch_task(1, "over")).status == 200);
}

/// Adds receipts of two days ago, of direct and of queued writes, that hold the row `row`.
fn add_expired(world: &World, count: u32, row: &str) {
    world.sql(&format!(
        "INSERT INTO levee.receipts SELECT gen_random_uuid(), '', 'products', n % 2 = 0,
             json_build_object('result', 'updated', 'key', '1', 'row', {row}), NULL, now() - interval '2 days'
         FROM generate_series(1, {count}) n"
    ));
}

fn await_expiry(world: &World) {
    eventually("they have gone", || {
        world.number("SELECT count(*) FROM levee.receipts WHERE created_at < now()") == 0
    });
}

#[test]
fn large_receipts_expire_a_few_megabytes_at_a_time() {
    let world = World::with_redis();
    world.config().run(&["migrate"]).succeeds();
    add_expired(&world, 400, NOISE);
    world.sql(
        "CREATE TABLE batches (receipts bigint);
         CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN INSERT INTO batches SELECT count(*) FROM gone; RETURN NULL; END';
         CREATE TRIGGER tally AFTER DELETE ON levee.receipts REFERENCING OLD TABLE AS gone EXECUTE FUNCTION tally()",
    );
    let _levee = world.levee("feed.retention = '1s'");
    await_expiry(&world);
    let most = world.number("SELECT max(receipts) FROM batches");
    assert!((10..100).contains(&most), "{most} receipts of 100 KB in one statement");
}

/// Makes it take this long to delete a row of `table`.
fn slow_deletes(world: &World, table: &str, seconds: f64) {
    world.sql(&format!(
        "CREATE OR REPLACE FUNCTION public.dawdle() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN PERFORM pg_sleep({seconds}); RETURN OLD; END';
         CREATE TRIGGER dawdle BEFORE DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION public.dawdle()"
    ));
}

#[test]
fn upkeep_that_times_out_goes_on_in_smaller_batches() {
    let world = World::with_redis();
    world.config().run(&["migrate"]).succeeds();
    add_expired(&world, 600, "''");
    slow_deletes(&world, "levee.receipts", 0.005);
    slow_deletes(&world, "levee.log_1", 0.005);
    let _levee = world.levee("feed.retention = '1s'\ndatabase.timeout = '1s'");
    await_expiry(&world);
    world.sql("UPDATE products SET stock = 1 WHERE id <= 300");
    eventually("the log is pruned", || world.number("SELECT count(*) FROM levee.changes") == 0);
}

#[test]
fn a_queue_waits_while_its_refused_writes_fill_their_room() {
    let world = durable_world();
    let levee = world.levee(BEHIND);
    world.sql(
        r#"INSERT INTO levee.receipts SELECT gen_random_uuid(), '', 'products', true,
               '{"result":"refused","reason":"not_found","detail":""}', '{}' FROM generate_series(1, 99999)"#,
    );
    let [kept, over, next] = [9000, 9001, 1].map(|id| levee.send(rename(id, "new")).is(202));
    await_state(&levee, &kept, "refused");
    eventually("the queue waits or goes on", || {
        levee.problem_with("products").is_some() || state(&levee, &next)["state"] == "applied"
    });
    assert_eq!((receipts(&world), &state(&levee, &over)["state"]), (100_000, &json!("queued")));
    let problem = levee.problem_with("products").unwrap();
    assert!(problem.contains("DELETE FROM levee.receipts"), "{problem}");

    world.sql("DELETE FROM levee.receipts WHERE refused IS NOT NULL");
    await_state(&levee, &next, "applied");
    assert_eq!(state(&levee, &over)["state"], "refused");
}

#[test]
fn a_queue_is_bounded_in_bytes_and_has_all_its_room_again_once_it_has_drained() {
    let world = durable_world();
    let (levee, relay) = world.relayed_levee(&format!("{BEHIND}\nredis.max_queued_writes = 100"));
    let name = "x".repeat(1_000_000);
    for _ in 0..2 {
        relay.refuse(WRITE);
        let accepted: Vec<_> = (0..17).map(|_| levee.send(rename(1, &name)).is(202)).collect();
        assert_eq!(levee.send(rename(1, &name)).problem(503), "queue_full");
        eventually("/status says so", || {
            levee.problem_with("products").is_some_and(|problem| problem.contains("redis.max_queued_writes"))
        });
        relay.restore();
        await_state(&levee, &accepted[16], "applied");
        levee.await_metric("levee_write_queue_length", |length| length == 0.0);
    }
}
