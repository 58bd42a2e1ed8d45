//! `levee check` lists every fault in one run, and the SQL that it proposes works.

use crate::harness::*;
use crate::postgres::host::as_gateway;
use crate::users::access::guarded;

/// Runs each piece of SQL that `report` proposes, once, and returns how many there were.
fn run_proposals(world: &World, report: &str) -> usize {
    let mut proposals: Vec<_> = report.lines().filter_map(|line| Some(line.split_once("un: ")?.1)).collect();
    proposals.sort_unstable();
    proposals.dedup();
    for sql in &proposals {
        world.sql(sql);
    }
    proposals.len()
}

#[test]
fn faults_of_the_file_the_database_and_redis_are_listed_together() {
    let mut world = World::with_redis();
    world.redis_mut().kill();
    let config = world.config().with(
        "server.max_conections = 5
         server.tls_cert = 'cert.pem'
         server.tls_key = '-----BEGIN hunter2'
         database.pool_size = 'hunter2'
         database.timeout = '0s'
         cache.ttl = 300
         logs.level = 'loud'
         resources.products.colums = ['id']
         resources.products.key = 'name'
         resources.products.jitter = 3
         resources.users.read = 'everyone'
         resources.users.columns = ['nmae']
         resources.orders = { table = 'product', columns = ['id'], read = 'public' }
         resources.unclear = { table = ['users'], columns = ['id'], read = 'public' }",
    );
    let faults = [
        "server.max_conections is not a setting: did you mean `max_connections`?",
        "server.tls_key must be the path of a file",
        "database.pool_size: write a whole number",
        "database.timeout must be from 1ms",
        "cache.ttl: write a duration",
        "logs is not a section: did you mean `log`?",
        r#"log.level: use "error", "warn""#,
        "resources.products.colums is not a setting",
        "resources.products: jitter must be",
        r#"resources.products: the key "name" has no unique index"#,
        "resources.users.read: say who may read",
        r#"resources.users: columns: public.users has no column "nmae". Did you mean "name"?"#,
        r#"resources.orders: there is no table or view "product": did you mean "products"?"#,
        "resources.unclear.table: write one text",
        "Redis does not answer",
    ];
    let report = config.run(&["check"]).fails_with(&faults);
    assert!(
        report.contains(&format!("found {} faults", faults.len())) && !report.contains("hunter2"),
        "{report}"
    );
    // A start names all that is wrong with the file, and goes no further.
    config.run(&["serve"]).fails_with(&faults[..9]);
}

