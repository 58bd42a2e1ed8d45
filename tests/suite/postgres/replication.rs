//! Installing Levee never halts the database's logical replication.

use crate::harness::*;

/// A database that publishes all its tables, and its subscriber.
fn published() -> (World, World) {
    let (publisher, subscriber) = (World::with_settings(&[("wal_level", "logical")]), World::new());
    publisher.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    subscriber.sql(&format!(
        "SET client_min_messages = warning;
         CREATE SUBSCRIPTION copy CONNECTION '{}' PUBLICATION everything WITH (copy_data = false)",
        publisher.postgres.url()
    ));
    (publisher, subscriber)
}

#[track_caller]
fn assert_replicates(publisher: &World, subscriber: &World, name: &str) {
    publisher.sql(&format!("UPDATE users SET name = '{name}' WHERE id = 1"));
    eventually("the subscriber has the change", || {
        let log = subscriber.postgres.log();
        assert!(!log.contains("ERROR"), "{log}");
        subscriber.sql("SELECT name FROM users WHERE id = 1") == name
    });
}

#[test]
fn a_gateway_that_only_reads_adds_nothing_to_a_publication() {
    let (publisher, subscriber) = published();
    let config = publisher.config().without("resources.products").with("feed.retention = '300ms'");
    config.run(&["check"]).succeeds();
    let levee = Levee::start(config);
    levee.await_cached("/users/1");
    levee.run(&["purge", "users"]).succeeds();
    assert_replicates(&publisher, &subscriber, "first");
    levee.shows("/users/1", |reply| reply.name() == "first");
    eventually("the log is pruned", || publisher.number("SELECT count(*) FROM levee.changes") == 0);

    subscriber.sql("ALTER SUBSCRIPTION copy REFRESH PUBLICATION");
    assert_replicates(&publisher, &subscriber, "second");
    assert_eq!(levee.admin("/status").json()["upkeep"]["problem"], Value::Null);
}

/// Postgres takes Aurora's parameter as a setting that has no effect.
#[test]
fn nothing_is_installed_where_a_publication_would_take_in_unlogged_tables() {
    let parameter = "rds.logically_replicate_unlogged_tables";
    let world = World::with_settings(&[("wal_level", "logical"), (parameter, "on")]);
    let config = world.config().without("resources.products");
    config.run(&["check"]).succeeds();
    world.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    for command in ["check", "migrate"] {
        config.run(&[command]).fails_with(&["everything", parameter]);
    }
    assert!(Levee::spawn(config, &[]).fails().contains(parameter));
    assert_eq!(world.number("SELECT count(*) FROM pg_namespace WHERE nspname = 'levee'"), 0);
}

#[test]
fn writes_are_installed_only_once_the_subscribers_are_said_to_be_ready() {
    let (publisher, subscriber) = published();
    let config = publisher.config();
    let advice = ["everything", "--subscribers-ready"];
    config.run(&["check"]).fails_with(&advice);
    config.run(&["migrate"]).fails_with(&advice);
    config.run(&["migrate", "--print"]).fails_with(&advice);
    assert!(Levee::spawn(config.clone(), &[]).fails().contains("--subscribers-ready"));
    assert_replicates(&publisher, &subscriber, "untouched");

    subscriber.sql(&config.run(&["migrate", "--print-for-subscribers"]).succeeds());
    config.run(&["migrate", "--subscribers-ready"]).succeeds();
    config.run(&["check"]).succeeds();
    let levee = Levee::start(config);
    let write = Request::new("PATCH", "/products/1").authorised().header("Idempotency-Key", "k");
    levee.send(write.json(json!({ "stock": 1 }))).is(200);
    assert_replicates(&publisher, &subscriber, "after a receipt");
}
