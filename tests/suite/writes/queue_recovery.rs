//! The write-behind queue tells a bad write from a broken database, and loses nothing to either.

use crate::harness::*;
use crate::reads::schemas::things;
use crate::writes::behind::{BEHIND, await_state, durable_world, history, rename, state};
use crate::writes::triggers::{DEFERRED, trigger};

/// Retries or skips the write that `accepted` stands for.
fn order(levee: &Levee, accepted: &Reply, verb: &str) -> Reply {
    levee.send(Request::new("POST", &format!("{}/{verb}", accepted.header("location").unwrap())).authorised())
}

fn await_pause(levee: &Levee, resource: &str, cause: &str) {
    eventually("the queue is paused", || {
        assert_eq!(levee.metric("levee_write_queue_refusals_total"), 0.0);
        levee.problem_with(resource).is_some_and(|problem| problem.contains(cause))
    });
}

#[test]
fn a_write_that_is_forbidden_or_malformed_blocks_no_other() {
    let world = durable_world();
    world.sql("CREATE EXTENSION hstore; ALTER TABLE products ADD tags hstore");
    let body = "IF NEW.name = 'secret' THEN RAISE insufficient_privilege; END IF;
                IF NEW.name LIKE '%=>%' THEN NEW.tags := NEW.name::hstore; END IF; RETURN NEW";
    trigger(&world, "BEFORE UPDATE", body);
    let levee = world.levee(&format!("{BEHIND}\nresources.products.writable = ['name', 'tags']"));
    let forbidden = levee.send(rename(1, "secret")).is(202);
    let malformed = levee.write("PATCH", "/products/1", json!({ "tags": "a=>" })).is(202);
    let malformed_in_trigger = levee.send(rename(1, "a=>")).is(202);
    await_state(&levee, &levee.send(rename(1, "fine")).is(202), "applied");
    let statuses = [forbidden, malformed, malformed_in_trigger]
        .map(|write| state(&levee, &write)["problem"]["status"].clone());
    assert_eq!(statuses, [403, 422, 422]);
    assert_eq!(history(&world), "fine");
}

#[test]
fn a_trigger_that_meets_a_missing_schema_makes_the_queue_wait() {
    let world = durable_world();
    trigger(&world, "BEFORE UPDATE", "PERFORM audit.record(); RETURN NEW");
    let levee = world.levee(BEHIND);
    let [_, last] = ["a", "b"].map(|name| levee.send(rename(1, name)).is(202));
    await_pause(&levee, "products", "audit");
    world.sql("CREATE SCHEMA audit; CREATE FUNCTION audit.record() RETURNS int LANGUAGE sql AS 'SELECT 1'");
    await_state(&levee, &last, "applied");
    assert_eq!(history(&world), "a b");
}

#[test]
fn a_missing_partition_makes_the_queue_wait_until_it_is_made_or_the_write_is_skipped() {
    let world = durable_world();
    world.sql(
        "CREATE TABLE things (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE first PARTITION OF things FOR VALUES IN (1)",
    );
    let levee = Levee::start(things(
        &world,
        "columns = ['id']\nmethods = ['POST']\nwritable = ['id']\nwrite = 'behind'",
    ));
    let [early, junk, last] =
        [2, 99, 1].map(|id| levee.write("POST", "/things", json!({ "id": id })).is(202));
    await_pause(&levee, "things", "no partition");
    world.sql("CREATE TABLE second PARTITION OF things FOR VALUES IN (2)");
    await_state(&levee, &early, "applied");

    await_pause(&levee, "things", junk.header("location").unwrap());
    order(&levee, &early, "skip").problem(409);
    assert_eq!(order(&levee, &junk, "skip").is(200).json()["request"]["body"]["id"], 99);
    await_state(&levee, &last, "applied");
    assert_eq!(state(&levee, &junk)["state"], "refused");
}

