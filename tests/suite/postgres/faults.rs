//! Whatever happens to Postgres, a reply is fresh, marked or a 503.

use crate::harness::*;

#[test]
fn a_silent_feed_sends_reads_to_postgres_and_reconnects() {
    let world = World::with_redis();
    let (levee, relay) = world.relayed_levee("feed.max_lag = '500ms'\ndatabase.timeout = '3s'");
    levee.get("/products/1").is(200);
    relay.partition(FEED);
    world.sql("UPDATE products SET name = 'v2' WHERE id = 1");
    assert_eq!(levee.shows("/products/1", |reply| reply.name() == "v2").source(), Source::Postgres);
    levee.await_degraded("feed", true);

    // The open connection never speaks again; only a new one can.
    relay.silence(FEED);
    relay.restore();
    levee.await_degraded("feed", false);
    eventually("the row is cached again", || levee.get("/products/1").source() == Source::Local);
}

#[test]
fn a_row_seen_to_have_changed_is_not_served_in_its_old_form_even_marked() {
    let world = World::with_redis();
    let (levee, relay) = world.relayed_levee("feed.max_lag = '1s'");
    levee.get(batch("products", 1..=3)).is(200);
    world.sql("UPDATE products SET name = 'polled' WHERE id = 1");
    levee.strict("/users/1").is(200);
    relay.refuse(FEED);
    world.sql("UPDATE products SET name = 'read' WHERE id = 2");
    levee.shows("/products/2", |reply| reply.name() == "read");
    relay.refuse(ALL);
    levee.await_degraded("postgres", true);

    levee.get("/products/1").problem(503);
    for (path, name) in [("/products/2", "read"), ("/products/3", "product 3")] {
        let reply = levee.get(path);
        assert_eq!((reply.name().as_str(), reply.stale()), (name, Some("unverified")));
        levee.strict(path).problem(503);
    }
}

#[test]
fn a_stalled_load_that_lands_late_never_brings_back_an_older_row() {
    let world = World::with_redis();
    let (levee, relay) = world.relayed_levee("feed.max_lag = '300ms'");
    relay.refuse(FEED);
    levee.await_degraded("feed", true);
    relay.hold_replies_with(READ, "product 1");
    let mut first = levee.begin("/products/1");
    relay.await_held();
    world.sql("UPDATE products SET name = 'v2' WHERE id = 1");
    assert_eq!(levee.get("/products/1").name(), "v2");

    let _lock = world.lock("products");
    let mut third = levee.begin("/products/1");
    world.await_lock_wait(READ);
    relay.restore();
    assert_eq!(first.reply().name(), "product 1");
    relay.refuse(ALL);
    for reply in [third.reply(), levee.get("/products/1")] {
        assert_eq!((reply.name().as_str(), reply.stale()), ("v2", Some("unverified")));
    }
}

#[test]
fn a_row_too_large_to_keep_is_not_replaced_by_its_old_form_from_redis() {
    let world = World::with_redis();
    let (levee, relay) = world.relayed_levee("feed.max_lag = '300ms'\ncache.max_entry_size = '1KiB'");
    levee.await_cached("/products/1");
    relay.refuse(FEED);
    world.sql("UPDATE products SET name = repeat('large', 1000) WHERE id = 1");
    levee.shows("/products/1", |reply| reply.name().starts_with("large"));
    relay.refuse(ALL);
    levee.get("/products/1").problem(503);
}

#[test]
fn after_a_crash_or_restart_unpolled_changes_and_new_ones_show() {
    let mut world = World::with_redis();
    let (levee, relay) = world.relayed_levee("");
    for (round, stop) in [Postgres::crash, Postgres::stop].into_iter().enumerate() {
        eventually("the row is cached", || {
            levee.get("/products/1").header("cache-status") == Some("levee; hit; detail=local")
        });
        relay.refuse(FEED);
        world.sql(&format!("UPDATE products SET name = 'unpolled {round}' WHERE id = 1"));
        stop(&mut world.postgres).unwrap();
        world.postgres.start_again().unwrap();
        relay.restore();
        levee.shows("/products/1", |reply| reply.name() == format!("unpolled {round}"));
        world.sql("UPDATE products SET name = 'after' WHERE id = 1");
        levee.shows("/products/1", |reply| reply.name() == "after");
    }
}

#[test]
fn after_a_failover_nothing_of_the_lost_history_is_served() {
    let mut world = World::with_redis();
    let (levee, relay) = world.relayed_levee("feed.max_lag = '1s'");
    let replication = Relay::to(world.postgres.port());
    let replica = world.postgres.replica_through(replication.port()).unwrap();
    replication.refuse(ALL);
    world.sql("UPDATE products SET name = 'lost' WHERE id = 1; DELETE FROM products WHERE id = 2");
    assert_eq!(levee.strict("/products/1").name(), "lost");
    levee.strict("/products/2").is(404);

    world.postgres.crash().unwrap();
    // The bound runs from the crash, as that is when the commits were lost.
    in_parallel(3, |id| {
        if id == 0 {
            replica.promote().unwrap();
            relay.retarget(replica.port());
        } else {
            levee.shows(format!("/products/{id}"), |reply| reply.name() == format!("product {id}"));
        }
    });
    assert_product(&Levee::start(levee.config.clone()), 1);
    replica.psql("UPDATE products SET name = 'new' WHERE id = 1").unwrap();
    levee.shows("/products/1", |reply| reply.name() == "new");
}

#[test]
fn a_standby_is_refused() {
    let world = World::new();
    let replica = world.postgres.replica().unwrap();
    assert!(Levee::spawn(world.config().set("database.url", replica.url()), &[]).fails().contains("standby"));
}

