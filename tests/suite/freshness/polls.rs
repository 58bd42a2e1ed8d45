//! A poll is bounded in bytes and in time, so a gateway always starts and always recovers.

use crate::harness::*;

/// Each change to a product logs its name twice.
const LONG_NAMES: &str = "resources.products.filter = ['name']";

/// Logs as much as `count` transactions would that each changed a product with a name of 400 characters.
fn log_long_changes(world: &World, count: u32) {
    world.sql(&format!(
        "BEGIN; UPDATE products SET name = repeat('x', 400) WHERE id = 2;
         INSERT INTO levee.log_1 SELECT xid, source, changed, after, after
         FROM levee.changes, generate_series(1, {count}) WHERE xid = pg_current_xact_id();
         UPDATE products SET name = 'last' WHERE id = 1; COMMIT"
    ));
}

#[test]
fn a_gateway_starts_in_little_memory_on_a_log_of_long_values_and_is_cold_only_for_their_table() {
    let world = World::with_redis();
    let first = world.levee(LONG_NAMES);
    first.await_cached("/users/1");
    first.await_cached("/products/1");
    let usual = first.peak_resident_mib();
    drop(first);
    log_long_changes(&world, 200_000);

    let second = world.levee(LONG_NAMES);
    assert_eq!(second.get("/users/1").source(), Source::Redis);
    assert_eq!(second.get("/products/1").name(), "last");
    assert!(second.peak_resident_mib() < usual + 30, "{} MiB after {usual}", second.peak_resident_mib());
}

#[test]
fn a_gateway_that_was_paused_over_many_long_values_recovers_in_little_memory_and_keeps_other_tables() {
    let world = World::new();
    let levee = world.levee(LONG_NAMES);
    levee.await_cached("/users/1");
    levee.await_cached("/products/1");
    let usual = levee.peak_resident_mib();
    levee.signal(Signal::STOP);
    log_long_changes(&world, 95_000);
    levee.signal(Signal::CONT);

    levee.shows("/products/1", |reply| reply.name() == "last");
    levee.await_cached("/products/1");
    assert_eq!(levee.get("/users/1").source(), Source::Local);
    assert!(levee.peak_resident_mib() < usual + 30, "{} MiB after {usual}", levee.peak_resident_mib());
}

#[test]
fn a_poll_that_cannot_finish_becomes_a_gap_in_a_running_gateway_and_in_a_new_one() {
    let world = World::new();
    let running = world.levee("database.timeout = '1s'");
    running.await_cached("/products/1");
    // It stands for a slow disk: the log's row for this product takes longer to read than any poll may.
    world.sql(
        "CREATE FUNCTION is_read(key text) RETURNS boolean LANGUAGE plpgsql STABLE
         AS 'BEGIN PERFORM pg_sleep(60) WHERE key = ''1''; RETURN true; END';
         CREATE OR REPLACE VIEW levee.changes AS
         SELECT * FROM (TABLE levee.log_1 UNION ALL TABLE levee.log_2) log WHERE public.is_read(after);
         UPDATE products SET name = 'unlisted' WHERE id = 1",
    );
    let new = world.levee("database.timeout = '1s'");
    running.await_metric("levee_feed_gaps_total", |gaps| gaps > 0.0);
    for levee in [&running, &new] {
        levee.await_cached("/products/1");
        assert_eq!(levee.get("/products/1").name(), "unlisted");
    }
}

#[test]
fn a_write_reads_back_only_so_many_bytes_of_what_it_has_logged() {
    let world = World::new();
    drop(world.levee(LONG_NAMES));
    let read_back = |rows: u32| {
        world.sql(&format!(
            "BEGIN; UPDATE products SET name = repeat('x', 400) WHERE id = 1;
             INSERT INTO levee.log_1 SELECT xid, source, changed, after, after
             FROM levee.changes, generate_series(2, {rows}) WHERE xid = pg_current_xact_id();
             SELECT is_listed, cardinality(afters) = {rows} FROM levee.own_changes(10000); ROLLBACK"
        ))
    };
    assert_eq!(read_back(1000), "t|t");
    assert_eq!(read_back(9000), "f|f");
}

#[test]
fn lists_follow_each_column_of_a_table_that_has_more_filters_than_the_log_has_bits() {
    let world = World::new();
    let names: Vec<_> = (0..80).map(|nth| format!("c{nth}")).collect();
    let columns: Vec<_> = names.iter().map(|name| format!("{name} int NOT NULL DEFAULT 0")).collect();
    world.sql(&format!(
        "CREATE TABLE wide (id int PRIMARY KEY, pin int DEFAULT 7, {}); INSERT INTO wide VALUES (1)",
        columns.join(", ")
    ));
    let listed = format!("'pin', '{}'", names.join("', '"));
    let levee = world.levee(&format!(
        "[resources.wide]\nread = 'public'\ncolumns = ['id', {listed}]\nfilter = [{listed}]"
    ));
    let mut application = world.session();
    for name in &names {
        let lists =
            ["gt.0&pin=eq.7", "gt.0", "eq.1"].map(|filter| format!("/wide?select=id&{name}={filter}"));
        lists.iter().for_each(|list| assert_eq!(levee.strict(list).json(), json!([])));
        application.run(&format!("UPDATE wide SET {name} = 1"));
        lists.iter().for_each(|list| assert_eq!(levee.strict(list).json(), json!([{ "id": 1 }]), "{list}"));
    }
}
