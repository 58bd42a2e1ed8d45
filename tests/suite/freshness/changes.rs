//! However a row changes, no instance serves the old one after the bound.

use crate::harness::*;
use crate::reads::schemas::things;

fn named(name: &str) -> impl Fn(&Reply) -> bool {
    move |reply| reply.name() == name
}

fn absent(reply: &Reply) -> bool {
    reply.status == 404
}

/// Returns once the instance has polled after this call.
fn catch_up(levee: &Levee) {
    levee.strict("/users/100").is(200);
}

#[test]
fn a_fill_overtaken_by_a_commit_is_refused_by_every_instance() {
    let world = World::with_redis();
    let (slow, relay) = world.relayed_levee("");
    relay.hold_replies_with(READ, "product 1\"");
    let mut stalled = slow.begin("/products/1");
    relay.await_held();
    world.sql("UPDATE products SET name = 'v2' WHERE id = 1");
    relay.restore();
    assert_eq!(stalled.reply().name(), "product 1");
    assert!(String::from_utf8_lossy(&entry_bytes(world.redis(), 1)).contains("product 1"));

    assert_eq!(world.levee("").get("/products/1").name(), "v2");
    catch_up(&slow);
    assert_eq!(slow.get("/products/1").name(), "v2");
}

#[test]
fn a_refresh_overtaken_by_a_commit_is_refused() {
    let world = World::with_redis();
    let (levee, relay) = world.relayed_levee("cache.ttl = '50ms'");
    levee.get("/products/1").is(200);
    relay.hold_replies_with(READ, "product 1\"");
    eventually("a refresh has read the row", || levee.get("/products/1").status == 200 && world.loads() > 1);
    relay.await_held();
    world.sql("UPDATE products SET name = 'v2' WHERE id = 1");
    catch_up(&levee);
    relay.restore();
    levee.await_metric("levee_refreshes_total", |count| count >= 1.0);
    assert_eq!(levee.get("/products/1").name(), "v2");
}

#[test]
fn a_404_overtaken_by_an_insert_is_refused() {
    let world = World::with_redis();
    let (levee, relay) = world.relayed_levee("cache.bloom = false");
    levee.get("/products/1").is(200);
    relay.hold_replies_with(READ, &world.sql("SELECT token FROM levee.current"));
    let mut stalled = levee.begin("/products/5000");
    relay.await_held();
    world.sql("INSERT INTO products (id, name) VALUES (5000, 'new')");
    relay.restore();
    stalled.reply().is(404);

    assert_eq!(world.levee("cache.bloom = false").get("/products/5000").name(), "new");
    catch_up(&levee);
    assert_eq!(levee.get("/products/5000").name(), "new");
}

#[test]
fn a_reader_does_not_join_a_load_older_than_a_known_change() {
    let world = World::with_redis();
    let (levee, relay) = world.relayed_levee("");
    relay.hold_replies_with(READ, "product 1\"");
    let mut stalled = levee.begin("/products/1");
    relay.await_held();
    world.sql("UPDATE products SET name = 'v2' WHERE id = 1");
    catch_up(&levee);
    assert_eq!(levee.get("/products/1").name(), "v2");
    relay.restore();
    stalled.reply().is(200);
    assert_eq!(levee.get("/products/1").name(), "v2");
}

#[test]
fn a_transaction_that_commits_late_shows_and_stalls_no_other() {
    let world = World::new();
    let levee = world.levee("feed.retention = '300ms'");
    let mut late = world.session();
    late.run("BEGIN; UPDATE products SET name = 'late' WHERE id = 1");
    levee.get(batch("products", [1, 2])).is(200);
    world.sql("UPDATE products SET name = 'early' WHERE id = 2");
    levee.shows("/products/2", named("early"));
    eventually("the log is pruned past it", || world.number("SELECT count(*) FROM levee.changes") == 0);
    assert_product(&levee, 1);
    late.run("COMMIT");
    levee.shows("/products/1", named("late"));
}

