//! Write-behind: each 202 is applied once and in order, or kept with its refusal.

use std::sync::Mutex;

use crate::harness::*;

pub const BEHIND: &str = "resources.products.write = 'behind'";

/// With a table that records every name that a product is given, in order.
pub fn durable_world() -> World {
    let world = World::with_redis_arguments(&["--appendonly", "yes"]);
    world.sql(
        "CREATE TABLE history (n serial, id bigint, name text);
         CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN INSERT INTO history (id, name) VALUES (NEW.id, NEW.name); RETURN NULL; END';
         CREATE TRIGGER record AFTER INSERT OR UPDATE ON products FOR EACH ROW EXECUTE FUNCTION record()",
    );
    world
}

pub fn rename(id: usize, name: &str) -> Request {
    Request::new("PATCH", &format!("/products/{id}")).authorised().json(json!({ "name": name }))
}

pub fn state(levee: &Levee, accepted: &Reply) -> Value {
    levee.send(Request::get(accepted.header("location").unwrap()).authorised()).is(200).json()
}

pub fn await_state(levee: &Levee, accepted: &Reply, wanted: &str) -> Value {
    eventually(&format!("the write is {wanted}"), || state(levee, accepted)["state"] == wanted);
    state(levee, accepted)
}

pub fn history(world: &World) -> String {
    world.sql("SELECT string_agg(name, ' ' ORDER BY n) FROM history")
}

#[test]
fn a_write_is_queued_then_applied_and_a_refused_one_blocks_none() {
    let world = durable_world();
    let levee = world.levee(BEHIND);
    let etag = levee.get("/products/1").etag().to_owned();
    let lock = world.lock("products");
    let first = levee.send(rename(1, "a")).is(202);
    let invalid = levee.send(rename(1, "b\u{0}")).is(202);
    let late = levee.send(rename(1, "c").header("If-Match", &etag)).is(202);
    let created = levee.write("POST", "/products", json!({ "name": "d" })).is(202);
    assert_eq!(state(&levee, &first)["state"], "queued");
    drop(lock);

    assert_eq!(await_state(&levee, &created, "applied")["location"], "/products/1001");
    assert_eq!((history(&world), levee.get("/products/1").name()), ("a d".into(), "a".into()));
    assert_eq!(state(&levee, &late)["problem"]["status"], 412);
    let refusals = levee.send(Request::get("/_writes?state=refused").authorised()).json();
    assert_eq!(refusals.as_array().unwrap().len(), 2);
    assert_eq!(refusals[0], state(&levee, &invalid));
    assert_eq!(refusals[0]["request"], json!({ "method": "PATCH", "id": "1", "body": { "name": "b\u{0}" } }));
    levee.get("/_writes?state=refused").problem(401);
}

#[test]
fn killing_gateways_under_load_loses_and_repeats_no_accepted_write() {
    let world = durable_world();
    let fleet = [(); 2].map(|()| Mutex::new(world.levee(BEHIND)));
    in_parallel(7, |writer| {
        if writer == 0 {
            for round in 1..=6 {
                eventually("writes are applied", || {
                    world.number("SELECT count(*) FROM history") >= round * 200
                });
                let next = world.levee(BEHIND);
                std::mem::replace(&mut *fleet[round as usize % 2].lock().unwrap(), next).kill();
            }
            return;
        }
        for n in 0..300 {
            // A write whose reply is lost is sent again, as a client would.
            let request =
                || rename(writer, &n.to_string()).header("Idempotency-Key", &format!("{writer}-{n}"));
            eventually("it is accepted", || {
                let address = fleet[n % 2].lock().unwrap().address();
                Client::connect(address)
                    .and_then(|mut client| client.try_send(request()))
                    .is_ok_and(|reply| reply.status == 202)
            });
        }
    });
    eventually("all are applied", || world.number("SELECT count(*) FROM history") >= 1800);
    let in_order: Vec<_> = (0..300).map(|n| n.to_string()).collect();
    let applied = world.sql("SELECT string_agg(name, ' ' ORDER BY n) FROM history GROUP BY id");
    assert_eq!(applied.lines().collect::<Vec<_>>(), vec![in_order.join(" "); 6]);
}

#[test]
fn a_drainer_killed_after_its_commit_repeats_nothing() {
    let world = durable_world();
    let (mut doomed, relay) = world.relayed_levee(BEHIND);
    relay.hold_replies_with(WRITE, "COMMIT");
    doomed.send(rename(1, "once")).is(202);
    relay.await_held();
    doomed.kill();

    let heir = world.levee(BEHIND);
    await_state(&heir, &heir.send(rename(1, "next")).is(202), "applied");
    assert_eq!(history(&world), "once next");
}

