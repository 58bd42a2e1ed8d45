//! A change drops an entry only if it is to a column that the resource reads, with one trigger for a table.

use crate::harness::*;

const TRIGGERS: &str = "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'products'::regclass";
const LOGGED: &str = "SELECT count(*) FROM levee.changes";

/// A config with one resource, `/part`, which serves these columns of `products`.
fn serving(world: &World, columns: &str) -> Config {
    let part = format!("[resources.part]\ntable = 'products'\ncolumns = [{columns}]\nread = 'public'");
    world.config().without("resources.products").without("resources.users").with(&part)
}

/// Runs `sql`, and says which of `paths` lost their entries by it.
fn dropped_by<'a>(world: &World, levee: &Levee, sql: &str, paths: &[&'a str]) -> Vec<&'a str> {
    for path in paths {
        levee.strict(path);
        levee.await_cached(path);
    }
    world.sql(sql);
    let is_kept = |path: &str| matches!(levee.strict(path).source(), Source::Local | Source::Bloom);
    paths.iter().copied().filter(|path| !is_kept(path)).collect()
}

#[test]
fn resources_on_one_table_share_a_trigger_and_a_log_row_and_each_hears_of_its_own_columns() {
    let world = World::new();
    world.sql(
        "ALTER TABLE products ADD views int DEFAULT 0, ADD sku text UNIQUE, ADD is_listed bool DEFAULT true",
    );
    world.sql("UPDATE products SET sku = 'a/%' || id");
    let levee = Levee::start(serving(&world, "'name'").with(
        "[resources.prices]\ntable = 'products'\nkey = 'sku'\ncolumns = ['price']\nwhere = 'is_listed'\nread = 'public'",
    ));
    assert_eq!(world.number(TRIGGERS), 1);
    let (name, price) = ("/part/1", "/prices/a%2F%251");
    for (change, dropped, rows) in [
        ("views = 1", &[][..], 0),
        ("name = name, price = price", &[], 0),
        ("name = 'new'", &[name], 1),
        ("price = 1, views = 2", &[price], 1),
        ("name = 'newer', price = 2", &[name, price], 1),
        ("is_listed = false", &[price], 1),
    ] {
        let (before, sql) = (world.number(LOGGED), format!("UPDATE products SET {change} WHERE id = 1"));
        assert_eq!(dropped_by(&world, &levee, &sql, &[name, price, "/part/2"]), dropped, "{change}");
        assert_eq!(world.number(LOGGED) - before, rows, "{change}");
    }
}

#[test]
fn a_view_hears_of_the_columns_that_it_joins_filters_and_shows_and_of_no_others() {
    let world = World::new();
    world.sql(
        "CREATE TABLE brands (brand int PRIMARY KEY, title text, rank int, seen int);
         INSERT INTO brands VALUES (1, 'Acme', 1, 0); ALTER TABLE products ADD brand int DEFAULT 1;
         CREATE VIEW ranked AS SELECT brand, title FROM brands WHERE rank > 0;
         CREATE VIEW cards AS SELECT id, name, title FROM products LEFT JOIN ranked USING (brand)",
    );
    let levee = Levee::start(serving(&world, "'stock'").with(
        "[resources.cards]\ncolumns = ['name', 'title']\nread = 'public'
         depends_on = [{ table = 'products', column = 'id' }, { table = 'brands' }]",
    ));
    let cards = ["/cards/1", "/cards/2"];
    for (change, dropped) in [
        ("brands SET seen = 1", &[][..]),
        ("brands SET title = title", &[]),
        ("products SET stock = 1", &[]),
        ("products SET brand = 2 WHERE id = 1", &cards[..1]),
        ("brands SET title = 'Apex'", &cards[1..]),
        ("brands SET rank = 0", &cards[1..]),
        ("brands SET brand = 2", &cards),
    ] {
        assert_eq!(dropped_by(&world, &levee, &format!("UPDATE {change}"), &cards), dropped, "{change}");
    }
}

