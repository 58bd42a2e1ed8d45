//! The change log stays small, recovers from its cap, and gives its space back.

use std::time::{Duration, Instant};

use crate::harness::*;

/// Eight sessions whose transactions of 300 ms overlap, so that one is always open.
fn beside_overlapping_writers<T>(world: &World, action: impl FnOnce() -> T) -> T {
    let write = |round: u64| {
        in_parallel(2, |half| {
            let id = 50 + round % 4 * 2 + half as u64;
            std::thread::sleep(Duration::from_millis(id * 37 % 150));
            world.sql(&format!(
                "BEGIN; UPDATE users SET name = '{round}' WHERE id = {id}; SELECT pg_sleep(0.3); COMMIT"
            ))
        });
    };
    meanwhile(write, action)
}

/// Commits a change to every product, `times` over.
fn change_all_products(world: &World, times: u32) {
    world.sql(&format!(
        "DO $$ BEGIN FOR n IN 1..{times} LOOP UPDATE products SET stock = stock + 1; COMMIT; END LOOP; END $$"
    ));
}

#[test]
fn a_full_log_stops_growing_fails_no_write_and_is_repaired() {
    let world = World::with_redis();
    let config = world.config().with("feed.max_log_size = '64KiB'");
    let shop = Levee::start(config.clone().without("resources.users"));
    let accounts = Levee::start(config.without("resources.products"));
    shop.await_cached("/products/1");
    accounts.await_cached("/users/1");

    // It keeps the repair waiting while the log fills, and then makes a write that is not logged.
    let mut open = world.session();
    open.run("BEGIN; UPDATE users SET name = 'logged' WHERE id = 2");
    world.sql("UPDATE products SET stock = 1; UPDATE products SET stock = 2");
    open.run("UPDATE users SET name = 'unlogged' WHERE id = 1");
    world.sql("UPDATE products SET name = 'unlogged'");
    let size = "SELECT levee.log_size()";
    assert!(world.number(size) <= 200 << 10);
    shop.shows("/products/1", |reply| reply.name() == "unlogged");
    assert_eq!(accounts.get("/users/1").name(), "user 1");

    open.run("COMMIT");
    accounts.shows("/users/1", |reply| reply.name() == "unlogged");
    shop.await_cached("/products/1");
    accounts.await_cached("/users/1");
    assert_eq!(accounts.get("/users/1").name(), "unlogged");
    assert!(world.number(size) < 64 << 10);
}

#[test]
fn a_full_log_does_not_change_the_applications_lastval() {
    let world = World::new();
    world.config().with("feed.max_log_size = '64KiB'").run(&["migrate"]).succeeds();
    world.sql("UPDATE products SET stock = 1; UPDATE products SET stock = 2");
    assert_eq!(world.sql("INSERT INTO products (name) VALUES ('new'); SELECT lastval()"), "1001");
}

#[test]
fn a_trigger_made_by_a_role_that_does_not_own_the_log_fails_no_write_at_the_cap() {
    let world = World::new();
    world.sql(
        "CREATE ROLE app LOGIN; CREATE SCHEMA levee AUTHORIZATION app; ALTER TABLE products OWNER TO app",
    );
    let config = world.config().with("feed.max_log_size = '64KiB'");
    let others = config.clone().without("resources.products").with("resources.users.methods = ['DELETE']");
    others.run(&["migrate", "--role", "app"]).succeeds();
    let config =
        config.without("resources.users").set("database.url", world.postgres.url_for("app", "postgres"));
    drop(Levee::start(config));
    world.sql("UPDATE products SET stock = 1; UPDATE products SET stock = 2; UPDATE products SET stock = 3");
}

