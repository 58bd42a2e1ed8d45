//! The trigger and its log never harm the application, and are repaired when they break.

use crate::harness::*;

const TRIGGER: &str = "SELECT tgname FROM pg_trigger WHERE tgrelid = 'products'::regclass";

#[test]
fn a_renamed_or_dropped_column_stops_one_resource_and_no_write() {
    let world = World::new();
    let levee = world.levee("");
    let mut application = world.session();
    for (breaking, mending, column) in [
        ("RENAME id TO sku", "RENAME sku TO id", "id"),
        ("RENAME price TO cost", "RENAME cost TO price", "price"),
        ("DROP price", "ADD price numeric", "price"),
    ] {
        levee.await_cached("/products/1");
        application.run(&format!("ALTER TABLE products {breaking}; UPDATE products SET name = '{breaking}'"));
        eventually("the cause is known", || {
            levee.problem_with("products").is_some_and(|cause| cause.contains(column))
        });
        assert_eq!(levee.get("/products/1").problem(503), "schema_mismatch");
        eventually("the cause is logged", || {
            levee.log().contains(&format!("has no column \\\"{column}\\\""))
        });
        levee.get("/users/1").is(200);
        application.run(&format!("ALTER TABLE products {mending}"));
        levee.shows("/products/1", |reply| reply.name() == breaking);
    }
}

#[test]
fn after_the_keys_type_changes_old_sessions_log_keys_again() {
    let world = World::new();
    let levee = world.levee("");
    let mut application = world.session();
    application.run("UPDATE products SET stock = 1 WHERE id = 1; ALTER TABLE products ALTER id TYPE integer");
    eventually("a key is logged", || {
        application.run("UPDATE products SET stock = 2 WHERE id = 2");
        world.number("SELECT count(*) FROM levee.log WHERE key = '2'") > 0
    });
    eventually("ids follow the new type", || levee.get("/products/3000000000").status == 400);
}

#[test]
fn a_dropped_or_downgraded_trigger_is_repaired() {
    let world = World::new();
    let levee = world.levee("");
    let trigger = world.sql(TRIGGER);
    for (damage, name) in [
        (format!("DROP TRIGGER {trigger} ON products"), "dropped"),
        (format!("ALTER TABLE products ENABLE REPLICA TRIGGER {trigger}"), "downgraded"),
        ("SET client_min_messages = warning; DROP SCHEMA levee CASCADE".into(), "uninstalled"),
    ] {
        levee.await_cached("/products/1");
        world.sql(&format!("BEGIN; {damage}; UPDATE products SET name = '{name}' WHERE id = 1; COMMIT"));
        levee.shows("/products/1", |reply| reply.name() == name);
        eventually("it is repaired", || world.sql(&format!("{TRIGGER} AND tgenabled = 'A'")) == trigger);
    }
    levee.await_cached("/products/1");
}

#[test]
fn a_disabled_trigger_is_left_alone_and_its_table_is_read_from_postgres() {
    let world = World::with_redis();
    let levee = world.levee("");
    levee.await_cached("/products/1");
    world.sql("ALTER TABLE products DISABLE TRIGGER ALL");
    eventually("it is noticed", || {
        levee.problem_with("products").is_some_and(|cause| cause.contains("disabled"))
    });
    for name in ["a", "b"] {
        world.sql(&format!("UPDATE products SET name = '{name}' WHERE id = 1"));
        let reply = levee.get("/products/1");
        assert_eq!((reply.name().as_str(), reply.source()), (name, Source::Postgres));
    }
    assert_eq!(world.sql(&format!("{TRIGGER} AND tgenabled <> 'D'")), "");
    world.config().run(&["check"]).fails_with(&["ENABLE ALWAYS TRIGGER"]);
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
    let size = "SELECT pg_relation_size('levee.log')";
    assert!(world.number(size) <= 80 << 10);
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
fn five_instances_install_once_beside_a_long_transaction_and_block_nobody() {
    let world = World::new();
    let mut long = world.session();
    long.run("BEGIN; UPDATE products SET name = 'long' WHERE id = 1");
    let fleet = meanwhile(
        |_| drop(world.sql("SET lock_timeout = '1s'; INSERT INTO products (name) VALUES ('meanwhile')")),
        || in_parallel(5, |_| world.levee("")),
    );
    fleet.iter().for_each(|levee| assert_product(levee, 1));
    long.run("COMMIT");
    for levee in &fleet {
        levee.shows("/products/1", |reply| reply.name() == "long");
        levee.await_cached("/products/1");
    }
    assert_eq!(world.calls("CREATE TRIGGER%products"), 1);
    assert_eq!(world.calls("CREATE TABLE IF NOT EXISTS levee.installation"), 1);
}

#[test]
fn a_start_takes_no_table_lock_where_capture_is_there() {
    let world = World::new();
    world.config().run(&["migrate"]).succeeds();
    let mut writer = world.session();
    writer.run("BEGIN; UPDATE products SET stock = 1 WHERE id = 2");
    let locks = world.calls("LOCK TABLE");
    world.levee("").await_cached("/products/1");
    assert_eq!(world.calls("LOCK TABLE"), locks);
}

#[test]
fn a_start_beside_a_locked_table_serves_the_others() {
    let world = World::new();
    let lock = world.lock("products");
    let levee = world.levee("");
    levee.get("/users/1").is(200);
    levee.get("/products/1").problem(503);
    drop(lock);
    levee.await_cached("/products/1");
}

#[test]
fn a_writer_without_rights_in_the_schema_levee_is_captured() {
    let world = World::new();
    let levee = world.levee("");
    levee.await_cached("/products/1");
    world.sql(
        "CREATE ROLE clerk; GRANT ALL ON products TO clerk; SET ROLE clerk; SET search_path = public;
         BEGIN ISOLATION LEVEL SERIALIZABLE; UPDATE products SET name = 'by clerk' WHERE id = 1; COMMIT",
    );
    levee.shows("/products/1", |reply| reply.name() == "by clerk");
}

#[test]
fn an_applications_own_sqlx_migrations_are_untouched() {
    let world = World::new();
    world.sql(
        "CREATE TABLE _sqlx_migrations (version bigint PRIMARY KEY); INSERT INTO _sqlx_migrations VALUES (7)",
    );
    let tables =
        "SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE schemaname = 'public'";
    let before = world.sql(tables);
    assert_product(&world.levee(""), 1);
    assert_eq!((world.sql(tables), world.sql("TABLE _sqlx_migrations")), (before, "7".into()));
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
    holder.run("SELECT FROM levee.log");
    world.sql("UPDATE products SET stock = 1; UPDATE products SET stock = 2");
    eventually("the cap is noticed", || levee.log().contains("max_log_size"));
    let looks = world.calls("FROM pg_locks");
    eventually("repairs are tried", || world.calls("FROM pg_locks") >= looks + 6);
    assert!(!world.postgres.log().contains("timeout"), "a repair waited for a lock");
    drop(holder);
    levee.await_cached("/products/1");
}