#[test]
fn the_queue_is_bounded_and_outlives_postgres_redis_and_its_configuration() {
    let mut world = durable_world();
    let (mut levee, relay) = world.relayed_levee(&format!("{BEHIND}\nredis.max_queued_writes = 3"));
    relay.refuse(ALL);
    for name in ["a", "b", "c"] {
        levee.send(rename(1, name)).is(202);
    }
    assert_eq!(levee.send(rename(1, "d")).problem(503), "queue_full");
    levee.kill();
    world.redis_mut().start_again().unwrap();
    world.config().run(&["uninstall"]).fails_with(&["(3 in all)"]);

    let _heir = Levee::start(world.config().without("resources.products"));
    eventually("they are applied", || history(&world) == "a b c");
}

#[test]
fn a_missing_column_pauses_the_queue_and_loses_nothing() {
    let world = durable_world();
    let (levee, relay) = world.relayed_levee(BEHIND);
    relay.refuse(WRITE);
    let accepted = levee.write("PATCH", "/products/1", json!({ "price": 3 })).is(202);
    world.sql("ALTER TABLE products RENAME price TO cost");
    relay.restore();
    eventually("it is tried", || world.postgres.log().contains("UPDATE \"public\".\"products\" SET"));
    assert_eq!(state(&levee, &accepted)["state"], "queued");
    world.sql("ALTER TABLE products RENAME cost TO price");
    await_state(&levee, &accepted, "applied");
}

#[test]
fn a_repeat_gets_the_same_receipt_before_and_after_it_is_applied() {
    let world = durable_world();
    let levee = world.levee(BEHIND);
    let send = |name: &str| levee.send(rename(1, name).header("Idempotency-Key", "k"));
    let lock = world.lock("products");
    let first = send("once").is(202);
    let repeats = || {
        assert_eq!(send("once").is(202).header("location"), first.header("location"));
        send("other").problem(422);
    };
    repeats();
    drop(lock);
    await_state(&levee, &first, "applied");
    repeats();
    assert_eq!(history(&world), "once");
}

#[test]
fn an_entry_that_levee_did_not_sign_is_not_applied() {
    let world = durable_world();
    let (levee, relay) = world.relayed_levee(BEHIND);
    relay.refuse(WRITE);
    levee.send(rename(1, "real")).is(202);
    let stream = world.redis().call(&["KEYS", "*:writes:products"]).unwrap();
    let script = "local entry = redis.call('XRANGE', KEYS[1], '-', '+')[1][2]
                  entry[6] = string.gsub(string.gsub(entry[6], 'real', 'forged'), '\"id\":\"........', '\"id\":\"00000000')
                  return redis.call('XADD', KEYS[1], '*', unpack(entry))";
    world.redis().call(&["EVAL", script, "1", &stream]).unwrap();
    let last = levee.send(rename(1, "last")).is(202);
    relay.restore();
    eventually("Postgres is used again", || levee.get("/users/1").status == 200);
    await_state(&levee, &last, "applied");
    assert_eq!(history(&world), "real last");
}

#[test]
fn a_redis_that_would_drop_the_queue_is_refused() {
    for (arguments, named) in [
        (&["--appendonly", "no"][..], "appendonly"),
        (&["--appendonly", "yes", "--maxmemory-policy", "allkeys-lru"], "allkeys"),
    ] {
        let world = World::with_redis_arguments(arguments);
        let config = world.config().with(BEHIND);
        config.run(&["check"]).fails_with(&[named]);
        assert!(Levee::spawn(config, &[]).fails().contains(named));
    }
}

#[test]
fn without_redis_a_write_is_refused_and_not_accepted() {
    let mut world = durable_world();
    world.redis_mut().kill();
    let levee = world.levee(BEHIND);
    assert_eq!(levee.send(rename(1, "x")).problem(503), "queue_unavailable");
    assert_product(&levee, 1);
}

