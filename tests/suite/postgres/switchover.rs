//! Only the writable primary is believed, also while an old one stays up and answers.

use std::fs;

use crate::harness::*;

const QUICK: &str = "feed.max_lag = '500ms'";

/// The two ways in which a primary is made read-only. The second does not reach open sessions.
const FENCES: [&str; 2] = [
    "ALTER SYSTEM SET default_transaction_read_only = on; SELECT pg_reload_conf()",
    "ALTER DATABASE postgres SET default_transaction_read_only = on",
];

const UNFENCE: &str = "SET default_transaction_read_only = off;
    ALTER SYSTEM RESET default_transaction_read_only; SELECT pg_reload_conf();
    ALTER DATABASE postgres RESET default_transaction_read_only";

/// Promotes `replica`, and there changes product 1 and adds product 5000.
fn take_over(replica: &Postgres) {
    replica.promote().unwrap();
    replica.psql(UNFENCE).unwrap();
    let changes = "UPDATE products SET name = 'new' WHERE id = 1; INSERT INTO products VALUES (5000, 'new')";
    replica.psql(changes).unwrap();
}

/// Caches product 1 and the absence of product 5000, and opens a connection for writes.
fn warm(levee: &Levee) {
    levee.write("PATCH", "/products/9", json!({ "stock": 9 })).is(200);
    levee.await_cached("/products/1");
    levee.get("/products/5000").is(404);
}

fn assert_follows_the_new_primary(levee: &Levee, primary: &Postgres) {
    for path in ["/products/1", "/products/5000"] {
        levee.shows(path, |reply| reply.name() == "new");
        levee.await_cached(path);
    }
    levee.write("PATCH", "/products/2", json!({ "name": "written" })).is(200);
    assert_eq!(primary.psql("SELECT name FROM products WHERE id = 2").unwrap(), "written");
}

#[test]
fn a_switchover_is_followed_when_the_address_moves_at_once() {
    for fence in FENCES {
        let world = World::with_redis();
        let (levee, relay) = world.relayed_levee(QUICK);
        warm(&levee);
        let replica = world.postgres.replica().unwrap();
        world.sql(fence);
        take_over(&replica);
        relay.retarget(replica.port());
        assert_follows_the_new_primary(&levee, &replica);
    }
}

#[test]
fn until_the_address_moves_a_read_only_primary_is_marked_and_takes_no_write() {
    for fence in FENCES {
        let world = World::with_redis();
        let (levee, relay) = world.relayed_levee(QUICK);
        warm(&levee);
        let replica = world.postgres.replica().unwrap();
        world.sql(fence);
        take_over(&replica);

        levee.await_degraded("feed", true);
        for (path, status) in [("/products/1", 200), ("/products/5000", 404), ("/products/77", 200)] {
            assert_eq!(levee.get(path).is(status).stale(), Some("unverified"));
            levee.strict(path).problem(503);
        }
        // Neither a change nor a verdict comes from the old primary.
        for path in ["/products/1", "/products/5000"] {
            levee.write("PATCH", path, json!({ "name": "lost" })).problem(503);
        }
        assert_eq!(world.sql("SELECT name FROM products WHERE id = 1"), "product 1");
        assert!(levee.admin("/status").json()["feed"]["problem"].to_string().contains("read-only"));

        relay.retarget(replica.port());
        assert_follows_the_new_primary(&levee, &replica);
    }
}

#[test]
fn an_old_primary_that_returns_as_a_standby_is_left_when_the_address_moves() {
    let mut world = World::with_redis();
    let (levee, relay) = world.relayed_levee(QUICK);
    warm(&levee);
    let replica = world.postgres.replica().unwrap();
    world.postgres.stop().unwrap();
    take_over(&replica);
    fs::write(world.postgres.home().path().join("data/standby.signal"), "").unwrap();
    world.postgres.start_again().unwrap();

    eventually("the feed reaches the standby", || world.connections(FEED, "true") > 0);
    levee.await_degraded("feed", true);
    levee.await_degraded("postgres", false);
    assert_eq!(levee.get("/products/1").stale(), Some("unverified"));
    levee.get("/products/77").problem(503);
    levee.strict("/products/1").problem(503);

    relay.retarget(replica.port());
    assert_follows_the_new_primary(&levee, &replica);
}

#[test]
fn with_a_full_disk_reads_answer_marked_however_many_writes_are_refused() {
    let world = World::new();
    let levee = world.levee(QUICK);
    warm(&levee);
    world.sql(FENCES[0]);
    eventually("writes are refused", || {
        levee.write("PATCH", "/products/1", json!({ "stock": 1 })).status == 503
    });
    levee.await_degraded("feed", true);
    meanwhile(
        |_| drop(levee.write("PATCH", "/products/1", json!({ "stock": 1 })).problem(503)),
        || {
            for id in 100..300 {
                let reply = levee.get(format!("/products/{id}"));
                assert_eq!((reply.name(), reply.stale()), (format!("product {id}"), Some("unverified")));
            }
        },
    );

    world.sql(UNFENCE);
    levee.await_cached("/products/500");
    levee.write("PATCH", "/products/1", json!({ "stock": 2 })).is(200);
}