#[test]
fn a_refused_write_is_retried_once_with_its_condition() {
    let world = durable_world();
    world.sql("ALTER TABLE products ADD CONSTRAINT mistake CHECK (name LIKE 'product%')");
    let levee = world.levee(BEHIND);
    let etag = levee.get("/products/1").etag().to_owned();
    let [first, second] =
        ["a", "b"].map(|name| levee.send(rename(1, name).header("If-Match", &etag)).is(202));
    await_state(&levee, &second, "refused");
    assert_eq!(order(&levee, &first, "retry").is(200).json()["state"], "refused");

    world.sql("ALTER TABLE products DROP CONSTRAINT mistake");
    for reply in in_parallel(4, |_| order(&levee, &first, "retry")) {
        assert_eq!(reply.is(200).json()["state"], "applied");
    }
    assert_eq!(levee.get("/products/1").name(), "a");
    assert_eq!(order(&levee, &second, "retry").json()["problem"]["status"], 412);
    assert_eq!(history(&world), "a");
    levee.send(Request::new("POST", &format!("{}/retry", second.header("location").unwrap()))).problem(401);
}

#[test]
fn each_write_of_a_batch_has_its_deferred_constraints_checked_as_it_ends() {
    let world = durable_world();
    world.sql(DEFERRED);
    let (levee, relay) = world.relayed_levee(BEHIND);
    relay.refuse(WRITE);
    let writes = ["a", "b", "unshelved", "c"].map(|name| levee.send(rename(1, name)).is(202));
    relay.restore();
    eventually("the last is done", || state(&levee, &writes[3])["state"] != "queued");
    assert_eq!(history(&world), "a b c");
    assert_eq!(state(&levee, &writes[2])["problem"]["status"], 409);
}

#[test]
fn a_queued_write_uses_the_type_that_its_column_has_when_it_is_applied() {
    let world = durable_world();
    let (levee, relay) = world.relayed_levee(BEHIND);
    relay.refuse(WRITE);
    let accepted = levee.write("PATCH", "/products/1", json!({ "price": 1.2345 })).is(202);
    world.sql("ALTER TABLE products ALTER price TYPE numeric(10, 4)");
    relay.restore();
    await_state(&levee, &accepted, "applied");
    assert_eq!(world.sql("SELECT price FROM products WHERE id = 1"), "1.2345");
}

#[test]
fn a_receipt_outlives_a_day_without_redis_and_expires_once_its_write_has_left_the_queue() {
    let mut world = durable_world();
    let (mut doomed, relay) = world.relayed_levee(BEHIND);
    relay.hold_replies_with(WRITE, "COMMIT");
    doomed.send(rename(1, "once")).is(202);
    relay.await_held();
    doomed.kill();
    world.redis().call(&["CONFIG", "SET", "appendfsync", "always"]).unwrap();
    world.redis_mut().kill();

    let direct = world.levee("feed.retention = '1s'");
    for key in ["old", "new"] {
        world.sql("UPDATE levee.receipts SET created_at = now() - interval '3 days'");
        direct.send(rename(2, key).header("Idempotency-Key", key)).is(200);
    }
    eventually("receipts expire", || {
        world.number("SELECT count(*) FROM levee.receipts WHERE NOT queued") == 1
    });
    drop(direct);
    world.redis_mut().start_again().unwrap();

    let heir = world.levee(&format!("{BEHIND}\nfeed.retention = '1s'"));
    await_state(&heir, &heir.send(rename(1, "next")).is(202), "applied");
    assert_eq!(history(&world), "once old new next");
    eventually("it expires", || world.number("SELECT count(*) FROM levee.receipts WHERE queued") == 1);
}

