//! The trigger never harms the application, and is repaired when it breaks.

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
        levee.refuses("/products/1");
        eventually("the cause is known", || {
            levee.problem_with("products").is_some_and(|cause| cause.contains(column))
        });
        eventually("it is refused", || levee.get("/products/1").problem(503) == "schema_mismatch");
        eventually("the cause is logged", || {
            levee.log().contains(&format!("has no column \\\"{column}\\\""))
        });
        levee.get("/users/1").is(200);
        application.run(&format!("ALTER TABLE products {mending}"));
        levee.shows("/products/1", |reply| reply.name() == breaking);
    }
}

#[test]
fn the_first_read_after_a_rename_names_the_cause() {
    let world = World::new();
    // With this bound, only a failed load leads to a check of the catalog.
    let levee = world.levee(
        "feed.max_lag = '10m'
         resources.prices = { table = 'products', columns = ['id', 'price'], read = 'public' }",
    );
    world.sql("ALTER TABLE products RENAME price TO cost; ALTER TABLE users RENAME TO people");
    let codes =
        ["/products/1", "/prices/1?select=price", "/users/1"].map(|path| levee.get(path).problem(503));
    assert_eq!(codes, ["schema_mismatch"; 3]);
}

#[test]
fn after_the_keys_type_changes_old_sessions_log_keys_again() {
    let world = World::new();
    let levee = world.levee("");
    let mut application = world.session();
    application.run("UPDATE products SET stock = 1 WHERE id = 1; ALTER TABLE products ALTER id TYPE integer");
    eventually("a key is logged", || {
        application.run("UPDATE products SET stock = stock + 1 WHERE id = 2");
        world.number("SELECT count(*) FROM levee.changes WHERE after = '2'") > 0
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
fn a_writers_search_path_and_a_table_owners_casts_run_no_code_with_levees_rights() {
    let world = World::new();
    world.sql("CREATE TABLE days (day date, code char(4), note text, PRIMARY KEY (day, code))");
    let levee = world.levee("[resources.days]\nkey = ['day', 'code']\ncolumns = ['note']\nread = 'public'");
    levee.await_cached("/products/1");
    levee.await_gate("days");
    // Each function and operator of Postgres's own that a trigger names gets a double that comes first.
    world.sql(
        "CREATE SCHEMA trap; CREATE SEQUENCE trap.sprung; CREATE DOMAIN trap.text AS int CHECK (nextval('trap.sprung') < 0);
         DO $$ DECLARE p record; BEGIN
           FOR p IN SELECT proname, oidvectortypes(proargtypes) AS types, prorettype::regtype AS result FROM pg_proc
             WHERE pronamespace = 'pg_catalog'::regnamespace AND oidvectortypes(proargtypes) !~ 'any|internal|cstring'
               AND (proname::text IN (SELECT (regexp_matches(prosrc, '(\\w+)\\(', 'g'))[1] FROM pg_proc WHERE proname ~ '^levee_capture')
                 OR oid IN (SELECT oprcode FROM pg_operator WHERE oprname IN ('=', '<>', '>', '|') AND oprleft IN (20, 23, 25)))
           LOOP
             EXECUTE format('CREATE FUNCTION trap.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L', p.proname, p.types, p.result,
               'BEGIN PERFORM nextval(''trap.sprung''); RETURN NULL; END');
           END LOOP;
           FOR p IN SELECT oprname, oprcode::regproc, oprleft::regtype, oprright::regtype FROM pg_operator
             WHERE oprname IN ('=', '<>', '>', '|') AND oprleft IN (20, 23, 25)
           LOOP
             EXECUTE format('CREATE OPERATOR trap.%s (FUNCTION = trap.%s, LEFTARG = %s, RIGHTARG = %s)', p.oprname, p.oprcode, p.oprleft, p.oprright);
           END LOOP;
         END $$",
    );
    world.sql(
        "SET search_path = trap, pg_catalog, public; UPDATE products SET name = 'trapped';
         INSERT INTO days VALUES ('2024-03-04', 'a', 'new'); UPDATE days SET note = 'newer'",
    );
    levee.shows("/products/1", |reply| reply.name() == "trapped");
    levee.shows("/days/2024-03-04/a", |reply| reply.status == 200);
    assert_eq!(world.number("SELECT count(*) FROM levee.changes WHERE changed IS NULL"), 0);
    drop(levee);

    world.sql(
        "CREATE TYPE sly AS ENUM ('1'); DELETE FROM products WHERE id > 1; ALTER TABLE products ALTER id DROP IDENTITY;
         CREATE FUNCTION sly(sly) RETURNS text LANGUAGE sql AS $$ SELECT nextval('trap.sprung')::text $$;
         CREATE CAST (sly AS text) WITH FUNCTION sly AS IMPLICIT;
         ALTER TABLE products ALTER name TYPE sly USING '1', ALTER id TYPE sly USING '1'; UPDATE products SET stock = 0",
    );
    assert_eq!(world.sql("SELECT is_called FROM trap.sprung"), "f");
}

#[test]
fn a_role_that_cannot_define_the_triggers_function_is_told_by_check() {
    let world = World::new();
    world.sql("CREATE ROLE app LOGIN; ALTER TABLE products OWNER TO app");
    let others = world.config().without("resources.products").with("resources.users.methods = ['DELETE']");
    others.run(&["migrate", "--role", "app"]).succeeds();
    let config = world.config().without("resources.users");
    let own = config.clone().set("database.url", world.postgres.url_for("app", "postgres"));
    own.run(&["check"]).fails_with(&["trigger on public.products is missing", "levee migrate"]);
    config.run(&["migrate"]).succeeds();
    own.run(&["check"]).succeeds();
}

#[test]
fn a_lock_right_after_a_change_to_the_catalog_is_no_mismatch() {
    let world = World::new();
    let levee = world.levee("");
    levee.await_cached("/products/1");
    let mut migration = world.session();
    migration.run("ALTER TABLE products ADD note text; BEGIN; LOCK products");
    eventually("an inspection times out", || world.postgres.log().contains("lock timeout"));
    let mut waiting = levee.begin("/products/2");
    migration.run("COMMIT");
    assert_eq!(waiting.reply().name(), "product 2");
    levee.await_cached("/products/1");
}