#[test]
fn queued_writes_wait_for_the_new_primary() {
    let world = World::with_redis_arguments(&["--appendonly", "yes"]);
    let (levee, relay) = world.relayed_levee("resources.products.write = 'behind'");
    let name_on = |server: &Postgres| server.psql("SELECT name FROM products WHERE id = 3").unwrap();
    levee.write("PATCH", "/products/3", json!({ "name": "first" })).is(202);
    eventually("it is applied", || name_on(&world.postgres) == "first");
    let replica = world.postgres.replica().unwrap();
    world.sql(FENCES[1]);
    take_over(&replica);

    levee.write("PATCH", "/products/3", json!({ "name": "second" })).is(202);
    eventually("it is tried", || {
        assert_eq!(name_on(&world.postgres), "first");
        levee.problem_with("products").is_some_and(|cause| cause.contains("read-only"))
    });
    relay.retarget(replica.port());
    eventually("it is applied", || name_on(&replica) == "second");
}

#[test]
fn once_a_load_has_met_the_new_primary_nothing_of_the_old_one_is_served_even_marked() {
    let world = World::with_redis();
    let (levee, relay) = world.relayed_levee(QUICK);
    warm(&levee);
    let replica = world.postgres.replica().unwrap();
    relay.refuse(FEED);
    world.sql(FENCES[0]);
    take_over(&replica);
    relay.retarget(replica.port());
    relay.cut(READ);
    levee.await_degraded("feed", true);
    levee.shows("/products/1", |reply| reply.name() == "new");

    relay.refuse(ALL);
    levee.get("/products/1").problem(503);
}

#[test]
fn a_load_that_meets_another_primary_makes_the_feed_follow() {
    let world = World::new();
    let (levee, relay) = world.relayed_levee(QUICK);
    warm(&levee);
    // Nobody has fenced the old primary, so the feed's own connection shows nothing.
    let replica = world.postgres.replica().unwrap();
    take_over(&replica);
    relay.retarget(replica.port());
    relay.cut(READ);
    levee.get("/products/77").is(200);
    assert_follows_the_new_primary(&levee, &replica);
}

#[test]
fn of_several_hosts_the_writable_one_is_used() {
    let world = World::new();
    let replica = world.postgres.replica().unwrap();
    let hosts = format!("@127.0.0.1:{},", replica.port());
    let url = world.postgres.url().replace('@', &hosts);
    let levee = Levee::start(world.config().with(QUICK).set("database.url", url));
    warm(&levee);
    let position = world.sql("SELECT pg_current_wal_lsn()");
    let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
    eventually("the replica has caught up", || replica.psql(&has_replayed).unwrap() == "t");
    world.sql(FENCES[0]);
    take_over(&replica);
    assert_follows_the_new_primary(&levee, &replica);
}

#[test]
fn check_and_serve_both_refuse_a_read_only_database() {
    let world = World::new();
    world.config().run(&["migrate"]).succeeds();
    world.sql(FENCES[1]);
    world.config().run(&["check"]).fails_with(&["read-only"]);
    assert!(Levee::spawn(world.config(), &[]).fails().contains("read-only"));
}

/// A gateway whose role is subject to connection limits, and whose URL names the primary and then a standby.
fn levee_with_standby(world: &World) -> (Levee, Postgres) {
    let url = world.application_url();
    let standby = world.postgres.replica().unwrap();
    let url = format!("{},127.0.0.1:{}/postgres", url.trim_end_matches("/postgres"), standby.port());
    (Levee::start(world.config().set("database.url", url)), standby)
}

#[test]
fn a_primary_with_no_free_connection_is_not_left_for_its_standby() {
    let world = World::new();
    let (levee, _standby) = levee_with_standby(&world);
    levee.await_cached("/products/1");
    world.sql("ALTER ROLE app CONNECTION LIMIT 1");
    in_parallel(16, |n| (0..50).for_each(|id| assert_product(&levee, 2 + n as u64 * 50 + id)));
}

fn purge_status(levee: &Levee) -> u16 {
    levee.admin(Request::new("POST", "/purge/products").authorised()).status
}

#[test]
fn upkeep_leaves_the_standby_once_the_primary_takes_connections_again() {
    let world = World::new();
    let (levee, standby) = levee_with_standby(&world);
    levee.await_gate("products");
    levee.await_gate("users");
    world.sql("ALTER ROLE app CONNECTION LIMIT 1");
    eventually("purges reach the standby", || {
        world.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'levee-upkeep'",
        );
        purge_status(&levee) == 503 && standby.log().contains("ERROR")
    });
    world.sql("ALTER ROLE app CONNECTION LIMIT -1");
    eventually("purges work", || purge_status(&levee) < 300);
}

#[test]
fn caching_resumes_when_the_feeds_address_moves_before_the_other() {
    let world = World::new();
    let [main, feed] = [(); 2].map(|()| Relay::to(world.postgres.port()));
    let config = world.config().with(QUICK).set("database.url", world.postgres.url_at(main.port()));
    let levee = Levee::start(config.set("feed.url", world.postgres.url_at(feed.port())));
    warm(&levee);
    let replica = world.postgres.replica().unwrap();
    world.sql(FENCES[0]);
    take_over(&replica);
    feed.retarget(replica.port());
    std::thread::sleep(std::time::Duration::from_secs(3));
    main.retarget(replica.port());
    levee.shows("/products/1", |reply| reply.name() == "new");
    levee.await_cached("/products/1");
    eventually("purges work", || purge_status(&levee) < 300);
}
