//! Starting, being watched, and stopping.

use levee::sandbox::Port;

use crate::harness::*;

#[test]
fn the_admin_listener_reports_health_and_what_was_served() {
    let world = World::new();
    let levee = world.levee("");
    levee.await_gate("products");
    for path in ["/products/1", "/products/1", "/products/1", "/products/5000", "/products/abc", "/made-up/1"]
    {
        levee.get(path);
    }
    levee.admin("/livez").is(200);
    assert_eq!(levee.problem_with("products"), None);

    let requests =
        |status| levee.metric(&format!(r#"levee_requests_total{{resource="products",status="{status}"}}"#));
    assert_eq!([200, 404, 400].map(requests), [3.0, 1.0, 1.0]);
    assert_eq!(levee.metric(r#"levee_reads_total{resource="products",source="local"}"#), 2.0);
    assert_eq!(levee.metric("levee_origin_queries_total"), world.loads() as f64);
    assert_eq!(levee.metric("levee_origin_rows_total"), 1.0);

    let page = levee.admin("/metrics").body;
    for name in [
        "levee_request_duration_seconds_bucket",
        "levee_feed_lag_seconds",
        "levee_feed_log_bytes",
        "levee_degraded",
        "levee_refreshes_total",
        "levee_rate_limited_total",
        "levee_audit_mismatches_total",
    ] {
        assert!(page.lines().any(|line| line.starts_with(name)), "{name} is missing from:\n{page}");
    }
    assert!(!page.contains("made-up"), "labels never come from a request");
}

#[test]
fn sigterm_lets_a_request_in_flight_finish_and_exits_cleanly() {
    let world = World::new();
    let (mut levee, relay) = world.relayed_levee("server.drain = '40s'");
    let mut idle = levee.client();
    idle.send("/users/1").is(200);
    relay.hold_replies_with(READ, "product 1");
    let mut reader = levee.begin("/products/1");
    relay.await_held();

    levee.signal(Signal::TERM);
    let readiness = || Client::connect(levee.admin_address()).and_then(|mut admin| admin.try_send("/readyz"));
    eventually("it is no longer ready", || !readiness().is_ok_and(|reply| reply.status == 200));
    assert_eq!(levee.admin("/freshz").problem(503), "not_ready");
    assert!(idle.is_closed_by_server());
    relay.restore();

    assert_eq!(reader.reply().name(), "product 1");
    assert!(levee.await_exit().success());
}

#[test]
fn a_stuck_request_delays_the_exit_no_longer_than_the_drain() {
    let world = World::with_redis();
    let (mut levee, relay) = world.relayed_levee("server.drain = '500ms'\ndatabase.timeout = '10m'");
    relay.hold_replies_with(READ, "product 1");
    let _reader = levee.begin("/products/1");
    relay.await_held();
    relay.partition(ALL);
    world.redis().freeze().unwrap();

    levee.signal(Signal::TERM);
    assert!(levee.await_exit().success());
}

#[test]
fn a_bad_config_is_a_message_that_names_the_cause() {
    let nowhere = Port::reserve().unwrap();
    let config = || Config::new(&format!("postgres://app@{}/app", nowhere.address()));
    config().with("cache.tll = '5m'").run(&["serve"]).fails_with(&["tll"]);
    config().with("cache.ttl = 'soon'").run(&["serve"]).fails_with(&["ttl"]);
    config().with("cache.jitter = 7.0").run(&["serve"]).fails_with(&["jitter"]);
    config().with("cache.ttl = = 1").run(&["serve"]).fails_with(&["line"]);
    config().without("resources.users.read").run(&["serve"]).fails_with(&["users", "read"]);
    config().without("database").run(&["serve"]).fails_with(&["DATABASE_URL"]);
    run(&["serve", "--config", "absent.toml"], &[]).fails_with(&["absent.toml"]);
}

#[test]
fn a_config_that_does_not_fit_the_database_names_what_is_missing() {
    let world = World::new();
    let serve = |toml| Levee::spawn(world.config().without("resources.products").with(toml), &[]).fails();
    assert!(serve("resources.users.table = 'people'").contains("people"));
    assert!(serve("resources.users.columns = ['id', 'nickname']").contains("nickname"));
}

#[test]
fn a_port_in_use_is_a_message_that_names_it() {
    let world = World::new();
    let levee = world.levee("");
    levee.run(&["serve"]).fails_with(&["in use", "listen"]);
}

#[test]
fn the_environment_overrides_the_file() {
    let world = World::with_redis();
    let (database, redis) = (world.postgres.url(), world.redis().url());
    let variables = [
        ("DATABASE_URL", database.as_str()),
        ("REDIS_URL", redis.as_str()),
        ("LEVEE_RESOURCES__USERS__MIN_ID", "5"),
        ("LEVEE_PORT", "tcp://set-by-kubernetes"),
    ];
    let config =
        world.config().without("database.url").without("redis.url").with("resources.users.min_id = 1");
    let levee = Levee::start_with(config, &variables);
    levee.get("/users/4").problem(400);
    levee.get("/users/5").is(200);
    eventually("the row is in Redis", || entry_key(world.redis(), 5).is_some());
    assert!(!levee.log().contains(world.postgres.password()));
}