#[test]
fn a_copy_of_the_database_does_not_drain_the_originals_queue() {
    let (world, copy) = (durable_world(), World::unrelated());
    let (levee, relay) = world.relayed_levee(BEHIND);
    copy.config().run(&["migrate"]).succeeds();
    let row = world.sql("SELECT format('(%L, %L)', id, secret) FROM levee.installation");
    copy.sql(&format!("UPDATE levee.installation SET (id, secret) = {row}"));
    relay.refuse(WRITE);
    let accepted = levee.send(rename(1, "for the original")).is(202);

    let staging = Levee::start(copy.config().set("redis.url", world.redis().url()).with(BEHIND));
    await_state(&staging, &staging.send(rename(2, "for the copy")).is(202), "applied");
    assert_product(&staging, 1);
    relay.restore();
    eventually("it is applied", || history(&world) == "for the original");
    await_state(&levee, &accepted, "applied");
}

#[test]
fn slow_writes_drain_in_smaller_transactions() {
    let world = durable_world();
    world.sql("ALTER TABLE products ADD CHECK (pg_sleep(0.06) IS NOT NULL) NOT VALID");
    let (levee, relay) = world.relayed_levee(&format!("{BEHIND}\ndatabase.timeout = '1s'"));
    relay.refuse(WRITE);
    (1..=50).for_each(|id| drop(levee.send(rename(id, "slow")).is(202)));
    relay.restore();
    eventually("all are applied", || world.number("SELECT count(*) FROM history") == 50);
}

#[test]
fn the_drainer_holds_no_row_while_it_waits_for_another() {
    let world = durable_world();
    let (levee, relay) = world.relayed_levee(BEHIND);
    let mut application = world.session();
    application.run("BEGIN; UPDATE products SET stock = 1 WHERE id = 2");
    relay.refuse(WRITE);
    (1..=2).for_each(|id| drop(levee.send(rename(id, "queued")).is(202)));
    relay.restore();
    eventually("the first is committed", || history(&world) == "queued");
    application.run("UPDATE products SET stock = 1 WHERE id = 1; COMMIT");
    eventually("both are applied", || {
        world.number("SELECT count(*) FROM products WHERE name = 'queued'") == 2
    });
}

#[test]
fn a_character_that_the_database_cannot_hold_blocks_no_other_write() {
    let world = durable_world();
    world.sql("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'");
    let table = "CREATE TABLE products (id int PRIMARY KEY, name text, price int, stock int); INSERT INTO products VALUES (1)";
    world.postgres.psql_in("latin", table).unwrap();
    let url = format!("{}latin", world.postgres.url().strip_suffix("postgres").unwrap());
    let levee = Levee::start(world.config().without("resources.users").with(BEHIND).set("database.url", url));
    let [refused, applied] = ["€", "é"].map(|name| levee.send(rename(1, name)).is(202));
    await_state(&levee, &applied, "applied");
    assert_eq!(state(&levee, &refused)["request"]["body"]["name"], "€");
    assert_eq!(levee.get("/products/1").name(), "é");
}

#[test]
fn a_repeat_of_a_refused_write_is_told_so_and_not_said_to_be_queued() {
    let world = durable_world();
    let levee = world.levee(BEHIND);
    let send = || levee.send(rename(9000, "absent").header("Idempotency-Key", "k"));
    await_state(&levee, &send().is(202), "refused");
    assert!(send().is(404).body.contains("new Idempotency-Key"));
}

#[test]
fn a_write_that_is_called_applied_is_read_even_while_polls_fail() {
    let world = durable_world();
    let (levee, relay) = world.relayed_levee(&format!("{BEHIND}\nfeed.max_lag = '30s'"));
    levee.await_cached("/products/1");
    relay.refuse(FEED);
    await_state(&levee, &levee.send(rename(1, "new")).is(202), "applied");
    assert_eq!(levee.get("/products/1").name(), "new");
}

#[test]
fn a_queue_pauses_while_the_sequence_of_a_trigger_has_run_out() {
    let world = durable_world();
    world.sql("ALTER SEQUENCE history_n_seq MAXVALUE 2; SELECT setval('history_n_seq', 2)");
    let levee = world.levee(BEHIND);
    let accepted = ["a", "b"].map(|name| levee.send(rename(1, name)).is(202));
    let is_paused =
        || levee.problem_with("products").is_some_and(|problem| problem.contains("history_n_seq"));
    eventually("it has been tried", || is_paused() || state(&levee, &accepted[0])["state"] != "queued");
    assert_eq!(state(&levee, &accepted[0])["state"], "queued");

    world.sql("ALTER SEQUENCE history_n_seq NO MAXVALUE");
    await_state(&levee, &accepted[1], "applied");
    assert_eq!(history(&world), "a b");
}
