//! From `DATABASE_URL` to a served table and back: init, check, migrate, verify, ready and uninstall.

use levee::sandbox::postgres_program;

use crate::harness::*;
use crate::postgres::host::as_gateway;

fn schema_dump(world: &World) -> String {
    let dump = std::process::Command::new(postgres_program("pg_dump").unwrap())
        .arg("-s")
        .arg(world.postgres.url())
        .output()
        .unwrap();
    assert!(dump.status.success());
    // `\restrict` lines carry a random key.
    String::from_utf8(dump.stdout)
        .unwrap()
        .lines()
        .filter(|line| !line.starts_with('\\'))
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn init_and_one_edit_serve_a_table_without_its_secrets() {
    let world = World::new();
    let variables = [("DATABASE_URL", &*world.postgres.url())];
    let printed = run(&["init", "users"], &variables).succeeds();
    assert!(!printed.contains(world.postgres.password()));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &printed).unwrap();
    run(&["check", "--config", file.path().to_str().unwrap()], &variables)
        .fails_with(&["resources.users.read"]);

    let edited = printed.replace("# read = ", "read = ");
    let settings =
        edited.lines().map(|line| line.split('#').next().unwrap().trim()).collect::<Vec<_>>().join("\n");
    let levee = Levee::start(world.config().without("resources").with(&settings));
    assert_eq!(levee.get("/users/1").json(), json!({ "id": 1, "name": "user 1", "email": "1@example.com" }));

    world.sql("CREATE TABLE pairs (a int, b float, PRIMARY KEY (a, b))");
    run(&["init", "pairs"], &variables).fails_with(&["no unique index"]);
    run(&["init", "absent"], &variables).fails_with(&["absent"]);
    run(&["init", "users"], &[]).fails_with(&["DATABASE_URL"]);
}

#[test]
fn check_lists_every_fault_and_changes_nothing() {
    let mut world = World::with_redis();
    let before = schema_dump(&world);
    world.config().with("resources.users.where = 'id > 0'").run(&["check"]).succeeds();
    world.redis_mut().kill();
    let faulty = world.config().with("resources.users.columns = ['nmae']\nresources.products.key = 'name'");
    faulty.run(&["check"]).fails_with(&[
        "\"nmae\"",
        "CREATE UNIQUE INDEX",
        "Redis does not answer",
        "3 faults",
    ]);
    assert_eq!(schema_dump(&world), before);
}

#[test]
fn a_role_that_owns_nothing_serves_and_writes_after_a_dba_runs_the_printed_sql() {
    let mut world = World::new();
    world.sql("CREATE SEQUENCE numbers START 5000; ALTER TABLE products ALTER id DROP IDENTITY, ALTER id SET DEFAULT nextval('numbers')");
    let config = as_gateway(&world).with("feed.retention = '300ms'");
    config
        .run(&["check"])
        .fails_with(&["GRANT SELECT (email, id, name) ON public.users TO gateway;", "migrate --print"]);
    assert!(Levee::spawn(config.clone(), &[]).fails().contains("GRANT"));

    world.sql(&config.run(&["migrate", "--print"]).succeeds());
    config.run(&["check"]).succeeds();
    let levee = Levee::start(config);
    levee
        .send(
            Request::new("POST", "/products")
                .authorised()
                .header("Idempotency-Key", "k")
                .json(json!({ "name": "new" })),
        )
        .is(201);
    levee.write("POST", "/products/5000/stock/decrement", json!({})).is(200);
    levee.send(Request::new("DELETE", "/products/5000").authorised().header("If-Match", "*")).is(204);
    levee.run(&["purge", "users"]).succeeds();
    eventually("the log is pruned", || world.number("SELECT count(*) FROM levee.changes") == 0);
    world.postgres.crash().unwrap();
    world.postgres.start_again().unwrap();
    eventually("it caches after a crash", || {
        levee.get("/users/1").header("cache-status") == Some("levee; hit; detail=local")
    });
}

