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

#[test]
fn an_upgrade_keeps_the_queues_name_the_receipts_the_cap_and_the_history() {
    let world = World::new();
    install_first_release(&world);
    world.sql("INSERT INTO levee.receipts VALUES (gen_random_uuid(), 'digest', 'products', true, '{}')");
    let stored = "TABLE levee.installation; TABLE levee.receipts; SELECT levee.max_log_size(), token FROM levee.current";
    let before = world.sql(stored);

    let manual = world.config().with("database.auto_migrate = false");
    manual.run(&["check"]).fails_with(&["old", "levee migrate"]);
    assert!(world.config().run(&["check"]).succeeds().contains("will install"));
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
