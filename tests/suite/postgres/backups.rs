//! A database with Levee in it can be dumped and restored like any other, and then serves.

use std::process::Command;

use levee::sandbox::postgres_program;
use tempfile::NamedTempFile;

use crate::harness::*;

/// Runs one of Postgres's programs, and asserts that it has nothing to complain of.
#[track_caller]
fn succeeds(program: &str, arguments: &[&str]) {
    let output =
        clean(Command::new(postgres_program(program).unwrap()), &[]).args(arguments).output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && complaints.is_empty(), "{program}: {complaints}");
}

#[track_caller]
fn dump(url: &str, options: &[&str]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    succeeds("pg_dump", &[&["--dbname", url, "--file", path(&file)], options].concat());
    file
}

#[track_caller]
fn run_script(url: &str, script: &NamedTempFile) {
    succeeds("psql", &["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", path(script), url]);
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

/// Creates a database, and returns the superuser's URL for it.
fn new_database(world: &World, name: &str) -> String {
    world.sql(&format!("CREATE DATABASE {name}"));
    format!("{}{name}", world.postgres.url().strip_suffix("postgres").unwrap())
}

fn assert_serves_and_writes(levee: &Levee, name: &str) {
    let write = Request::new("POST", "/products").authorised().header("Idempotency-Key", name);
    let mut created = None;
    eventually("a write is taken", || {
        created =
            Some(levee.send(write.clone().json(json!({ "name": name })))).filter(|reply| reply.status != 503);
        created.is_some()
    });
    let created = created.unwrap().is(201);
    let path = created.header("location").unwrap();
    levee.await_cached(path);
    assert_eq!(levee.get(path).name(), name);
}

#[test]
fn the_databases_owner_can_dump_what_an_admin_installed() {
    let world = World::new();
    world.sql(
        "DROP EXTENSION pg_stat_statements; DROP SCHEMA stats; CREATE ROLE shop LOGIN;
         ALTER DATABASE postgres OWNER TO shop; ALTER TABLE products OWNER TO shop; ALTER TABLE users OWNER TO shop",
    );
    world.config().run(&["migrate"]).succeeds();
    dump(&world.postgres.url_for("shop", "postgres"), &[]);
}

#[test]
fn every_kind_of_dump_restores_elsewhere_and_then_serves() {
    let world = World::new();
    assert_serves_and_writes(&world.levee(""), "original");
    let kinds: [&[&[&str]]; 5] = [
        &[&[]],
        &[&["--schema-only"]],
        &[&["--schema-only"], &["--data-only"]],
        &[&["--no-owner", "--no-privileges", "--no-comments", "--no-unlogged-table-data"]],
        &[&["--exclude-schema=stats", "--exclude-table-data=levee.*"]],
    ];
    for (number, dumps) in kinds.into_iter().enumerate() {
        let url = new_database(&world, &format!("copy{number}"));
        for options in dumps {
            if options.contains(&"--exclude-schema=stats") {
                world.postgres.psql_in(&format!("copy{number}"), "CREATE SCHEMA stats").unwrap();
            }
            run_script(&url, &dump(&world.postgres.url(), options));
        }
        let config = world.config().set("database.url", url).with("database.auto_migrate = false");
        config.run(&["check"]).succeeds();
        assert_serves_and_writes(&Levee::start(config), "copied");
    }
}

#[test]
fn staging_that_is_made_from_the_schema_alone_queues_writes() {
    let world = World::with_redis_arguments(&["--appendonly", "yes"]);
    world.config().run(&["migrate"]).succeeds();
    let url = new_database(&world, "staging");
    run_script(&url, &dump(&world.postgres.url(), &["--schema-only"]));
    let levee =
        Levee::start(world.config().set("database.url", url).with("resources.products.write = 'behind'"));
    levee.write("POST", "/products", json!({ "name": "staged" })).is(202);
    eventually("it is applied", || levee.get("/products/1").name() == "staged");
}

#[test]
fn a_restore_over_the_database_succeeds_beside_a_gateway() {
    let world = World::new();
    // Its data and its index each take a while to restore, which gives a gateway the time to interfere.
    world.sql(
        "CREATE FUNCTION slowly(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1.2); RETURN 1; END';
         CREATE TABLE waits (n int CHECK (slowly(n) > 0)); CREATE INDEX ON waits (slowly(n)); INSERT INTO waits VALUES (1)",
    );
    let (url, mut levee) = (world.postgres.url(), world.levee(""));
    let (archive, script) = (dump(&url, &["--format=custom"]), dump(&url, &["--clean"]));
    let restores: [(&str, &dyn Fn()); 2] = [
        ("pg_restore", &|| {
            succeeds("pg_restore", &["--clean", "--jobs=2", "--dbname", &url, path(&archive)])
        }),
        ("psql", &|| run_script(&url, &script)),
    ];
    for (program, restore) in restores {
        levee.write("PATCH", "/products/1", json!({ "name": "after the dump" })).is(200);
        levee.await_cached("/products/1");
        restore();
        levee.shows("/products/1", |reply| reply.name() == "product 1");
        assert_serves_and_writes(&levee, program);
    }
    world.config().run(&["check"]).succeeds();
    levee.restart();
    assert_serves_and_writes(&levee, "restarted");
}

#[test]
fn another_databases_data_can_be_restored_into_one_that_is_served() {
    let (production, staging) = (World::new(), World::new());
    assert_serves_and_writes(&production.levee(""), "production");
    let mut levee = staging.levee("");
    levee.await_cached("/products/1");
    staging.sql("TRUNCATE products, users");
    run_script(&staging.postgres.url(), &dump(&production.postgres.url(), &["--data-only"]));
    levee.shows("/products/1001", |reply| reply.name() == "production");
    staging.config().run(&["check"]).succeeds();
    levee.restart();
    assert_serves_and_writes(&levee, "staging");
}

#[test]
fn a_restore_that_stopped_half_way_is_named_and_migrate_finishes_it() {
    let world = World::new();
    world.config().run(&["migrate"]).succeeds();
    let url = new_database(&world, "half");
    run_script(&url, &dump(&world.postgres.url(), &["--section=pre-data", "--section=data"]));
    let keys = "ALTER TABLE products ADD PRIMARY KEY (id); ALTER TABLE users ADD PRIMARY KEY (id)";
    world.postgres.psql_in("half", keys).unwrap();
    let config = world.config().set("database.url", url);
    config.run(&["check"]).fails_with(&["restore", "levee migrate"]);
    assert!(Levee::spawn(config.clone(), &[]).fails().contains("restore"));
    config.run(&["migrate"]).succeeds();
    assert_serves_and_writes(&Levee::start(config), "finished");
}