#[test]
fn an_owner_that_is_no_superuser_installs_by_itself_unless_row_security_binds_it() {
    let world = World::new();
    let config = as_gateway(&world);
    world.sql("CREATE SCHEMA levee AUTHORIZATION gateway; ALTER TABLE users OWNER TO gateway; ALTER TABLE products OWNER TO gateway");
    assert!(
        Levee::spawn(config.clone().with("database.auto_migrate = false"), &[])
            .fails()
            .contains("levee migrate")
    );
    let levee = Levee::start(config.clone());
    levee.get("/users/1").is(200);
    assert_eq!(levee.get("/users/1").source(), Source::Local);

    world.sql("ALTER TABLE users ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    levee.refuses("/users/1");
    eventually("it is refused", || {
        levee.problem_with("users").is_some_and(|cause| cause.contains("Row security"))
    });
    levee.get("/users/1").problem(503);
    config.run(&["check"]).fails_with(&["Row security"]);
}

#[test]
fn migrate_grants_to_the_role_that_will_serve() {
    let world = World::new();
    let config = as_gateway(&world);
    world.sql("GRANT ALL ON products, users TO gateway");
    world.config().run(&["migrate"]).succeeds();
    config.run(&["check"]).fails_with(&["GRANT USAGE ON SCHEMA levee"]);
    world.config().run(&["migrate", "--role", "gateway"]).succeeds();
    assert_product(&Levee::start(config), 1);
}

#[test]
fn after_uninstall_the_schema_is_as_before() {
    let world = World::with_redis();
    world.sql("CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY HASH (id); CREATE TABLE part PARTITION OF parts FOR VALUES WITH (MODULUS 1, REMAINDER 0)");
    let before = schema_dump(&world);
    assert_product(&world.levee("[resources.parts]\ncolumns = ['id']\nread = 'public'"), 1);
    assert_ne!(schema_dump(&world), before);
    for _ in 0..2 {
        world.config().run(&["uninstall"]).succeeds();
        assert_eq!(schema_dump(&world), before);
    }
}

#[test]
fn uninstall_takes_back_the_rights_that_the_script_granted_and_no_others() {
    let world = World::new();
    let config = as_gateway(&world).with(
        r#"resources.odd = { table = "Odd Shop.a$levee$b", columns = ["id", "x), 'y"], read = "public" }"#,
    );
    world.sql(
        r#"CREATE SEQUENCE numbers START 5000; ALTER TABLE products ALTER id DROP IDENTITY, ALTER id SET DEFAULT nextval('numbers');
           CREATE SCHEMA "Odd Shop"; CREATE TABLE "Odd Shop"."a$levee$b" (id int PRIMARY KEY, "x), 'y" text);
           GRANT SELECT (name, password_hash) ON users TO gateway; GRANT SELECT, TRUNCATE ON products TO gateway"#,
    );
    let before = schema_dump(&world);
    for is_printed in [false, true] {
        // The second script adds to what the first has granted.
        for config in [config.clone().with("resources.users.columns = ['name']"), config.clone()] {
            world.sql(&config.run(&["migrate", "--print"]).succeeds());
        }
        world.config().run(&["migrate"]).succeeds();
        config.run(&["check"]).succeeds();
        if is_printed {
            let installed = schema_dump(&world);
            let script = config.run(&["uninstall", "--print"]).succeeds();
            assert!(script.contains("REVOKE SELECT (email, id) ON public.users FROM gateway;"), "{script}");
            assert_eq!(schema_dump(&world), installed);
            world.sql(&script);
        } else {
            assert!(world.config().run(&["uninstall"]).succeeds().contains("taken back"));
        }
        assert_eq!(schema_dump(&world), before);
    }
}

#[test]
fn uninstall_names_the_rights_that_its_role_may_not_take_back() {
    let world = World::new();
    let (gateway, owner) = (as_gateway(&world), world.config().set("database.url", world.application_url()));
    world.sql("CREATE SCHEMA shop; ALTER TABLE users SET SCHEMA shop; GRANT USAGE ON SCHEMA shop TO app");
    let [gateway, owner] = [gateway, owner].map(|config| config.set("resources.users.table", "shop.users"));
    owner.run(&["migrate"]).succeeds();
    world.sql(&gateway.run(&["migrate", "--print"]).succeeds());
    owner
        .run(&["uninstall"])
        .fails_with(&["are removed", "run: REVOKE USAGE ON SCHEMA shop FROM gateway;\n"]);
}

#[test]
fn a_schema_from_a_later_release_is_refused() {
    let world = World::new();
    world.config().run(&["migrate"]).succeeds();
    world.sql("ALTER TABLE levee.snapshots RENAME CONSTRAINT version_4 TO version_999");
    assert!(Levee::spawn(world.config(), &[]).fails().contains("later release"));
}

#[test]
fn verify_reports_lasting_differences_and_not_changes_under_way() {
    let world = World::new();
    let levee = world.levee("feed.max_lag = '1s'");
    let busy = |_| drop(world.sql("UPDATE products SET stock = stock + 1 WHERE id > 900"));
    assert!(
        meanwhile(busy, || levee.run(&["verify"]).succeeds())
            .contains("products: 1000 rows compared, 0 differ")
    );

    levee.strict("/users/1").is(200);
    levee.get(batch("products", [7, 8])).is(200);
    world.sql("BEGIN; UPDATE products SET stock = 0 WHERE id = 7; DELETE FROM products WHERE id = 8; DELETE FROM levee.log_1; COMMIT");
    levee.run(&["verify", "products"]).fails_with(&["products/7 differs", "products/8 differs", "2 rows"]);
}

#[test]
fn ready_follows_the_gateway() {
    let world = World::new();
    let mut levee = world.levee("");
    levee.run(&["ready"]).succeeds();
    levee.kill();
    levee.run(&["ready"]).fails_with(&["no gateway answers"]);
}

#[test]
fn completions_know_the_commands_and_wrong_usage_exits_with_2() {
    assert!(run(&["completions", "bash"], &[]).succeeds().contains("uninstall"));
    assert_eq!(run(&["purge"], &[]).code, Some(2));
}