#[test]
fn a_whole_row_reads_every_column_even_one_that_comes_later() {
    let world = World::new();
    world.sql(
        "CREATE VIEW documents AS SELECT id, to_jsonb(p) AS document FROM products p;
         CREATE FUNCTION is_shown(users) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1.password_hash <> $$$$';
         CREATE VIEW shown AS SELECT id, name FROM users WHERE is_shown(users)",
    );
    let levee = Levee::start(serving(&world, "'name'").with(
        "[resources.documents]\ncolumns = ['document']\nread = 'public'\ndepends_on = [{ table = 'products', column = 'id' }]
         [resources.shown]\ncolumns = ['name']\nread = 'public'\ndepends_on = [{ table = 'users', column = 'id' }]",
    ));
    world.sql("ALTER TABLE products ADD note text");
    let paths = ["/documents/1", "/documents/2", "/part/1", "/shown/1"];
    let sql =
        "UPDATE products SET note = 'new' WHERE id = 1; UPDATE users SET password_hash = '' WHERE id = 1";
    assert_eq!(dropped_by(&world, &levee, sql, &paths), ["/documents/1", "/shown/1"]);
    assert_eq!(levee.get("/documents/1").json()["document"]["note"], "new");
}

#[test]
fn a_change_that_equality_would_miss_is_seen_and_a_large_value_counts_as_changed() {
    let world = World::new();
    world.sql(
        "ALTER TABLE products ADD amount numeric DEFAULT 1.0, ADD spec json DEFAULT '{}', ADD note text, ADD views int,
         ADD twice int GENERATED ALWAYS AS (stock * 2) STORED",
    );
    let levee = Levee::start(serving(&world, "'amount', 'spec', 'note', 'twice'"));
    let large = "note = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 1000) n)";
    for change in
        ["amount = 1.00", "spec = '{ }'", "note = ''", "note = NULL", "stock = 1", large, "views = 1"]
    {
        let sql = format!("UPDATE products SET {change} WHERE id = 1");
        assert_eq!(dropped_by(&world, &levee, &sql, &["/part/1"]), ["/part/1"], "{change}");
    }
}

#[test]
fn a_grant_on_the_schema_drops_nothing() {
    let world = World::new();
    let levee = world.levee("");
    let grant = "CREATE ROLE analyst; GRANT USAGE ON SCHEMA public TO analyst";
    assert!(dropped_by(&world, &levee, grant, &["/products/1"]).is_empty());
}

#[test]
fn a_column_is_cached_only_once_no_writer_is_open_that_could_have_changed_it_unlogged() {
    let world = World::with_redis();
    let names = Levee::start(serving(&world, "'name'"));
    let mut open = world.session();
    open.run("BEGIN; UPDATE products SET stock = 7 WHERE id = 1");
    let stocks = Levee::start(serving(&world, "'stock'"));
    assert!((0..3).all(|_| stocks.get("/part/1").source() == Source::Postgres));
    names.await_cached("/part/1");
    open.run("COMMIT");
    stocks.await_cached("/part/1");
    assert_eq!(stocks.get("/part/1").json()["stock"], 7);

    // The first gateway has taken nothing away from the second, and the other way round.
    let names = Levee::start(names.config.clone());
    assert_eq!(dropped_by(&world, &stocks, "UPDATE products SET stock = 8", &["/part/1"]).len(), 1);
    assert_eq!(dropped_by(&world, &names, "UPDATE products SET stock = 9", &["/part/1"]).len(), 0);
    assert_eq!(dropped_by(&world, &names, "UPDATE products SET name = 'x'", &["/part/1"]).len(), 1);
    assert_eq!(world.number(TRIGGERS), 1);
}

#[test]
fn check_notes_what_the_config_has_stopped_using_and_prune_removes_it() {
    let world = World::new();
    let wide = world.levee("");
    wide.await_cached("/products/1");
    let manual = Levee::start(world.config().with("database.auto_migrate = false"));
    drop(wide);

    let narrow = serving(&world, "'name'");
    let notes = narrow.run(&["check"]).succeeds();
    assert!(
        ["on users", "columns that are captured on public.products", "--prune"]
            .iter()
            .all(|part| notes.contains(part)),
        "{notes}"
    );
    narrow.run(&["migrate"]).succeeds();
    manual.await_cached("/users/1");

    world.sql(&narrow.run(&["migrate", "--prune", "--print"]).succeeds());
    assert!(!narrow.run(&["check"]).succeeds().contains("--prune"));
    assert_eq!(world.number("SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'levee%'"), 1);
    world.sql("UPDATE products SET stock = 1; UPDATE users SET name = 'x'");
    assert_eq!(world.number(LOGGED), 0);
    // A gateway that still wants the columns stops caching them.
    assert_eq!(manual.strict("/products/1").json()["stock"], 1);
    eventually("it says why", || {
        manual.problem_with("products").is_some_and(|cause| cause.contains("lacks a column"))
    });

    world.config().run(&["migrate"]).succeeds();
    assert!(narrow.run(&["migrate", "--prune"]).succeeds().contains("Removed the trigger"));
    assert!(!narrow.run(&["check"]).succeeds().contains("--prune"));
    world.sql(&narrow.run(&["uninstall", "--print"]).succeeds());
    assert_eq!(world.sql("SELECT to_regnamespace('levee')"), "");
}

