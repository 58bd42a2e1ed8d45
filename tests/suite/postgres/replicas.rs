//! Loads go to a replica wherever that is provably as fresh, and otherwise to the primary.

use crate::harness::*;
use crate::policies;
use crate::queries::{ids, shop, with_shop};

fn with_replica(config: Config, url: &str) -> Config {
    config.with(&format!("database.replicas = ['{url}']"))
}

fn status(levee: &Levee) -> Value {
    levee.admin("/status").json()["replicas"][0].clone()
}

fn answered(levee: &Levee) -> u64 {
    status(levee)["loads"].as_u64().unwrap()
}

#[track_caller]
fn await_reason(levee: &Levee, words: &str) {
    eventually(words, || status(levee)["reason"].as_str().is_some_and(|reason| reason.contains(words)));
}

/// Reads one new row after another, from `first` on, until the replica has answered one.
#[track_caller]
fn await_use(levee: &Levee, first: u64) {
    let (before, mut id) = (answered(levee), first);
    eventually("the replica answers", || {
        id += 1;
        levee.strict(format!("/products/{id}?select=id"));
        answered(levee) > before
    });
}

/// The shop, on a gateway whose replica is in use.
fn replicated_shop(world: World) -> (World, Postgres, Levee) {
    let world = with_shop(world);
    let replica = world.postgres.replica().unwrap();
    let levee = Levee::start(with_replica(shop(&world, ""), &replica.url()));
    await_use(&levee, 900);
    (world, replica, levee)
}

fn pause(replica: &Postgres) {
    replica.psql("SELECT pg_wal_replay_pause()").unwrap();
}

#[test]
fn cold_loads_and_scans_leave_the_primary_while_it_takes_writes() {
    let (world, replica, levee) = replicated_shop(World::new());
    let on_primary = || world.loads() + world.calls("/* levee query */");
    let (before, session) = (on_primary(), parking_lot::Mutex::new(world.session()));
    let write =
        |nth: u64| drop(session.lock().run(&format!("UPDATE users SET name = 'n{nth}' WHERE id = 1")));
    meanwhile(write, || {
        for id in 1..=100 {
            assert_product(&levee, id);
            assert_eq!(ids(&levee.get(format!("/items?category=eq.1&price=lt.{}", id + 40))), [1, 2, 3, 4]);
        }
    });
    assert!(on_primary() - before <= 10, "{} of 200 went to the primary", on_primary() - before);

    world.sql("TRUNCATE reviews");
    let scans = "SELECT count(*) FROM stats.pg_stat_statements WHERE query LIKE '%levee scan%reviews%'";
    eventually("a scan runs on the replica", || {
        let has_scanned = replica.psql(scans).unwrap() != "0";
        world.sql(if has_scanned { "SELECT" } else { "TRUNCATE reviews" });
        has_scanned
    });
}

#[test]
fn a_replica_whose_replay_is_paused_serves_only_what_has_not_changed() {
    // Such a commit is seen before its WAL has even been flushed.
    let (world, replica, levee) = replicated_shop(World::with_settings(&[("synchronous_commit", "off")]));
    pause(&replica);
    world.sql(
        "UPDATE products SET name = 'new' WHERE id = 1; INSERT INTO products VALUES (5000, 'new');
         INSERT INTO items (id, category, price) VALUES (20, 1, 1); UPDATE makers SET name = 'new' WHERE id = 3",
    );
    let before = answered(&levee);
    assert_eq!(["/products/1", "/products/5000"].map(|path| levee.strict(path).name()), ["new", "new"]);
    assert_eq!(ids(&levee.strict("/items?category=eq.1&order=price")), [20, 1, 2, 3, 4]);
    assert_eq!(levee.strict("/items/9?select=makers(name)").json()["makers"]["name"], "new");
    assert_eq!(ids(&levee.strict("/items?select=id,makers!inner()")).len(), 12);
    assert_eq!(answered(&levee), before);

    eventually("the replica answers what has not changed", || {
        levee.send(Request::get("/items?category=eq.2&order=price").strict()).is(200);
        levee.strict(format!("/products/{}", fastrand::u32(2..900))).is(200);
        answered(&levee) > before
    });
    levee.write("PATCH", "/products/950", json!({ "name": "written" })).is(200);
    assert_eq!(levee.get("/products/950").name(), "written");
}