#[test]
fn a_locked_table_gives_503_caches_no_absence_and_spares_the_others() {
    let world = World::with_redis();
    let levee = world.levee("database.timeout = '1s'");
    let lock = world.lock("products");
    in_parallel(20, |id| levee.get(format!("/products/{}", id + 1)).problem(503));
    eventually("its breaker opens", || {
        levee.get("/products/1").problem(503);
        levee.metric("levee_resource_breaker_open{resource=\"products\"}") == 1.0
    });
    eventually("others answer", || levee.get("/users/1").status == 200);
    assert_eq!(levee.metric("levee_degraded{dependency=\"postgres\"}"), 0.0);
    drop(lock);
    levee.shows("/products/1", |reply| reply.status == 200);
    (1..=20).for_each(|id| assert_product(&levee, id));
}

#[test]
fn a_row_that_cannot_be_rendered_fails_alone() {
    let world = World::new();
    world.sql("CREATE VIEW ratios AS SELECT id, 100 / (id - 13) AS ratio FROM products");
    let levee = world.levee(
        "[resources.ratios]
         columns = ['id', 'ratio']
         read = 'public'
         depends_on = [{ table = 'products', column = 'id' }]",
    );
    for _ in 0..5 {
        levee.get(batch("ratios", 1..=20)).problem(503);
    }
    assert_eq!(levee.get("/ratios/14").source(), Source::Local);
    assert_eq!(levee.get("/ratios/113").json()["ratio"], 1);
}

#[test]
fn an_alter_does_not_wait_for_the_gates_scan() {
    let world = World::new();
    world.sql("INSERT INTO products (name) SELECT 'more' FROM generate_series(1, 50000)");
    let relay = Relay::to(world.postgres.port());
    relay.hold_replies_with(UPKEEP, "39999");
    let levee = Levee::start(world.config().set("database.url", world.postgres.url_at(relay.port())));
    relay.await_held();
    world.sql("SET lock_timeout = '5s'; ALTER TABLE products ADD note text");
    relay.restore();
    levee.await_gate("products");
    assert_eq!(levee.get("/products/51000").name(), "more");
}

#[test]
fn clients_that_leave_strand_no_transaction_and_fail_no_waiter() {
    let world = World::with_redis();
    let levee = world.levee("");
    let lock = world.lock("products");
    let mut stayer = levee.begin("/products/1");
    world.await_lock_wait(READ);
    for round in 0..2000 {
        let path = format!("/products/{}", 1 + round % 500);
        let write = Request::new("PATCH", &path).authorised().json(json!({ "stock": 5 }));
        drop(levee.begin(if round % 10 == 0 { write } else { Request::get(&path) }));
    }
    drop(lock);
    assert_eq!(stayer.reply().name(), "product 1");
    for pool in [READ, WRITE] {
        eventually("every connection is idle", || world.connections(pool, "state <> 'idle'") == 0);
    }
    assert!(world.connections(READ, "true") <= 10 && world.connections(WRITE, "true") <= 5);
}

#[test]
fn a_slow_resource_under_a_flood_keeps_serving_what_it_can() {
    let world = World::new();
    world.sql(
        "CREATE FUNCTION slowly(bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.05); RETURN $1; END';
         CREATE VIEW slow AS SELECT id, slowly(id) FROM products",
    );
    let levee = world.levee(
        "database.timeout = '1s'
         [resources.slow]
         columns = ['id', 'slowly']
         read = 'public'
         depends_on = [{ table = 'products', column = 'id' }]",
    );
    // Each wave is three times what five connections can load within the timeout.
    let served = [0, 300, 600].map(|first| {
        let mut waiting: Vec<_> =
            (1..=300).map(|id| levee.begin(Request::get(&format!("/slow/{}", first + id)))).collect();
        let served = waiting.iter_mut().map(Client::reply).filter(|reply| reply.status == 200).count();
        eventually("it rests", || world.connections(READ, "state <> 'idle'") == 0);
        // The first wave's timeouts, from which the pace is learnt, may have opened the breaker.
        eventually("it loads", || levee.get(format!("/slow/{}", 901 + first / 300)).status == 200);
        served
    });
    assert!(served[2] >= 25, "{served:?}");
}

#[test]
fn a_query_that_is_slow_whatever_its_size_keeps_its_large_batches() {
    let world = World::new();
    world.sql(
        "CREATE FUNCTION slowly(bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.6); RETURN $1; END';
         CREATE VIEW slow AS WITH once AS MATERIALIZED (SELECT slowly(count(*)) FROM users)
             SELECT id, slowly FROM products, once",
    );
    let levee = world.levee(
        "database.timeout = '4s'
         [resources.slow]
         columns = ['id', 'slowly']
         read = 'public'
         capture = false",
    );
    for round in 0..6 {
        levee.get(batch("slow", (1..=100).map(|id| round * 100 + id))).is(200);
    }
    assert_eq!(world.loads_of("slow"), 6);
}

#[test]
fn one_free_connection_is_enough_for_the_first_writes() {
    let world = World::new();
    let levee = Levee::start(world.config().set("database.url", world.application_url()));
    levee.await_gate("products");
    levee.await_gate("users");
    levee.await_cached("/products/1");
    let open = world.connections("levee", "true");
    world.sql(&format!("ALTER ROLE app CONNECTION LIMIT {}", open + 1));
    levee.write("PATCH", "/products/1", json!({ "stock": 1 })).is(200);
}

#[test]
fn a_burst_of_first_writes_asks_for_the_time_zone_once() {
    let world = World::with_settings(&[("log_statement", "all")]);
    let levee = world.levee("");
    in_parallel(8, |n| levee.write("PATCH", &format!("/products/{}", n + 1), json!({ "stock": 1 })).is(200));
    assert_eq!(world.postgres.log().matches("SET LOCAL TimeZone = %L").count(), 1);
}