#[test]
fn no_fault_of_a_resource_hides_another() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int, weight float, doc json, n int GENERATED ALWAYS AS (1) STORED);
         ALTER TABLE things ENABLE ROW LEVEL SECURITY",
    );
    let config = as_gateway(&world).without("resources.products").with(
        "[resources.things]
         columns = ['id', 'doc', 'colour']
         read = 'public'
         sort = ['doc']
         filter = ['weight']
         writable = ['n', 'size']
         embed = ['users']",
    );
    let common = [
        r#"no column "colour""#,
        r#"no column "size""#,
        r#""doc" is json, which has no order"#,
        r#""weight" is not among the columns"#,
        r#"Postgres generates "n""#,
        "no foreign key",
        "ON public.things TO gateway",
        "Row security on public.things",
    ];
    config.run(&["check"]).fails_with(&[&common[..], &["CREATE UNIQUE INDEX"]].concat());
    let keyless =
        config.with("resources.things.key = ['di', 'weight']\nresources.things.where = 'height > 0'");
    keyless
        .run(&["check"])
        .fails_with(&[&common[..], &[r#"no column "di""#, "is double precision", "where: column"]].concat());
}

#[test]
fn a_member_rules_faults_are_named_by_its_own_settings() {
    let world = World::new();
    let config = world.config().with(
        "resources.users.read = 'owner'
         resources.users.owner = 'id'
         resources.users.member = { table = 'products', user = 'di', group = 'team' }",
    );
    let user = r#"resources.users.member: user: public.products has no column "di""#;
    let report = config.run(&["check"]).fails_with(&[user, "resources.users.member: group: "]);
    assert_eq!(report.matches("has no column").count(), 2, "{report}");
}

#[test]
fn a_unique_index_is_proposed_only_if_it_can_be_built() {
    let world = World::new();
    world.sql("UPDATE products SET name = 'same' WHERE id < 3");
    let config = world.config().with("resources.products.key = 'name'");
    let report = config.run(&["check"]).fails_with(&["Some rows share a key"]);
    assert_eq!(run_proposals(&world, &report), 0);

    let config = config.set("resources.products.where", "CASE WHEN id > 1\nTHEN true END -- not the first");
    assert_eq!(run_proposals(&world, &config.run(&["check"]).fails_with(&["CREATE UNIQUE INDEX"])), 1);
    config.run(&["check"]).succeeds();
}

#[test]
fn the_sql_of_one_run_mends_every_fault_and_that_of_the_next_adds_every_index() {
    let world = World::new();
    world.sql(
        r#"CREATE ROLE "Gate way" LOGIN; CREATE ROLE viewer; CREATE SCHEMA "My Shop"; SET search_path = "My Shop";
           CREATE TYPE "Size" AS ENUM ('S', 'M');
           CREATE TABLE "Item" (id serial, "order" text, size "Size", tags text[], doc jsonb, words tsvector);
           CREATE TABLE parts (id int, day date) PARTITION BY RANGE (day); CREATE TABLE part PARTITION OF parts DEFAULT;
           CREATE MATERIALIZED VIEW totals AS SELECT 1 AS id;
           CREATE TABLE notes (id int PRIMARY KEY, body text); GRANT SELECT ON notes TO viewer;
           CREATE VIEW own_notes AS TABLE notes;
           CREATE VIEW viewed_notes AS TABLE notes; ALTER VIEW viewed_notes OWNER TO viewer;
           ALTER TABLE notes ENABLE ROW LEVEL SECURITY"#,
    );
    let mut through_a_view = &[][..];
    if world.version() >= 15 {
        world.sql(r#"ALTER VIEW "My Shop".own_notes SET (security_invoker)"#);
        through_a_view =
            &[r#"GRANT SELECT (body, id) ON "My Shop".notes"#, r#"ALTER ROLE "Gate way" BYPASSRLS"#];
    }
    let owner = world.config().with(
        "resources.parts = { table = 'My Shop.parts', columns = ['id', 'day'], read = 'public', sort = ['day'] }
         resources.totals = { table = 'My Shop.totals', columns = ['id'], read = 'public', capture = false }
         resources.own = { table = 'My Shop.own_notes', columns = ['id'], read = 'public', capture = false }
         resources.viewed = { table = 'My Shop.viewed_notes', columns = ['id'], read = 'public', capture = false }
         [resources.items]
         table = 'My Shop.Item'
         columns = ['id', 'order', 'size', 'tags', 'doc']
         read = 'public'
         filter = ['order', 'size', 'tags', 'doc', 'words']
         sort = ['size']
         methods = ['GET', 'POST', 'PATCH', 'DELETE']
         writable = ['order']",
    );
    // The triggers are installed over indexes that are then taken away.
    world.sql(
        r#"SET search_path = "My Shop"; CREATE UNIQUE INDEX a ON "Item" (id); CREATE INDEX b ON parts (id);
           CREATE UNIQUE INDEX c ON totals (id)"#,
    );
    owner.run(&["migrate"]).succeeds();
    world.sql(
        r#"SET search_path = "My Shop"; DROP INDEX a, b, c;
           ALTER TABLE part DISABLE TRIGGER USER; ALTER TABLE "Item" DISABLE TRIGGER USER"#,
    );
    let gateway = owner.set("database.url", world.postgres.url_for("Gate%20way", "postgres"));
    let report = gateway.run(&["check"]).fails_with(&[
        "GRANT USAGE ON SCHEMA levee",
        r#"GRANT USAGE ON SCHEMA "My Shop""#,
        "GRANT USAGE ON SEQUENCE",
        "GRANT DELETE",
        "ALTER ROLE viewer BYPASSRLS",
        r#"CREATE UNIQUE INDEX CONCURRENTLY ON "My Shop"."totals""#,
        r#"CREATE INDEX ON "My Shop"."parts""#,
        r#"ALTER TABLE "My Shop"."parts" ENABLE ALWAYS TRIGGER"#,
    ]);
    assert!(through_a_view.iter().all(|sql| report.contains(sql)), "{report}");
    run_proposals(&world, &report);
    assert_eq!(run_proposals(&world, &gateway.run(&["check"]).succeeds()), 6);
    assert_eq!(run_proposals(&world, &gateway.run(&["check"]).succeeds()), 0);
}

#[test]
fn a_member_table_that_no_trigger_can_follow_is_refused_with_a_way_out() {
    let world = World::new();
    world.sql(
        "CREATE TABLE seats (who bigint, team bigint); CREATE TABLE old_seats () INHERITS (seats);
         CREATE VIEW seen AS TABLE old_seats; CREATE MATERIALIZED VIEW copied AS TABLE old_seats",
    );
    for (table, cause) in
        [("seen", "is a view"), ("copied", "is a materialized view"), ("seats", "inheritance")]
    {
        let member =
            format!("resources.users.member = {{ table = '{table}', user = 'who', group = 'team' }}");
        let report =
            guarded(&world, &member).run(&["check"]).fails_with(&[cause, "Name the table", "1 fault"]);
        assert!(!report.contains("depends_on") && !report.contains("capture"), "{report}");
    }
}

#[test]
fn a_file_can_be_checked_and_reloaded_while_postgres_and_redis_are_down() {
    let mut world = World::with_redis();
    let levee = Levee::start(guarded(&world, ""));
    world.postgres.stop().unwrap();
    world.redis_mut().kill();
    let config = levee.config.clone().with("auth.read_token = 'rotated'\ndatabase.timeout = '1s'");

    let report = config.run(&["check", "--offline"]).succeeds();
    assert!(report.contains("were not tried") && !report.contains("matches its table"), "{report}");
    config.run(&["check"]).fails_with(&["Postgres", "levee check --offline"]);
    for (mistake, named) in
        [("auth.tokn = 'x'", "auth.tokn"), ("server.tls_cert = 'none'\nserver.tls_key = 'none'", "tls_")]
    {
        config.clone().with(mistake).run(&["check", "--offline"]).fails_with(&[named]);
    }
    levee.reload(&config);
    levee.send(Request::get("/users/1").bearer("read-only")).problem(401);
}

#[test]
fn a_configuration_that_serves_nothing_is_refused_wherever_it_would_be_served() {
    let world = World::new();
    let levee = world.levee("");
    let empty = world.config().without("resources");
    let closed = empty.clone().with("[resources.users]\ncolumns = ['id']\nread = 'public'\nmethods = []");
    for (config, way_out) in [(&empty, "levee init"), (&closed, "methods")] {
        let mut started = Levee::spawn(config.clone(), &[]);
        assert!(!started.becomes_ready() && started.log().contains(way_out), "{}", started.log());
        config.run(&["check"]).fails_with(&["nothing to serve", way_out]);
        config.run(&["verify", "--url", &format!("http://{}", levee.address())]).fails_with(&["nothing to"]);
        assert!(levee.try_reload(config).is_some_and(|problem| problem.contains(way_out)));
    }
    assert_product(&levee, 1);

    levee.config.clone().without("resources").run(&["ready"]).succeeds();
    drop(levee);
    for command in ["migrate", "uninstall"] {
        empty.run(&[command]).succeeds();
    }
}
