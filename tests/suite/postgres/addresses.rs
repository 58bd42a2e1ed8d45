//! The ways to write where Postgres and Redis are. Each parameter takes effect or is refused by name.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use levee::sandbox::Home;

use crate::harness::*;

fn serves(world: &World, address: &str, variables: &[(&str, &str)]) -> Levee {
    let levee = Levee::start_with(world.config().set("database.url", address), variables);
    assert_product(&levee, 1);
    levee
}

/// Runs `check` with one more parameter in the database's URL.
fn check_with(world: &World, parameter: &str) -> Finished {
    world.config().set("database.url", format!("{}?{parameter}", world.postgres.url())).run(&["check"])
}

#[test]
fn keywords_and_values_are_an_address_for_serve_and_init() {
    let world = World::new();
    let (port, password) = (world.postgres.port(), world.postgres.password());
    let address = format!("host=127.0.0.1 port = {port} user=postgres password='{password}' dbname=postgres");
    serves(&world, &address, &[]);
    assert!(
        run(&["init", "products"], &[("DATABASE_URL", &address)]).succeeds().contains("[resources.products]")
    );
}

#[test]
fn a_unix_socket_is_an_address() {
    let mut world = World::new();
    let folder = world.postgres.home().path().display().to_string();
    let access = "local all all scram-sha-256\nhost all all 127.0.0.1/32 scram-sha-256\n";
    world.postgres.home().write("data/pg_hba.conf", access).unwrap();
    world.postgres.configure(&[("unix_socket_directories", &folder)]).unwrap();
    world.postgres.start_again().unwrap();
    let (port, password) = (world.postgres.port(), world.postgres.password());
    for address in [
        format!("postgresql://postgres:{password}@/postgres?host={folder}&port={port}&sslmode=require"),
        format!("postgresql://postgres:{password}@{}:{port}/postgres", folder.replace('/', "%2F")),
    ] {
        let _levee = serves(&world, &address, &[]);
        assert!(world.connections("levee", "client_addr IS NULL") > 0);
        assert_eq!(world.connections("levee", "client_addr IS NOT NULL"), 0);
    }
}

#[test]
fn of_several_hosts_the_writable_one_is_used() {
    let world = World::new();
    let (replica, password) = (world.postgres.replica().unwrap(), world.postgres.password());
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", replica.port(), world.postgres.port());
    serves(
        &world,
        &format!("postgres://postgres:{password}@{hosts}/postgres?target_session_attrs=read-write"),
        &[],
    );
}

#[test]
fn the_pg_variables_and_the_password_file_fill_in_what_is_left_out() {
    let (world, home) = (World::new(), Home::new("passwords").unwrap());
    let (port, password) = (world.postgres.port().to_string(), world.postgres.password());
    let place =
        [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "postgres"), ("PGDATABASE", "postgres")];
    serves(&world, "postgres://", &[&place[..], &[("PGPASSWORD", password)]].concat());

    let lines = format!("elsewhere:*:*:*:wrong\n127.0.0.1:{port}:postgres:postgres:{password}\n");
    fs::set_permissions(home.write(".pgpass", lines).unwrap(), Permissions::from_mode(0o600)).unwrap();
    // With keepalives, Levee opens the socket itself. The password must still be that host's.
    let address = format!("postgres://postgres@127.0.0.1:{port}/postgres?keepalives_idle=30");
    serves(&world, &address, &[("HOME", home.path().to_str().unwrap())]);
}

#[test]
fn a_parameter_that_cannot_take_effect_is_refused_by_name() {
    let world = World::new();
    let refusals: [(&str, &[&str]); 9] = [
        ("schema=tenant", &["schema", "SCHEMA.TABLE"]),
        ("ssl=true", &["TLS"]),
        ("ssl=true&sslmode=disable", &["ssl contradicts sslmode"]),
        ("sslmdoe=require", &["sslmdoe"]),
        ("sslmode=sure", &["sslmode must be"]),
        ("sslcrl=revoked.pem", &["sslcrl"]),
        ("channel_binding=require", &["channel_binding", "verify-full"]),
        ("target_session_attrs=standby", &["target_session_attrs", "primary"]),
        ("sslmode=verify-full&sslrootcert=missing.pem", &["sslrootcert"]),
    ];
    for (parameter, words) in refusals {
        let message = check_with(&world, parameter).fails_with(words);
        assert!(!message.contains(world.postgres.password()));
    }
    let url = format!("{}?schema=tenant", world.postgres.url());
    run(&["init", "products"], &[("DATABASE_URL", &url)]).fails_with(&["schema"]);
    check_with(&world, "gssencmode=disable&channel_binding=prefer&client_encoding=utf8").succeeds();
}

#[test]
fn options_and_an_application_name_reach_postgres() {
    let world = World::new();
    world.sql(
        "CREATE SCHEMA tenant; CREATE TABLE tenant.products (LIKE products INCLUDING ALL);
         INSERT INTO tenant.products (id, name) VALUES (1, 'of the tenant')",
    );
    let url =
        format!("{}?options=-c%20search_path%3Dtenant,public&application_name=shop", world.postgres.url());
    let levee = Levee::start(world.config().set("database.url", url));
    assert_eq!(levee.get("/products/1").name(), "of the tenant");
    assert!(world.connections(READ, "application_name LIKE '% shop'") > 0);
}

#[test]
fn connect_timeout_bounds_the_wait_for_a_silent_host() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://app@{}/shop?connect_timeout=1", silent.local_addr().unwrap());
    Config::new(&url).set("database.timeout", "5s").run(&["check"]).fails_with(&["connect_timeout"]);
}

#[test]
fn a_password_that_breaks_the_url_gets_a_hint_and_is_not_quoted() {
    for url in ["postgres://app:hunter2/x@127.0.0.1/shop", "postgres://app:12/hunter2@127.0.0.1/shop"] {
        let message = Config::new(url).run(&["check"]).fails_with(&["database.url", "%2F"]);
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn no_part_of_a_redis_url_is_ignored() {
    let world = World::with_redis();
    let with = |url: String| world.config().set("redis.url", url);
    let url = world.redis().url();
    for (url, named) in [
        (format!("{url}?db=2"), "parameter db"),
        (format!("{url}?ssl_cert_reqs=none"), "ssl_cert_reqs"),
        (format!("{url}?sentinelServiceName=cache"), "redis-sentinel://"),
        (url.replace("redis://", "redis+tls://"), "rediss"),
        (url.replace("redis://", "redis://hush@"), "no password"),
        (url.replace("redis://", "redis-cluster://") + "/2", "database 0"),
    ] {
        with(url.clone()).run(&["check"]).fails_with(&["redis.url", named]);
        assert!(Levee::spawn(with(url), &[]).fails().contains(named));
    }
    // This Redis speaks no TLS.
    with(format!("{url}?ssl=true")).run(&["check"]).fails_with(&["Redis does not answer"]);
}