#[test]
fn writes_queued_before_the_database_moved_are_reported_and_adopted() {
    let world = durable_world();
    let (mut before, relay) = world.relayed_levee(BEHIND);
    relay.refuse(WRITE);
    let [_, last] = ["a", "b"].map(|name| before.send(rename(1, name)).is(202));
    before.kill();
    let dump = std::process::Command::new(levee::sandbox::postgres_program("pg_dump").unwrap())
        .args(["--inserts", &world.postgres.url()])
        .output()
        .unwrap();
    world.sql("CREATE DATABASE moved");
    world.postgres.psql_in("moved", &String::from_utf8(dump.stdout).unwrap()).unwrap();
    let config = world.config().with(BEHIND).set("database.url", world.postgres.url_for("postgres", "moved"));
    let history =
        || world.postgres.psql_in("moved", "SELECT string_agg(name, ' ' ORDER BY n) FROM history").unwrap();

    let report = config.run(&["check"]).succeeds();
    assert!(report.contains("2 accepted writes") && report.contains("levee adopt"), "{report}");
    let levee = Levee::start(config.clone());
    eventually("serve says so", || levee.log().contains("levee adopt"));
    assert!(levee.problem_with("products").is_some_and(|problem| problem.contains("levee adopt")));
    assert_eq!(history(), "");

    config.run(&["adopt"]).succeeds();
    assert_eq!((history(), state(&levee, &last)["state"].as_str()), ("a b".into(), Some("applied")));
    assert!(!config.run(&["check"]).succeeds().contains("levee adopt"));
}

#[test]
fn a_queue_is_drained_though_a_restore_put_another_installation_first() {
    let world = durable_world();
    let (mut before, relay) = world.relayed_levee(BEHIND);
    relay.refuse(WRITE);
    before.send(rename(1, "kept")).is(202);
    before.kill();
    world.sql("INSERT INTO levee.installation (id) VALUES ('00000000-0000-4000-8000-000000000000')");
    let _after = world.levee(BEHIND);
    eventually("it is applied", || history(&world) == "kept");
}

/// Queues the `requests` so that the drainer finds them all at once, and returns how each has ended.
fn drained_together<const N: usize>(world: &World, requests: [Request; N]) -> [Value; N] {
    let (levee, relay) = world.relayed_levee(BEHIND);
    relay.refuse(WRITE);
    let writes = requests.map(|request| levee.send(request).is(202));
    relay.restore();
    eventually("the last is done", || state(&levee, &writes[N - 1])["state"] != "queued");
    writes.map(|write| state(&levee, &write)["state"].clone())
}

#[test]
fn queued_writes_that_fire_a_trigger_each_have_their_own_time() {
    let world = durable_world();
    world.sql("ALTER TABLE history ADD at timestamptz DEFAULT now(), ADD PRIMARY KEY (id, at)");
    let states = drained_together(&world, ["a", "b", "c", "d"].map(|name| rename(1, name)));
    assert_eq!(states, ["applied"; 4]);
    assert_eq!(history(&world), "a b c d");
}

#[test]
fn a_queued_write_is_not_refused_for_sharing_its_time_with_another() {
    let world = durable_world();
    world.sql(
        "DROP TRIGGER record ON products; ALTER TABLE products ADD at timestamptz UNIQUE;
         ALTER TABLE products ALTER at SET DEFAULT now()",
    );
    let create = |name| Request::new("POST", "/products").authorised().json(json!({ "name": name }));
    assert_eq!(drained_together(&world, ["a", "b", "c"].map(create)), ["applied"; 3]);
}

#[test]
fn a_queued_write_defers_no_constraint_for_the_next() {
    let world = durable_world();
    world.sql(&DEFERRED.replace("INITIALLY DEFERRED", "INITIALLY IMMEDIATE"));
    world.sql("INSERT INTO shelves VALUES ('shelved')");
    let states =
        drained_together(&world, ["shelved", "shelved", "shelved", "new"].map(|name| rename(1, name)));
    assert_eq!(states, ["applied", "applied", "applied", "refused"]);
}

