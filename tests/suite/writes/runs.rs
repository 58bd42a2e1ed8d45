//! Queued writes are applied many at a time, with the order and the verdicts that they would have one by one.

use crate::harness::*;
use crate::reads::schemas::things;
use crate::writes::behind::{BEHIND, await_state, rename, state};
use crate::writes::groups::{create, transactions};
use crate::writes::triggers::trigger;

/// Unlike `durable_world`, it has no trigger, which would give each write a transaction of its own.
fn plain_world() -> World {
    World::with_redis_arguments(&["--appendonly", "yes"])
}

/// Queues the `requests` so that the drainer finds them all at once.
fn queue(levee: &Levee, relay: &Relay, requests: impl IntoIterator<Item = Request>) -> Vec<Reply> {
    relay.refuse(WRITE);
    let mut client = levee.client();
    let accepted = requests.into_iter().map(|request| client.send(request).is(202)).collect();
    relay.restore();
    accepted
}

fn await_end(levee: &Levee, accepted: &[Reply]) {
    eventually("the last is done", || state(levee, accepted.last().unwrap())["state"] != "queued");
}

/// Writes to a few rows, so that they often depend on those before them.
fn random_writes(resource: &str) -> Vec<Request> {
    let mut random = fastrand::Rng::with_seed(7);
    let write = |_| {
        let (id, code, parent) = (random.u32(1..=12), random.u32(1..=150), random.u32(1..=12));
        let (method, body) = match random.u32(0..40) {
            0 => ("DELETE", json!({})),
            1 | 2 => ("POST", json!({ "id": id, "code": code })),
            3 | 4 => ("PUT", json!({ "code": code, "size": 1 })),
            5..=7 => ("PATCH", json!({ "parent": parent })),
            8..=20 => ("PATCH", json!({ "code": code })),
            _ => ("PATCH", json!({ "size": random.i32(-1..40) })),
        };
        let path = if method == "POST" { format!("/{resource}") } else { format!("/{resource}/{id}") };
        let request = Request::new(method, &path).authorised();
        if method == "DELETE" { request } else { request.json(body) }
    };
    (0..400).map(write).collect()
}

#[test]
fn random_writes_end_as_they_do_when_each_is_sent_directly() {
    let world = plain_world();
    let settings = "columns = ['id', 'code', 'parent', 'size']\nwritable = ['id', 'code', 'parent', 'size']
                    methods = ['POST', 'PUT', 'PATCH', 'DELETE']";
    for table in ["things", "twins"] {
        world.sql(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, code int UNIQUE, parent int REFERENCES {table},
                 size int CHECK (size >= 0));
             INSERT INTO {table} SELECT n, n FROM generate_series(1, 12) n"
        ));
    }
    let relay = Relay::to(world.postgres.port());
    let config = things(&world, &format!("{settings}\nwrite = 'behind'"))
        .with(&format!("[resources.twins]\nread = 'public'\n{settings}"));
    let levee = Levee::start(config.set("database.url", world.postgres.url_at(relay.port())));

    let refusal = |request| Some(levee.send(request).status).filter(|status| *status >= 400).map(u64::from);
    let expected: Vec<_> = random_writes("twins").into_iter().map(refusal).collect();
    let accepted = queue(&levee, &relay, random_writes("things"));
    await_end(&levee, &accepted);
    let ended: Vec<_> =
        accepted.iter().map(|write| state(&levee, write)["problem"]["status"].as_u64()).collect();
    assert_eq!(ended, expected);
    assert_eq!(world.sql("TABLE things ORDER BY id"), world.sql("TABLE twins ORDER BY id"));
    assert!([404, 409, 422].iter().all(|status| ended.contains(&Some(*status))));
    assert!(world.calls("UPDATE \"public\".\"things\"") < 200, "most were applied one at a time");
}

#[test]
fn a_drainer_killed_after_it_committed_a_run_repeats_nothing() {
    let world = plain_world();
    let (mut doomed, relay) = world.relayed_levee(BEHIND);
    let mut receipts = world.session();
    receipts.run("BEGIN; LOCK levee.receipts IN SHARE MODE");
    let accepted = queue(&doomed, &relay, (0..300).map(|n| create(&n.to_string())));
    world.await_lock_wait(WRITE);
    relay.hold_replies_with(WRITE, "COMMIT");
    drop(receipts);
    relay.await_held();
    doomed.kill();

    let heir = world.levee(BEHIND);
    assert_eq!(await_state(&heir, &accepted[299], "applied")["location"], "/products/1300");
    assert_eq!(
        world.sql("SELECT count(*), bool_and(name = (id - 1001)::text) FROM products WHERE id > 1000"),
        "300|t"
    );
    assert!(transactions(&world, "id > 1000") < 30);
}