#[test]
fn a_lock_on_a_partition_or_a_reader_of_the_log_is_seen_and_not_queued_behind() {
    let world = World::new();
    world.sql("CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parts DEFAULT");
    let config = world.config().with("feed.max_log_size = '64KiB'");
    config.run(&["migrate"]).succeeds();
    let mut holder = world.session();
    holder.run("BEGIN; LOCK part IN SHARE UPDATE EXCLUSIVE MODE");
    let levee = Levee::start(config.with("[resources.parts]\ncolumns = ['id']\nread = 'public'"));
    holder.run("SELECT FROM levee.changes");
    world.sql("UPDATE products SET stock = 1; UPDATE products SET stock = 2");
    eventually("the cap is noticed", || levee.log().contains("max_log_size"));
    let tries = world.calls("SELECT levee.renew()");
    eventually("repairs are tried", || world.calls("SELECT levee.renew()") >= tries + 3);
    assert!(!world.postgres.log().contains("timeout"), "a repair waited for a lock");
    drop(holder);
    levee.await_cached("/products/1");
}

#[test]
fn a_full_log_is_repaired_beside_writers_that_always_overlap() {
    let world = World::new();
    let levee = world.levee("feed.max_log_size = '256KiB'");
    beside_overlapping_writers(&world, || {
        levee.await_cached("/products/1");
        change_all_products(&world, 4);
        world.sql("UPDATE products SET name = 'after the cap' WHERE id = 1");
        eventually("the cap is noticed", || levee.log().contains("max_log_size"));
        levee.shows("/products/1", |reply| reply.name() == "after the cap");
        levee.await_cached("/products/1");
        assert!(world.number("SELECT levee.log_size()") < 256 << 10);
    });
}

#[test]
fn nothing_is_cached_until_a_transaction_that_met_the_cap_has_ended_even_a_prepared_one() {
    for (ending, ended) in [("SELECT", "COMMIT"), ("PREPARE TRANSACTION 'late'", "COMMIT PREPARED 'late'")] {
        let world = World::with_settings(&[("max_prepared_transactions", "1")]);
        let config = world.config().with("feed.max_log_size = '64KiB'");
        config.run(&["migrate"]).succeeds();
        change_all_products(&world, 3);
        let mut late = world.session();
        late.run(&format!("BEGIN; UPDATE users SET name = 'unlogged' WHERE id = 1; {ending}"));

        let levee = Levee::start(config);
        assert_eq!(world.sql("SELECT last_value FROM levee.open_log"), "1");
        assert!((0..3).all(|_| levee.get("/users/1").source() == Source::Postgres));
        late.run(ended);
        levee.await_cached("/users/1");
        assert_eq!(levee.get("/users/1").name(), "unlogged");
    }
}

#[test]
fn the_space_of_a_burst_is_given_back_beside_writers_and_no_entry_is_dropped() {
    let world = World::new();
    let config = world.config().with("feed.max_log_size = '16MiB'\nfeed.retention = '2s'");
    config.run(&["migrate"]).succeeds();
    // Otherwise the gateway's start would truncate the log.
    world.sql("SELECT levee.renew()");
    change_all_products(&world, 30);
    assert!(world.number("SELECT levee.log_size()") > 1 << 20);
    let levee = beside_overlapping_writers(&world, || {
        let levee = Levee::start(config);
        levee.await_cached("/users/1");
        eventually("the log is small again", || world.number("SELECT levee.log_size()") < 256 << 10);
        levee
    });
    levee.await_cached("/products/1");
    world.sql("UPDATE products SET name = 'in the second table' WHERE id = 1");
    levee.shows("/products/1", |reply| reply.name() == "in the second table");
    assert_eq!(levee.get("/users/1").source(), Source::Local);
}

#[test]
fn a_bulk_change_logs_a_bounded_number_of_rows_and_drops_only_its_tables_entries() {
    let world = World::new();
    let levee = world.levee("");
    levee.await_cached("/users/1");
    levee.await_cached("/products/1");
    levee.get("/products/201000").is(404);
    world.sql(
        "BEGIN; COPY products (name) FROM PROGRAM 'seq 200000';
         UPDATE products SET name = 'after the copy' WHERE id = 1; UPDATE users SET name = 'too' WHERE id = 2; COMMIT",
    );
    assert!((5_000..20_000).contains(&world.number("SELECT count(*) FROM levee.changes")));
    assert_eq!(levee.strict("/products/1").name(), "after the copy");
    assert_eq!(levee.get("/products/201000").name(), "200000");
    assert_eq!(levee.get("/users/1").source(), Source::Local);
}

