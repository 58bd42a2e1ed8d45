//! A gateway that starts while Postgres is away waits for it, unless waiting would not help.

use levee::sandbox::Port;

use crate::harness::*;
use crate::postgres::poolers::PgBouncer;

/// Waits until it says that it waits for Postgres, and returns all that it says.
#[track_caller]
fn await_waiting(levee: &Levee) -> String {
    let mut said = String::new();
    eventually("it waits for Postgres", || {
        let reply = Client::connect(levee.admin_address()).and_then(|mut admin| admin.try_send("/readyz"));
        said = reply.map(|reply| reply.body).unwrap_or_default();
        said.contains("waiting for Postgres") && levee.log().contains("waiting for Postgres")
    });
    said
}

#[test]
fn a_gateway_is_alive_and_not_ready_until_postgres_is_back_and_says_why() {
    let mut world = World::new();
    world.postgres.stop().unwrap();
    let mut levee = Levee::spawn(world.config(), &[]);
    for said in [await_waiting(&levee), levee.log()] {
        assert!(said.contains(&world.postgres.port().to_string()) && said.contains("database.url"), "{said}");
        assert!(!said.contains(world.postgres.password()), "{said}");
    }
    let mut admin = Client::connect(levee.admin_address()).unwrap();
    admin.send("/livez").is(200);
    for path in ["/readyz", "/freshz", "/status"] {
        assert_eq!(admin.send(path).problem(503), "not_ready");
    }
    let degraded = r#"levee_degraded{dependency="postgres"}"#;
    assert_eq!(levee.metric(degraded), 1.0);
    assert!(Client::connect(levee.address()).is_err(), "a balancer must be able to go elsewhere");
    levee.run(&["ready"]).fails_with(&["not ready", "waiting for Postgres"]);
    for command in [&["check"][..], &["migrate"], &["purge", "products"]] {
        levee.run(command).fails_with(&["cannot use Postgres"]);
    }

    world.postgres.start_again().unwrap();
    levee.await_ready();
    assert_product(&levee, 1);
    assert_eq!(admin.send("/status").is(200).json()["ready"], true);
    assert_eq!(levee.metric(degraded), 0.0);
}

#[test]
fn a_start_that_loses_postgres_half_way_begins_again() {
    let world = World::new();
    for who in [UPKEEP, FEED] {
        let relay = Relay::to(world.postgres.port());
        // Only an inspection gets the first reply, and only a poll the second.
        relay.hold_replies_with(who, if who == UPKEEP { "price" } else { "" });
        let config = world.config().set("database.url", world.postgres.url_at(relay.port()));
        let mut levee = Levee::spawn(config, &[]);
        relay.await_held();
        relay.refuse(ALL);
        await_waiting(&levee);

        relay.restore();
        levee.await_ready();
        levee.await_cached("/products/1");
        world.sql(&format!("UPDATE products SET name = '{who}' WHERE id = 1"));
        levee.shows("/products/1", |reply| reply.name() == who);
    }
}

#[test]
fn a_gateway_that_finds_only_the_standby_among_its_hosts_waits_for_the_promotion() {
    let mut world = World::new();
    let standby = world.postgres.replica().unwrap();
    world.postgres.stop().unwrap();
    let hosts = format!("@127.0.0.1:{},", standby.port());
    let mut levee =
        Levee::spawn(world.config().set("database.url", world.postgres.url().replace('@', &hosts)), &[]);
    await_waiting(&levee);
    standby.promote().unwrap();
    levee.await_ready();
    assert_product(&levee, 1);
}

#[test]
fn a_signal_ends_a_gateway_whose_postgres_is_silent() {
    let nowhere = Port::reserve().unwrap();
    let silent = std::net::TcpListener::bind(nowhere.address()).unwrap();
    let config =
        Config::new(&format!("postgres://app@{}/app", nowhere.address())).set("database.timeout", "10m");
    let mut levee = Levee::spawn(config, &[]);
    let _unanswered = silent.accept().unwrap();
    levee.admin("/livez").is(200);
    levee.signal(Signal::TERM);
    assert!(levee.await_exit().success());
}

#[test]
fn a_wrong_password_database_or_file_ends_a_start() {
    let mut world = World::new();
    let pooler = PgBouncer::start(&world.postgres, 1, "");
    let fails = |url: String| Levee::spawn(world.config().set("database.url", url), &[]).fails();
    for url in [world.postgres.url(), world.postgres.url_at(pooler.port())] {
        let said = fails(url.replace(world.postgres.password(), "hush-hush"));
        assert!(said.contains("authentication failed") && !said.contains("hush-hush"), "{said}");
        assert!(fails(url + "_absent").contains("postgres_absent"));
    }
    assert!(fails(world.postgres.url() + "?sslmode=require").contains("TLS"));

    world.postgres.stop().unwrap();
    assert!(
        Levee::spawn(world.config().set("redis.url", "redis+tls://127.0.0.1"), &[])
            .fails()
            .contains("rediss")
    );
}