#[test]
fn a_run_holds_no_row_while_it_waits_for_another_and_passes_none() {
    let world = plain_world();
    let (levee, relay) = world.relayed_levee(BEHIND);
    let renamed = || world.sql("SELECT count(*), max(id) FROM products WHERE name = 'queued'");
    let mut application = world.session();
    application.run("BEGIN; UPDATE products SET stock = 1 WHERE id = 10");
    queue(&levee, &relay, (1..=20).map(|id| rename(id, "queued")));
    eventually("those before it are committed", || renamed() == "9|9");
    application.run("UPDATE products SET stock = 1 WHERE id <= 20; COMMIT");
    eventually("all are applied", || renamed() == "20|20");
}

#[test]
fn a_write_that_always_times_out_in_a_run_is_the_one_that_the_queue_waits_at() {
    let world = plain_world();
    world.sql("ALTER TABLE products ADD CHECK (name <> 'slow' OR pg_sleep(30) IS NOT NULL)");
    let (levee, relay) = world.relayed_levee(&format!("{BEHIND}\ndatabase.timeout = '1s'"));
    let accepted =
        queue(&levee, &relay, (1..=40).map(|id| rename(id, if id == 30 { "slow" } else { "quick" })));
    let slow = accepted[29].header("location").unwrap();
    eventually("it is named", || {
        levee.problem_with("products").is_some_and(|problem| problem.contains(slow))
    });
    assert_eq!(world.number("SELECT count(*) FROM products WHERE name = 'quick'"), 29);
    assert!(transactions(&world, "name = 'quick'") < 10);
}

#[test]
fn small_writes_to_wide_rows_are_applied_a_few_at_a_time() {
    let world = plain_world();
    world.sql("UPDATE products SET name = repeat('x', 500000) WHERE id <= 40");
    let levee = world.levee(BEHIND);
    let restock = |id: u64| {
        let request = Request::new("PATCH", &format!("/products/{id}")).authorised();
        request.header("Idempotency-Key", &id.to_string()).json(json!({ "stock": 1 }))
    };
    let lock = world.lock("products");
    let accepted: Vec<_> = (1..=40).map(|id| levee.send(restock(id)).is(202)).collect();
    drop(lock);
    await_end(&levee, &accepted);
    let most = "SELECT max(count) FROM (SELECT count(*) FROM levee.receipts GROUP BY xmin::text) batches";
    assert_eq!((world.number("SELECT count(*) FROM products WHERE stock = 1"), world.number(most)), (40, 5));
}

#[test]
fn a_character_that_the_database_cannot_hold_spoils_no_run() {
    let world = plain_world();
    world.sql("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'");
    let table = "CREATE TABLE products (id serial PRIMARY KEY, name text, price int, stock int)";
    world.postgres.psql_in("latin", table).unwrap();
    let relay = Relay::to(world.postgres.port());
    let url = format!("{}latin", world.postgres.url_at(relay.port()).strip_suffix("postgres").unwrap());
    let levee = Levee::start(world.config().without("resources.users").with(BEHIND).set("database.url", url));
    let accepted = queue(&levee, &relay, ["a", "b", "c", "€", "d", "é", "f", "g"].map(create));
    await_end(&levee, &accepted);
    assert_eq!(state(&levee, &accepted[3])["state"], "refused");
    assert_eq!((1..=7).map(|id| levee.get(format!("/products/{id}")).name()).collect::<String>(), "abcdéfg");
}

#[test]
fn a_receipt_keeps_the_row_only_where_a_repeat_could_ask_for_it() {
    let world = plain_world();
    let levee = world.levee(BEHIND);
    let keyed = || rename(5, "keyed").header("Idempotency-Key", "k");
    let lock = world.lock("products");
    let requests = (1..=8).map(|id| if id == 5 { keyed() } else { rename(id, "plain") });
    let accepted: Vec<_> = requests.map(|request| levee.send(request).is(202)).collect();
    drop(lock);
    assert_eq!(await_state(&levee, &accepted[7], "applied")["location"], "/products/8");
    assert_eq!(world.number("SELECT count(*) FROM levee.receipts WHERE outcome ->> 'row' <> ''"), 1);
    assert_eq!(world.levee("").send(keyed()).is(200).body, levee.get("/products/5").body);
}

#[test]
fn writes_share_no_run_under_a_trigger_that_was_created_while_their_batch_waited() {
    let world = plain_world();
    trigger(&world, "BEFORE UPDATE", "NEW.name := now(); RETURN NEW");
    world.sql("DROP TRIGGER rule ON products");
    let (levee, relay) = world.relayed_levee(BEHIND);
    let mut migration = world.session();
    // Unlike most changes to a table, this lets the drainer read the table's state meanwhile.
    migration
        .run("BEGIN; CREATE TRIGGER rule BEFORE UPDATE ON products FOR EACH ROW EXECUTE FUNCTION rule()");
    let accepted = queue(&levee, &relay, (1..=10).map(|id| rename(id, "sent")));
    world.await_lock_wait(WRITE);
    migration.run("COMMIT");
    await_end(&levee, &accepted);
    assert_eq!(world.number("SELECT count(DISTINCT name) FROM products WHERE id <= 10"), 10);
}