#[test]
fn a_bulk_change_that_is_rolled_back_or_over_hides_no_later_one() {
    let world = World::new();
    let levee = world.levee("");
    let copy = "COPY products (name) FROM PROGRAM 'seq 30000'";
    let mut application = world.session();
    for (before, name) in [
        (format!("BEGIN; SAVEPOINT s; {copy}; ROLLBACK TO s"), "after a rollback"),
        (format!("BEGIN; {copy}; COMMIT; BEGIN"), "in the next transaction"),
    ] {
        application.run(&before);
        levee.strict("/products/1");
        levee.await_cached("/products/1");
        application.run(&format!("UPDATE products SET name = '{name}' WHERE id = 1; COMMIT"));
        assert_eq!(levee.strict("/products/1").name(), name);
    }
}

#[test]
fn junk_in_the_counter_fails_no_write_and_hides_no_change() {
    let world = World::new();
    let levee = world.levee("");
    world.sql("UPDATE products SET stock = 0 WHERE id = 1");
    let counter = format!("levee.changes_{}", world.sql("SELECT source FROM levee.changes"));
    let last_transaction = world.sql("SELECT pg_current_xact_id()");
    for junk in ["junk", "-1", "99999999999999999999999", &last_transaction, &".".repeat(100)] {
        levee.await_cached("/products/1000");
        world.sql(&format!("SET {counter} = '{junk}'; UPDATE products SET name = '{junk}'"));
        assert_eq!(levee.strict("/products/1000").name(), junk);
    }
}

#[test]
fn savepoints_by_the_hundred_thousand_on_another_table_drop_nothing() {
    let world = World::new();
    world.sql("CREATE TABLE imports (n int)");
    let levee = world.levee("");
    levee.await_cached("/products/1");
    levee.await_cached("/products/2");
    world.sql(
        "DO $$ BEGIN UPDATE products SET name = 'imported' WHERE id = 2;
         FOR n IN 1..110000 LOOP BEGIN INSERT INTO imports VALUES (n); EXCEPTION WHEN OTHERS THEN END; END LOOP; END $$",
    );
    assert_eq!(levee.strict("/products/2").name(), "imported");
    assert_eq!(levee.get("/products/1").source(), Source::Local);
}

#[test]
fn a_new_gateway_uses_a_warm_redis_beside_ten_minutes_of_changes_to_another_table() {
    let world = World::with_redis();
    let first = world.levee("");
    first.await_cached("/users/1");
    first.await_cached("/products/1");
    drop(first);
    // As many rows as a thousand changes a second leave, without taking the ten minutes.
    world.sql(
        "UPDATE products SET stock = 0 WHERE id = 2;
         INSERT INTO levee.log_1 SELECT changes.* FROM levee.changes, generate_series(1, 600000);
         UPDATE products SET name = 'last' WHERE id = 1",
    );
    let second = world.levee("");
    assert_eq!(second.get("/users/1").source(), Source::Redis);
    assert_eq!(second.get("/products/1").name(), "last");
}

#[test]
fn the_catalog_is_checked_a_few_times_a_second_and_for_a_strict_read_only_its_own_part() {
    let world = World::with_settings(&[("track_functions", "pl")]);
    let levee = world.levee("feed.max_lag = '40s'");
    levee.await_cached("/products/1");
    levee.await_cached("/users/1");
    let (started, mut application) = (Instant::now(), world.session());
    for round in 0..20 {
        application.run(&format!("BEGIN; TRUNCATE users; INSERT INTO users VALUES (1, '{round}'); COMMIT"));
        application.run(&format!("UPDATE products SET name = '{round}' WHERE id = 1"));
        levee.shows("/products/1", |reply| reply.name() == round.to_string());
    }
    application.run("TRUNCATE products");
    levee.strict("/products/1").is(404);
    drop(levee);
    eventually("its sessions end", || world.connections("levee", "true") == 0);
    let checks = world.number("SELECT calls FROM pg_stat_user_functions WHERE funcname = 'fingerprint'");
    assert!(checks < 12 + started.elapsed().as_secs() / 2, "{checks} checks");
}