#[test]
fn every_gateway_keeps_naming_a_write_that_always_times_out() {
    let world = durable_world();
    trigger(&world, "BEFORE UPDATE", "PERFORM pg_sleep(30) WHERE NEW.name = 'slow'; RETURN NEW");
    let fleet = [(); 2].map(|()| world.levee(&format!("{BEHIND}\ndatabase.timeout = '1s'")));
    let [slow, next] = ["slow", "next"].map(|name| fleet[0].send(rename(1, name)).is(202));
    let names_it = |levee: &Levee| {
        levee
            .problem_with("products")
            .is_some_and(|problem| problem.contains(slow.header("location").unwrap()))
    };
    eventually("both name it", || fleet.iter().all(names_it));
    let tries = || world.postgres.log().matches("statement timeout").count();
    let before = tries();
    eventually("it is tried twice more", || {
        assert!(fleet.iter().all(names_it));
        tries() >= before + 2
    });
    eventually("it is skipped", || order(&fleet[0], &slow, "skip").status == 200);
    await_state(&fleet[0], &next, "applied");
    eventually("the pause ends", || fleet.iter().all(|levee| levee.problem_with("products").is_none()));
}

#[test]
fn large_queued_writes_are_read_and_listed_a_few_at_a_time_and_kept_once() {
    const WRITES: usize = 40;
    let world = durable_world();
    let levee = world.levee(BEHIND);
    let (name, lock) = ("x".repeat(1_000_000), world.lock("products"));
    let before = levee.peak_resident_mib();
    (0..WRITES).for_each(|_| drop(levee.send(rename(9000, &name)).is(202)));
    drop(lock);
    eventually("all are refused", || world.number("SELECT count(*) FROM levee.receipts") == WRITES as u64);

    let (mut listed, mut after, mut largest_page) = (0, String::new(), 0);
    loop {
        let page = levee.send(Request::get(&format!("/_writes?state=refused{after}")).authorised()).is(200);
        largest_page = largest_page.max(page.body.len());
        let page = page.json();
        let Some(last) = page.as_array().unwrap().last() else { break };
        assert!(last["request"]["body"]["name"] == name);
        listed += page.as_array().unwrap().len();
        after = format!("&after={}", last["write_id"].as_str().unwrap());
    }
    assert_eq!(listed, WRITES);
    let growth = levee.peak_resident_mib() - before;
    let kept = world.number("SELECT max(length(refused::text)) FROM levee.receipts");
    assert!(
        growth < 70 && largest_page < 6_000_000 && kept < 1_100_000,
        "{growth} MiB, {largest_page}, {kept}"
    );
}

#[test]
fn a_write_from_an_old_backup_of_redis_is_set_aside_and_one_that_only_waited_is_applied() {
    let world = durable_world();
    let (mut levee, relay) = world.relayed_levee(&format!("{BEHIND}\nfeed.retention = '1s'"));
    relay.refuse(WRITE);
    let [restored, waited] = ["restored", "waited"].map(|name| levee.send(rename(1, name)).is(202));
    levee.kill();
    // The first was queued five days ago, and a backup holds it. The second was queued two days ago.
    let stream = world.redis().call(&["KEYS", "*:writes:products"]).unwrap();
    let backdate = "for n, entry in ipairs(redis.call('XRANGE', KEYS[1], '-', '+')) do
                        local at = (redis.call('TIME')[1] - ARGV[n] * 86400) .. '000-0'
                        redis.call('XADD', KEYS[n + 1], at, unpack(entry[2]))
                    end
                    return redis.call('DEL', KEYS[1])";
    world.redis().call(&["EVAL", backdate, "3", &stream, "backup", "later", "5", "2"]).unwrap();
    let restore = |key| world.redis().call(&["COPY", key, &stream, "REPLACE"]).unwrap();
    restore("backup");
    let levee = world.levee(&format!("{BEHIND}\nfeed.retention = '1s'"));
    await_state(&levee, &restored, "applied");
    world.sql("UPDATE levee.receipts SET created_at = now() - interval '5 days'");
    eventually("its receipt expires", || {
        world.number("SELECT count(*) FROM levee.receipts WHERE queued") == 0
    });

    restore("later");
    await_state(&levee, &waited, "applied");
    restore("backup");
    eventually("it is done with", || world.number("SELECT count(*) FROM levee.receipts WHERE queued") == 2);
    assert_eq!(history(&world), "restored waited");
    assert_eq!(state(&levee, &restored)["problem"]["status"], 409);
    assert_eq!(order(&levee, &restored, "retry").is(200).json()["state"], "applied");
}
