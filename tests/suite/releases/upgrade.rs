//! The schema of each earlier release is upgraded in place. The SQL in `released/` is never edited.

use crate::harness::*;

pub const RELEASES: [fn(&World); 2] = [install_first_release, install_second_release];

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

/// Installs schema 3 and the fixture's triggers, by the script that `levee migrate --print` gave in release 0.2.0.
pub fn install_second_release(world: &World) {
    world.sql(include_str!("released/schema_3.sql"));
    world.sql("SELECT levee.renew(), levee.advance('10 minutes')");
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
fn an_upgrade_beside_writers_fails_none_and_leaves_nothing_of_the_first_release() {
    let world = World::new();
    install_first_release(&world);
    capture_as_first_release(&world, "products", 1);
    capture_as_first_release(&world, "users", 2);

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

    // The open transaction has kept its table's old trigger there, and so the old log.
    assert!(world.config().run(&["check"]).succeeds().contains("the log of schema 2"));
    world.config().run(&["migrate"]).succeeds();
    world.sql("UPDATE users SET name = 'upgraded' WHERE id = 1");
    levee.shows("/users/1", |reply| reply.name() == "upgraded");
    assert_eq!(objects(&world), objects_of_a_new_install());
}

/// Levee's tables, functions and triggers, by name.
fn objects(world: &World) -> String {
    world.sql(
        "SELECT relname::text FROM pg_class WHERE relnamespace = 'levee'::regnamespace
         UNION ALL SELECT oid::regprocedure::text FROM pg_proc WHERE pronamespace = 'levee'::regnamespace
         UNION ALL SELECT conname FROM pg_constraint WHERE connamespace = 'levee'::regnamespace
         UNION ALL SELECT tgname FROM pg_trigger WHERE tgname LIKE 'levee%' ORDER BY 1",
    )
}

fn objects_of_a_new_install() -> String {
    let world = World::new();
    world.config().run(&["migrate"]).succeeds();
    objects(&world)
}

#[test]
fn a_gateway_upgrades_either_release_to_what_a_new_install_has() {
    for install in RELEASES {
        let world = World::new();
        install(&world);
        let levee = world.levee("");
        assert_eq!(objects(&world), objects_of_a_new_install());
        levee.await_cached("/products/1");
        world.sql("UPDATE products SET name = 'new' WHERE id = 1");
        levee.shows("/products/1", |reply| reply.name() == "new");
    }
}

#[test]
fn an_upgrade_removes_what_the_second_release_kept_of_the_first() {
    let world = World::new();
    install_first_release(&world);
    capture_as_first_release(&world, "products", 1);
    install_second_release(&world);
    world.levee("").await_cached("/products/1");
    assert_eq!(objects(&world), objects_of_a_new_install());
}

#[test]
fn a_role_that_could_dump_the_schema_still_can_after_an_upgrade() {
    for install in RELEASES {
        let world = World::new();
        install(&world);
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
}

#[test]
fn an_upgrade_keeps_the_queues_name_the_receipts_and_the_cap() {
    for install in RELEASES {
        let world = World::new();
        install(&world);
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
fn an_earlier_release_can_be_uninstalled_without_an_upgrade() {
    for install in RELEASES {
        let world = World::with_redis();
        install(&world);
        world.config().run(&["uninstall"]).succeeds();
        assert_eq!(world.sql("SELECT to_regnamespace('levee')"), "");
    }
}