#[test]
fn a_schema_change_that_has_not_arrived_keeps_its_table_on_the_primary() {
    let (world, replica, levee) = replicated_shop(World::new());
    pause(&replica);
    world.sql("ALTER TABLE products ALTER name TYPE text USING upper(name)");
    levee.await_cached("/products/1");
    let before = answered(&levee);
    (2..20)
        .for_each(|id| assert_eq!(levee.strict(format!("/products/{id}")).name(), format!("PRODUCT {id}")));
    assert_eq!(answered(&levee), before);
    replica.psql("SELECT pg_wal_replay_resume()").unwrap();
    await_use(&levee, 100);
}

#[test]
fn users_read_on_a_replica_and_lose_at_once_what_it_would_still_show_them() {
    let world = policies::application(World::new());
    let replica = world.postgres.replica().unwrap();
    let levee = Levee::start(with_replica(policies::config(&world), &replica.url()));
    let titles = |user| ids(&levee.send(policies::by(user, "/titles?team=eq.1").strict()));
    let mut nth = 0;
    eventually("the replica answers a user", || {
        nth += 1;
        let path = format!("/todos?title=neq.{nth}");
        assert_eq!(ids(&levee.send(policies::by(2, &path).strict())), [1, 2]);
        answered(&levee) > 0
    });
    pause(&replica);
    world.sql("DELETE FROM members WHERE person = auth.person(3)");
    assert_eq!([titles(3), titles(4)], [vec![], vec![1, 2]]);
    assert!(ids(&levee.send(policies::by(3, "/todos?team=eq.1").strict())).is_empty());
    world.sql("ALTER POLICY theirs ON todos USING (false)");
    assert!(ids(&levee.send(policies::by(5, "/todos?team=eq.1").strict())).is_empty());
}

#[test]
fn a_replica_that_hangs_or_is_lost_costs_no_error() {
    let world = World::new();
    let mut replica = world.postgres.replica().unwrap();
    let relay = Relay::to(replica.port());
    let config = with_replica(world.config(), &replica.url_at(relay.port()));
    let levee = Levee::start(config.with("database.timeout = '6s'"));
    await_use(&levee, 900);

    relay.partition(ALL);
    (100..110).for_each(|id| assert_product(&levee, id));
    await_reason(&levee, "not answered");
    relay.cut(ALL);
    relay.restore();

    await_use(&levee, 700);
    replica.crash().unwrap();
    (3..30).for_each(|id| assert_product(&levee, id));
    await_reason(&levee, "cannot be asked");
    levee.await_metric(&format!("levee_replica_used{{replica=\"127.0.0.1:{}\"}}", relay.port()), |used| {
        used == 0.0
    });
    replica.start_again().unwrap();
    await_use(&levee, 600);
}

#[test]
fn a_lock_that_a_lagging_replica_still_holds_delays_no_read() {
    let (world, replica, levee) = replicated_shop(World::new());
    let mut session = world.lock("users");
    world.sql("UPDATE makers SET name = 'flushes the lock' WHERE id = 4");
    let locks =
        "SELECT count(*) FROM pg_locks WHERE relation = 'users'::regclass AND mode = 'AccessExclusiveLock'";
    eventually("the replica holds the lock", || replica.psql(locks).unwrap() == "1");
    pause(&replica);
    session.run("COMMIT");
    (1..10).for_each(|id| drop(levee.get(format!("/users/{id}")).is(200)));
    assert_eq!(replica.psql(locks).unwrap(), "1");
}

#[test]
fn a_standby_of_a_promoted_standby_is_not_believed() {
    let world = World::with_settings(&[("full_page_writes", "on")]);
    let middle = world.postgres.replica().unwrap();
    let last = middle.replica().unwrap();
    let levee = Levee::start(with_replica(world.config(), &last.url()));
    await_use(&levee, 900);
    middle.promote().unwrap();
    middle.psql("CREATE TABLE filler AS SELECT generate_series(1, 100000)").unwrap();
    eventually("it follows the fork", || last.psql("SELECT count(*) FROM filler").is_ok());
    world.sql("UPDATE products SET name = 'new'");
    (1..40).for_each(|id| assert_eq!(levee.strict(format!("/products/{id}")).name(), "new"));
    await_reason(&levee, "another timeline");
}

