//! The schema of the first release is upgraded in place. The SQL in `released/` is never edited.

use crate::harness::*;

/// Installs schema 2 as its release did.
pub fn install_first_release(world: &World) {
    world.sql(concat!(
        include_str!("released/0001_feed.sql"),
        include_str!("released/0002_receipts.sql"),
        "INSERT INTO levee.migrations VALUES (1), (2);
         CREATE FUNCTION levee.max_log_size() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 123456789::int8';
         SELECT levee.renew(), levee.advance('10 minutes')"
    ));
}

/// Puts the first release's trigger on `table`.
fn capture_as_first_release(world: &World, table: &str, source: u64) {
    let name = format!("levee_{source:016x}");
    let (marker, old, new) = ("-- Key type: 20.", "concat(OLD.id)", "concat(NEW.id)");
    world.sql(&format!(
        include_str!("released/capture.sql"),
        name = name,
        marker = marker,
        source = source,
        old = old,
        new = new
    ));
    world.sql(&format!(
        "CREATE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION levee.{name}();
         ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}"
    ));
}

#[test]
fn an_upgrade_beside_writers_fails_none_and_stops_the_first_releases_gateways_from_vouching() {
    let world = World::new();
    install_first_release(&world);
    capture_as_first_release(&world, "products", 1);
    capture_as_first_release(&world, "users", 2);
    let poll = "SELECT sources, keys FROM levee.poll(NULL::uuid, NULL::pg_snapshot, 500000)";
    world.sql(poll);

    let mut open = world.session();
    open.run("BEGIN; UPDATE users SET name = 'open' WHERE id = 1");
    let write = |round| {
        drop(world.sql(&format!("SET lock_timeout = '2s'; UPDATE products SET stock = {round} WHERE id = 2")))
    };
    let levee = meanwhile(write, || world.levee(""));
    levee.await_cached("/products/1");
    assert_eq!(levee.get("/users/1").source(), Source::Postgres);
    open.run("UPDATE users SET name = 'still open' WHERE id = 1; COMMIT");
    levee.await_cached("/users/1");
    assert_eq!(levee.get("/users/1").name(), "still open");

    // The first release cannot poll, and refuses to migrate. What its loads and writes use is still there.
    assert!(world.postgres.psql(poll).is_err());
    assert_eq!(world.sql("SELECT count(*) FROM levee.migrations"), "3");
    world.sql(
        "SELECT token, levee.position_of(pg_current_snapshot()) FROM levee.current;
         INSERT INTO levee.log (source, key) VALUES (3, '1'); SELECT sources, keys FROM levee.logged(10000)",
    );

    assert!(world.config().run(&["check"]).succeeds().contains("the log of schema 2"));
    world.config().run(&["migrate", "--prune"]).succeeds();
    assert_eq!(
        world.sql("SELECT count(*), to_regclass('levee.log') FROM pg_trigger WHERE tgname LIKE 'levee%'"),
        "2|"
    );
    world.sql("UPDATE users SET name = 'pruned' WHERE id = 1");
    levee.shows("/users/1", |reply| reply.name() == "pruned");
}

#[test]
fn an_upgrade_takes_its_locks_in_the_order_of_the_first_releases_writes() {
    let world = World::new();
    install_first_release(&world);
    let mut write = world.session();
    write.run(
        "BEGIN; INSERT INTO levee.receipts VALUES (gen_random_uuid(), 'digest', 'products', true, '{}')",
    );
    world.config().run(&["check"]).succeeds();
    world.levee("").await_cached("/products/1");
    write.run("SELECT FROM levee.logged(10000); COMMIT");
}

#[test]
fn a_role_that_could_dump_the_schema_still_can_after_an_upgrade() {
    let world = World::new();
    install_first_release(&world);
    world.sql(
        "CREATE ROLE backup; GRANT USAGE ON SCHEMA levee TO backup;
         GRANT SELECT ON ALL TABLES IN SCHEMA levee TO backup; GRANT SELECT ON ALL SEQUENCES IN SCHEMA levee TO backup",
    );
    world.sql("CREATE ROLE monitor; GRANT SELECT ON levee.incarnation TO monitor");
    assert!(world.config().run(&["migrate"]).succeeds().contains("upgraded"));
    assert_eq!(world.sql("SELECT has_table_privilege('monitor', 'levee.installation', 'SELECT')"), "f");
    world.sql(
        "SET ROLE backup; SELECT 'TABLE ' || oid::regclass FROM pg_class
         WHERE relnamespace = 'levee'::regnamespace AND relkind IN ('r', 'S') \\gexec",
    );
}

#[test]
fn an_upgrade_keeps_the_queues_name_the_receipts_and_the_cap() {
    let world = World::new();
    install_first_release(&world);
    world.sql("INSERT INTO levee.receipts VALUES (gen_random_uuid(), 'digest', 'products', true, '{}')");
    let stored = "TABLE levee.installation; TABLE levee.receipts; SELECT levee.max_log_size()";
    let before = world.sql(stored);

    let manual = world.config().with("database.auto_migrate = false");
    manual.run(&["check"]).fails_with(&["old", "levee migrate"]);
    assert!(world.config().run(&["check"]).succeeds().contains("will upgrade"));
    // A gateway that only reads upgrades what writes need too.
    Levee::start(world.config().without("resources.products")).await_cached("/users/1");
    assert_eq!(world.sql(stored), before);
    Levee::start(manual).write("PATCH", "/products/1", json!({ "stock": 1 })).is(200);
}

#[test]
fn staging_that_was_made_from_the_first_releases_schema_alone_is_upgraded() {
    let world = World::new();
    install_first_release(&world);
    world.sql("TRUNCATE levee.migrations, levee.installation, levee.incarnation, levee.snapshots");
    world.config().run(&["check"]).succeeds();
    world.levee("").await_cached("/products/1");
}

#[test]
fn the_first_release_can_be_uninstalled_without_an_upgrade() {
    let world = World::with_redis();
    install_first_release(&world);
    world.config().run(&["uninstall"]).succeeds();
    assert_eq!(world.sql("SELECT to_regnamespace('levee')"), "");
}