#[test]
fn a_change_that_is_rolled_back_never_shows() {
    let world = World::new();
    let levee = world.levee("");
    levee.get(batch("products", 1..=3)).is(200);
    world.sql(
        "BEGIN; UPDATE products SET name = 'gone' WHERE id = 1; ROLLBACK;
         BEGIN; SAVEPOINT a; UPDATE products SET name = 'gone' WHERE id = 2; ROLLBACK TO a;
         SAVEPOINT b; UPDATE products SET name = 'kept' WHERE id = 3; RELEASE b; COMMIT",
    );
    levee.shows("/products/3", named("kept"));
    assert_product(&levee, 1);
    assert_product(&levee, 2);
}

#[test]
fn an_update_of_the_key_moves_the_row() {
    let world = World::new();
    let levee = world.levee("");
    levee.get(batch("products", [1, 7000])).is(200);
    world.sql("UPDATE products SET id = 7000 WHERE id = 1");
    levee.shows("/products/1", absent);
    levee.shows("/products/7000", named("product 1"));
}

#[test]
fn copy_upsert_cascade_and_other_triggers_all_show() {
    let world = World::new();
    world.sql(
        "ALTER TABLE products ADD maker bigint REFERENCES users ON DELETE CASCADE;
         UPDATE products SET maker = 9 WHERE id = 3;
         CREATE FUNCTION rename() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN UPDATE products SET name = NEW.name WHERE id = 4; RETURN NULL; END';
         CREATE TRIGGER rename AFTER UPDATE ON users FOR EACH ROW EXECUTE FUNCTION rename()",
    );
    let levee = world.levee("");
    levee.get(batch("products", [2, 3, 4, 5, 6000])).is(200);
    world.sql(
        "INSERT INTO products (id, name) VALUES (2, 'upserted') ON CONFLICT (id) DO UPDATE SET name = EXCLUDED.name;
         DELETE FROM users WHERE id = 9;
         UPDATE users SET name = 'by trigger' WHERE id = 1;
         SET session_replication_role = replica; UPDATE products SET name = 'replicated' WHERE id = 5;
         COPY products (id, name) FROM STDIN;\n6000\tcopied\n\\.\n",
    );
    for (id, name) in [(2, "upserted"), (4, "by trigger"), (5, "replicated"), (6000, "copied")] {
        levee.shows(format!("/products/{id}"), named(name));
    }
    levee.shows("/products/3", absent);
}

#[test]
fn rows_inserted_behind_a_running_scan_are_found() {
    let world = World::new();
    let relay = Relay::to(world.postgres.port());
    world.sql("INSERT INTO products (id, name) VALUES (987654321, 'last')");
    relay.hold_replies_with(UPKEEP, "987654321");
    let levee = Levee::start(world.config().set("database.url", world.postgres.url_at(relay.port())));
    relay.await_held();
    world.sql("INSERT INTO products (id, name) SELECT n, 'new' FROM generate_series(2000, 2249) n");
    catch_up(&levee);
    relay.restore();
    levee.await_gate("products");
    let rows = levee.get(batch("products", 2000..=2249)).json();
    assert!(rows.as_array().unwrap().iter().all(|row| row["name"] == "new"));
}

#[test]
fn rows_inserted_while_the_feed_is_cut_off_are_found() {
    let world = World::new();
    let (levee, relay) = world.relayed_levee("feed.max_lag = '300ms'");
    levee.await_gate("products");
    relay.refuse(FEED);
    world.sql("INSERT INTO products (id, name) SELECT n, 'new' FROM generate_series(2000, 120000) n");
    levee.shows("/products/2000", named("new"));
    relay.restore();
    levee.await_degraded("feed", false);
    assert_eq!(levee.get("/products/119999").name(), "new");
    let mut junk = 1_000_000..;
    eventually("a new gate answers", || {
        levee.get(format!("/products/{}", junk.next().unwrap())).source() == Source::Bloom
    });
    assert_eq!(levee.get("/products/120000").name(), "new");
}

#[test]
fn a_gate_that_fills_up_is_built_again_larger() {
    let world = World::new();
    let levee = world.levee("");
    levee.await_gate("products");
    let before = levee.metric("levee_gate_bytes{resource=\"products\"}");
    world.sql("INSERT INTO products (name) SELECT 'new' FROM generate_series(1, 60000); ANALYZE products");
    levee.await_metric("levee_gate_bytes{resource=\"products\"}", |bytes| bytes > before);
    assert_eq!(levee.get("/products/61000").name(), "new");
}

