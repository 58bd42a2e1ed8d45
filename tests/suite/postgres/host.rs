//! Levee as a guest: it takes no more of the database than it must, and makes do with what it gets.

use crate::harness::*;

/// A role that owns nothing and may do nothing.
pub fn as_gateway(world: &World) -> Config {
    world.sql("CREATE ROLE gateway LOGIN");
    world.config().set("database.url", world.postgres.url_for("gateway", "postgres"))
}

#[test]
fn with_no_connection_to_be_had_reads_queue_on_those_that_levee_has() {
    let world = World::new();
    let config = as_gateway(&world).with("database.pool_size = 20");
    world.sql(&config.run(&["migrate", "--print"]).succeeds());
    let levee = Levee::start(config);
    levee.await_gate("products");
    levee.await_gate("users");
    assert_product(&levee, 1);
    let held = world.connections(READ, "true");
    world.sql("ALTER ROLE gateway CONNECTION LIMIT 0");

    let writes_fail = |_| drop(levee.write("PATCH", "/products/1", json!({ "stock": 1 })).problem(503));
    meanwhile(writes_fail, || {
        in_parallel(16, |client| (1..=50).for_each(|nth| assert_product(&levee, client as u64 * 50 + nth)));
    });
    assert!(world.postgres.log().contains("too many connections"));
    assert_eq!(world.connections(READ, "true"), held);
}

#[test]
fn a_resource_that_no_longer_matches_its_table_stops_no_start() {
    let world = World::new();
    let mut levee = world.levee("");
    world.sql("ALTER TABLE users RENAME email TO address");
    levee.restart();
    levee.await_cached("/products/1");
    assert_eq!(levee.get("/users/1").problem(503), "schema_mismatch");
    assert!(levee.problem_with("users").unwrap().contains("email"));
    levee.run(&["check"]).fails_with(&["email"]);

    world.sql("ALTER TABLE users RENAME address TO email");
    levee.await_cached("/users/1");
    world.sql("ALTER TABLE users DROP email; ALTER TABLE products DROP price");
    let message = Levee::spawn(world.config(), &[]).fails();
    assert!(message.contains("email") && message.contains("price"), "{message}");
}

#[test]
fn a_trigger_that_levee_may_not_install_stops_no_start() {
    let world = World::new();
    let config = as_gateway(&world);
    world.sql(&config.run(&["migrate", "--print"]).succeeds());
    let trigger = world.sql("SELECT tgname FROM pg_trigger WHERE tgrelid = 'users'::regclass");
    world.sql(&format!("DROP TRIGGER {trigger} ON users"));
    config.run(&["check"]).fails_with(&["public.users"]);
    let levee = Levee::start(config);
    levee.await_cached("/products/1");
    assert_eq!([(); 2].map(|()| levee.get("/users/1").source()), [Source::Postgres; 2]);
    assert!(levee.problem_with("users").unwrap().contains("missing"));
}

#[test]
fn the_dbas_script_can_be_run_again_after_a_lock_stopped_it() {
    let world = World::new();
    world.sql("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC");
    let config = as_gateway(&world);
    let script = config.run(&["migrate", "--print"]).succeeds();
    let lock = world.lock("users");
    assert!(world.postgres.psql(&script).unwrap_err().to_string().contains("timeout"));
    drop(lock);
    for _ in 0..2 {
        world.sql(&script);
        config.run(&["check"]).succeeds();
    }
    let levee = Levee::start(config);
    levee.await_cached("/users/1");
    levee.write("PATCH", "/products/1", json!({ "stock": 1 })).is(200);
}

#[test]
fn check_tries_the_install_that_serve_would_make() {
    let world = World::new();
    world.sql(
        "CREATE FUNCTION forbid() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no new sequences''; END';
         CREATE EVENT TRIGGER forbid ON ddl_command_start WHEN TAG IN ('CREATE SEQUENCE') EXECUTE FUNCTION forbid()",
    );
    world.config().run(&["check"]).fails_with(&["no new sequences"]);
    assert!(Levee::spawn(world.config(), &[]).fails().contains("no new sequences"));
}

#[test]
fn a_scan_or_a_pruning_that_keeps_failing_is_warned_of_and_shown() {
    let world = World::new();
    world.sql("CREATE VIEW ratios AS SELECT id FROM products WHERE 100 / (id - 13) IS NOT NULL");
    let levee = world.levee(
        "feed.retention = '1s'
         [resources.ratios]
         columns = ['id']
         read = 'public'
         depends_on = [{ table = 'products', column = 'id' }]",
    );
    let has_warned = |cause| levee.log().lines().any(|line| line.contains("WARN") && line.contains(cause));
    eventually("the scan's failure shows", || {
        levee.problem_with("ratios").is_some_and(|cause| cause.contains("division")) && has_warned("division")
    });
    assert_eq!(levee.admin("/status").json()["resources"]["ratios"]["gate"], "failing");

    let problem = || levee.admin("/status").json()["upkeep"]["problem"].clone();
    let lock = world.lock("levee.snapshots");
    eventually("the pruning's failure shows", || {
        problem().to_string().contains("prun") && has_warned("prun")
    });
    drop(lock);
    world.sql("DELETE FROM products WHERE id = 13");
    eventually("both are over", || problem().is_null() && levee.problem_with("ratios").is_none());
}