#[test]
fn a_function_that_someone_has_edited_is_not_believed() {
    let world = World::new();
    world.config().run(&["migrate"]).succeeds();
    let levee = world.levee("database.auto_migrate = false");
    levee.await_cached("/products/1");
    world.sql(
        "SELECT replace(pg_get_functiondef(tgfoid), 'IF changed', 'IF true OR changed') FROM pg_trigger
         WHERE tgrelid = 'products'::regclass \\gexec
         UPDATE products SET name = 'unlogged' WHERE id = 1",
    );
    levee.shows("/products/1", |reply| reply.name() == "unlogged");
    eventually("it says why", || levee.problem_with("products").is_some());
}

#[test]
fn a_columns_name_stays_text_in_the_function() {
    let world = World::new();
    let name = "$levee$ \"'\n-- {x} $levee_$";
    let quoted = format!("\"{}\"", name.replace('"', "\"\""));
    world.sql(&format!("ALTER TABLE products ADD {quoted} int"));
    let levee = Levee::start(serving(&world, &json!(name).to_string()));
    let sql = format!("UPDATE products SET {quoted} = 1 WHERE id = 1");
    assert_eq!(dropped_by(&world, &levee, &sql, &["/part/1", "/part/2"]), ["/part/1"]);
}

#[test]
fn a_value_that_another_reader_has_logged_may_change_its_type() {
    let world = World::new();
    world.sql("ALTER TABLE products ADD code int UNIQUE; UPDATE products SET code = id");
    serving(&world, "'name'").with("resources.part.key = 'code'").run(&["migrate"]).succeeds();
    serving(&world, "'name'").run(&["migrate"]).succeeds();
    let levee = Levee::start(serving(&world, "'name'").with("database.auto_migrate = false"));
    world.sql("ALTER TABLE products ALTER code TYPE text USING code || '/A'");
    for name in ["first", "second", "third"] {
        world.sql(&format!("UPDATE products SET name = '{name}' WHERE id = 1"));
        assert_eq!(levee.strict("/part/1").name(), name);
        std::thread::sleep(std::time::Duration::from_millis(200));
        levee.get("/part/1");
    }
}

#[test]
fn a_function_that_has_lost_its_rights_or_its_date_style_is_repaired() {
    let world = World::new();
    world.sql("CREATE TABLE days (id date PRIMARY KEY)");
    let _levee = world.levee("[resources.days]\ncolumns = ['id']\nread = 'public'");
    let function = world.sql("SELECT tgfoid::regprocedure FROM pg_trigger WHERE tgrelid = 'days'::regclass");
    let is_sound = format!(
        "SELECT prosecdef AND proconfig IS NOT NULL FROM pg_proc WHERE oid = '{function}'::regprocedure"
    );
    for damage in ["SECURITY INVOKER", "RESET ALL"] {
        world.sql(&format!("ALTER FUNCTION {function} {damage}"));
        eventually("it is repaired", || world.sql(&is_sound) == "t");
    }
}

#[test]
fn a_table_that_becomes_a_partition_of_its_successor_is_cached_again() {
    let world = World::new();
    world.sql("CREATE TABLE events (id int PRIMARY KEY, name text); INSERT INTO events VALUES (1, 'old')");
    let levee = world.levee("[resources.events]\ncolumns = ['name']\nread = 'public'");
    world.sql(
        "BEGIN; ALTER TABLE events RENAME TO old; CREATE TABLE events (LIKE old INCLUDING ALL) PARTITION BY RANGE (id);
         ALTER TABLE events ATTACH PARTITION old DEFAULT; COMMIT",
    );
    levee.strict("/events/1");
    levee.await_cached("/events/1");
}