#[test]
fn a_giant_update_leaves_memory_flat_and_every_row_fresh() {
    let world = World::new();
    world.sql("INSERT INTO products (name) SELECT 'old' FROM generate_series(1, 400000)");
    let levee = world.levee("");
    let sample = batch("products", (1..=250).map(|n| n * 1600));
    levee.get(&sample).is(200);
    let before = levee.resident_mib();
    world.sql("UPDATE products SET name = 'new'");
    levee.shows(&sample, |reply| reply.json().as_array().unwrap().iter().all(|row| row["name"] == "new"));
    assert!(levee.resident_mib() < before + 30, "from {before} to {} MiB", levee.resident_mib());
}

#[test]
fn changes_that_fire_no_trigger_show() {
    let world = World::with_redis();
    let levee = world.levee("");
    let after = |script: &str, fresh: &dyn Fn(&Reply) -> bool| {
        eventually("the row is cached", || levee.get("/products/1").source() == Source::Local);
        world.sql(script);
        levee.shows("/products/1", fresh);
    };
    after("ALTER TABLE products ALTER price TYPE integer", &|reply| reply.json()["price"] == 10);
    after(
        "BEGIN; ALTER TABLE products DISABLE TRIGGER ALL; UPDATE products SET name = 'restored';
         ALTER TABLE products ENABLE TRIGGER ALL; COMMIT",
        &named("restored"),
    );
    after(
        "BEGIN; CREATE TABLE next (LIKE products INCLUDING ALL); INSERT INTO next (name) VALUES ('swapped');
         ALTER TABLE products RENAME TO previous; ALTER TABLE next RENAME TO products; COMMIT",
        &named("swapped"),
    );
    after("UPDATE products SET name = 'captured again'", &named("captured again"));
    after("TRUNCATE products", &absent);
}

#[test]
fn a_paused_instance_notices_the_gap() {
    let world = World::with_redis();
    let [paused, _pruner] = [(); 2].map(|()| world.levee("feed.retention = '300ms'"));
    paused.get("/products/1").is(200);
    paused.signal(Signal::STOP);
    world.sql("UPDATE products SET name = 'v2' WHERE id = 1");
    eventually("the change is pruned", || world.number("SELECT count(*) FROM levee.changes") == 0);
    paused.signal(Signal::CONT);
    paused.await_metric("levee_feed_gaps_total", |gaps| gaps >= 1.0);
    assert_eq!(paused.get("/products/1").name(), "v2");
}

#[test]
fn a_refresh_that_finds_an_unreported_change_is_counted() {
    let world = World::new();
    let levee = world.levee("cache.ttl = '100ms'");
    levee.get(batch("products", [1, 2])).is(200);
    world.sql("UPDATE products SET name = 'reported' WHERE id = 2");
    levee.shows("/products/2", named("reported"));
    assert_eq!(levee.metric("levee_audit_mismatches_total"), 0.0);
    world.sql("BEGIN; UPDATE products SET name = 'hidden' WHERE id = 1; DELETE FROM levee.log_1; COMMIT");
    eventually("the refresh brings it", || levee.get("/products/1").name() == "hidden");
    levee.await_metric("levee_audit_mismatches_total", |count| count == 1.0);
}

#[test]
fn a_catalog_that_changes_back_revives_nothing_loaded_in_between() {
    let world = World::with_redis();
    world.sql(
        "CREATE TABLE things (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE settled PARTITION OF things FOR VALUES FROM (0) TO (10);
         CREATE TABLE visitor (id int PRIMARY KEY); INSERT INTO visitor VALUES (15)",
    );
    let config = things(&world, "columns = ['id']\nbloom = false");
    let levee = Levee::start(config.with("feed.interval = '1m'\nfeed.max_lag = '2m'"));
    world.sql("ALTER TABLE things ATTACH PARTITION visitor FOR VALUES FROM (10) TO (20)");
    levee.get("/things/15").is(200);
    world.sql("ALTER TABLE things DETACH PARTITION visitor");
    levee.strict("/things/15").is(404);
}