#[test]
fn a_role_that_is_no_superuser_is_told_the_one_right_that_it_needs() {
    let world = World::new();
    let url = world.application_url();
    let replica = world.postgres.replica().unwrap();
    let levee = Levee::start(with_replica(
        world.config().set("database.url", url),
        &replica.url_for("app", "postgres"),
    ));
    await_reason(&levee, "GRANT pg_read_all_stats TO \"app\"");
    world.sql("GRANT pg_read_all_stats TO app");
    await_use(&levee, 900);
}

#[test]
fn a_query_that_a_conflict_cancels_on_the_replica_is_answered_by_the_primary() {
    let world = World::with_settings(&[("max_standby_streaming_delay", "0")]);
    // Levee cannot read a function in this language, and believes that it is immutable.
    world.sql(
        "CREATE FUNCTION nap(float8) RETURNS void IMMUTABLE LANGUAGE internal AS 'pg_sleep';
         CREATE FUNCTION is_standby(bigint) RETURNS bool IMMUTABLE LANGUAGE internal AS 'pg_is_in_recovery';
         CREATE VIEW slow AS SELECT id, nap(CASE WHEN is_standby(id) THEN 20 ELSE 0 END)::text AS name FROM users",
    );
    let replica = world.postgres.replica().unwrap();
    let config = world
        .config()
        .with("database.timeout = '60s'\n[resources.slow]\nread = 'public'\ncolumns = ['id', 'name']");
    let levee = Levee::start(with_replica(config, &replica.url()));
    await_use(&levee, 900);
    let mut client = levee.begin("/slow/1");
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    eventually("the replica is at work", || replica.psql(sleepers).unwrap() == "1");
    world.sql("BEGIN; LOCK users; UPDATE products SET stock = 1 WHERE id = 1; COMMIT");
    assert_eq!(client.reply().is(200).json()["id"], 1);
    assert!(replica.log().contains("conflict with recovery"));
}

#[test]
fn a_replica_that_has_been_promoted_is_not_believed() {
    let (_world, replica, levee) = replicated_shop(World::new());
    replica.promote().unwrap();
    replica.psql("UPDATE products SET name = 'of the fork'").unwrap();
    (1..20).for_each(|id| assert_product(&levee, id));
    await_reason(&levee, "promoted");
    levee.run(&["check"]).fails_with(&["database.replicas", "promoted"]);
}

#[test]
fn a_replica_that_is_left_on_the_old_timeline_is_not_used_however_far_it_replays() {
    let world = World::new();
    let (left, promoted) = (world.postgres.replica().unwrap(), world.postgres.replica().unwrap());
    let relay = Relay::to(world.postgres.port());
    let levee = Levee::start(with_replica(
        world.config().set("database.url", world.postgres.url_at(relay.port())),
        &left.url(),
    ));
    await_use(&levee, 900);

    promoted.promote().unwrap();
    promoted.psql("UPDATE products SET name = 'new'").unwrap();
    world.sql("CREATE TABLE filler AS SELECT generate_series(1, 500000)");
    relay.retarget(promoted.port());
    relay.cut(ALL);
    levee.shows("/products/1", |reply| reply.name() == "new");
    levee.await_cached("/products/1");
    await_reason(&levee, "former primary");
    (2..20).for_each(|id| assert_eq!(levee.get(format!("/products/{id}")).name(), "new"));
}

#[test]
fn a_standby_of_another_cluster_is_not_used_even_if_a_dump_has_given_it_the_mark() {
    let (world, other) = (World::new(), World::unrelated());
    let stranger = other.postgres.replica().unwrap();
    let levee = Levee::start(with_replica(world.config(), &stranger.url()));
    await_reason(&levee, "another cluster");
    let mark = world.sql("SELECT last_value FROM levee.mark");
    other.sql(&format!(
        "CREATE SCHEMA levee; CREATE SEQUENCE levee.mark; SELECT setval('levee.mark', {mark})"
    ));
    eventually("it has the mark", || {
        stranger.psql("SELECT last_value FROM levee.mark").is_ok_and(|its| its == mark)
    });
    (1..20).for_each(|id| assert_product(&levee, id));
    assert_eq!((answered(&levee), &status(&levee)["is_used"]), (0, &json!(false)));
    levee.run(&["check"]).fails_with(&["database.replicas", "another cluster"]);
}
