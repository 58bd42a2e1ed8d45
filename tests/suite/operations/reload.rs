//! SIGHUP applies a new configuration, and no request fails for it.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::harness::*;
use crate::users::access::{SECRET, claims, guarded, sign};

fn with_token(path: &str, token: &str) -> Request {
    Request::get(path).bearer(token)
}

#[test]
fn resources_come_go_and_change_and_the_others_keep_their_entries() {
    let world = World::with_redis();
    world.sql("CREATE TABLE brands (id int PRIMARY KEY, name text); INSERT INTO brands VALUES (1, 'Acme')");
    let levee = world.levee("");
    levee.await_cached("/products/1");
    levee.await_cached("/users/1");
    let mut kept_alive = levee.client();
    kept_alive.send("/brands/1").is(404);

    let brands = "[resources.brands]\ncolumns = ['name']\nread = 'public'";
    levee.reload(&world.config().without("resources.users").with(brands));
    assert_eq!(levee.get("/products/1").source(), Source::Local);
    assert_eq!(kept_alive.send("/brands/1").name(), "Acme");
    assert_eq!(kept_alive.send("/users/1").problem(404), "no_such_route");
    levee.await_cached("/brands/1");
    world.sql("UPDATE brands SET name = 'Apex'; UPDATE users SET name = 'while away'");
    levee.shows("/brands/1", |reply| reply.name() == "Apex");
    assert!(!levee.admin("/metrics").body.contains("levee_resource_vouched{resource=\"users\"}"));

    levee.reload(&world.config());
    assert_eq!(levee.get("/users/1").name(), "while away");
}

#[test]
fn a_narrowed_resource_never_serves_its_old_columns_rows_or_readers() {
    let world = World::with_redis();
    let levee = world.levee("");
    levee.get(batch("users", 1..=3)).is(200);
    // A load of the old columns is still out when the reload comes.
    let (stalled, relay) = world.relayed_levee("");
    relay.hold_replies_with(READ, "4@example.com");
    let mut early = stalled.begin("/users/4");
    relay.await_held();

    let narrow = "resources.users.columns = ['id', 'name']\nresources.users.where = 'id > 1'";
    stalled.reload(&stalled.config.clone().with(narrow));
    relay.restore();
    early.reply().is(200);
    assert_eq!(stalled.get("/users/4").json(), json!({ "id": 4, "name": "user 4" }));

    levee.reload(&world.config().with(narrow));
    levee.get("/users/1").is(404);
    assert_eq!(levee.get("/users/2").json(), json!({ "id": 2, "name": "user 2" }));
    levee.reload(&world.config().with(narrow).with("resources.users.read = 'service'"));
    levee.get("/users/2").problem(401);
    assert_eq!(
        levee.send(with_token("/users/2", TOKEN)).is(200).header("cache-control"),
        Some("private, no-cache")
    );
}

#[test]
fn tokens_and_secrets_are_rotated_through_a_time_when_both_work() {
    let world = World::new();
    let config = guarded(&world, "");
    let levee = Levee::start(config.clone());
    let [old_jwt, new_jwt] =
        [SECRET, "the next secret"].map(|secret| sign(&claims(json!("1"), json!({})), secret));
    let statuses =
        || [TOKEN, "next", &old_jwt, &new_jwt].map(|token| levee.send(with_token("/users/1", token)).status);
    assert_eq!(statuses(), [200, 401, 200, 401]);

    let both = format!("auth.token = ['next', '{TOKEN}']\nauth.jwt_secret = ['the next secret', '{SECRET}']");
    levee.reload(&config.clone().with(&both));
    assert_eq!(statuses(), [200; 4]);
    levee.reload(&config.with("auth.token = 'next'\nauth.jwt_secret = 'the next secret'"));
    assert_eq!(statuses(), [401, 200, 401, 200]);
    assert!(!levee.log().contains("next"));
}

#[test]
fn a_certificate_is_renewed_in_place_and_one_without_its_key_is_not_taken() {
    let (world, old, new) = (World::new(), Certificates::new(), Certificates::new());
    let levee = Levee::start(old.added_to(world.config()));
    let is_trusted_by = |certificates: &Certificates| {
        let mut curl = Command::new(tool("curl"));
        curl.args(["-q", "--fail", "--noproxy", "*", "--cacert", &certificates.path("ca.crt")]);
        curl.arg(format!("https://{}/products/1", levee.address())).output().unwrap().status.success()
    };
    assert!(is_trusted_by(&old) && !is_trusted_by(&new));

    fs::copy(new.path("server.crt"), old.path("server.crt")).unwrap();
    assert!(levee.try_reload(&levee.config).unwrap().contains("server.key"));
    assert!(is_trusted_by(&old));

    fs::copy(new.path("server.key"), old.path("server.key")).unwrap();
    levee.reload(&levee.config);
    assert!(is_trusted_by(&new) && !is_trusted_by(&old));
}

#[test]
fn limits_and_origins_apply_to_connections_that_are_open() {
    let world = World::new();
    let levee = world.levee("");
    let mut browser = levee.client();
    let mut ask = || browser.send(Request::get("/products/1").header("Origin", "https://shop.example"));
    assert_eq!(ask().header("access-control-allow-origin"), None);

    let strict =
        "server.cors_origins = ['https://shop.example']\nrate_limit.per_second = 1\nrate_limit.burst = 3";
    levee.reload(&world.config().with(strict));
    assert_eq!(ask().is(200).header("access-control-allow-origin"), Some("https://shop.example"));
    eventually("the limit applies", || ask().status == 429);
    levee.reload(&world.config());
    (0..10).for_each(|_| drop(ask().is(200)));
}

#[test]
fn a_faulty_file_changes_nothing_and_says_why() {
    let world = World::new();
    let levee = world.levee("");
    levee.await_cached("/users/1");
    for (fault, named) in [
        ("resources.users.colums = []", "colums"),
        ("resources.users.columns = ['nickname']", "nickname"),
        ("server.tls_cert = 'absent.pem'\nserver.tls_key = 'absent.pem'", "absent.pem"),
        ("redis.url = 'redis://127.0.0.1:1'\nresources.products.write = 'behind'", "restart"),
    ] {
        let problem = levee.try_reload(&world.config().with("auth.token = 'next'").with(fault));
        assert!(problem.as_ref().is_some_and(|problem| problem.contains(named)), "{problem:?}");
        eventually("the cause is logged", || levee.log().contains(named));
        assert_eq!(levee.get("/users/1").source(), Source::Local);
        levee.write("PATCH", "/products/1", json!({ "stock": 1 })).is(200);
    }
    assert_eq!(levee.try_reload(&world.config()), None);
}

#[test]
fn settings_that_need_a_restart_are_named_and_the_others_apply() {
    let world = World::new();
    let levee = world.levee("");
    let edits = "feed.max_lag = '9s'\ndatabase.pool_size = 3\nauth.token = 'next'";
    levee.reload(&world.config().with(edits));
    let status = levee.admin("/status").json();
    assert_eq!(status["reload"]["awaiting_restart"], json!(["database.pool_size", "feed.max_lag"]));
    assert_eq!(status["feed"]["max_lag_seconds"], 5.0);
    eventually("they are logged", || levee.log().contains("database.pool_size, feed.max_lag"));
    levee.write("PATCH", "/products/1", json!({})).problem(401);
}

#[test]
fn tokens_are_reloaded_while_postgres_is_down() {
    let world = World::new();
    let (levee, relay) = world.relayed_levee("resources.users.read = 'service'");
    levee.send(with_token("/users/1", TOKEN)).is(200);
    relay.refuse(ALL);
    levee.reload(&levee.config.clone().with("auth.token = 'next'"));
    levee.send(with_token("/users/1", TOKEN)).problem(401);
    levee.send(with_token("/users/1", "next")).is(200);
}

#[test]
fn a_reload_installs_what_the_first_writes_need() {
    let world = World::with_redis_arguments(&["--appendonly", "yes"]);
    let levee = Levee::start(world.config().without("resources.products"));
    levee.reload(&world.config().with("resources.products.write = 'behind'"));
    levee.write("PATCH", "/products/1", json!({ "name": "queued" })).is(202);
    eventually("it is applied", || levee.get("/products/1").name() == "queued");
}

#[test]
fn a_hundred_reloads_under_load_fail_no_request() {
    let world = World::with_redis();
    let levee = world.levee("");
    let (requests, descriptors) = (AtomicU64::new(0), levee.metric("process_open_fds"));
    let load = |round: u64| {
        let (id, mut client) = (round % 4 + 1, levee.client());
        let path = format!("/products/{id}");
        client.send(Request::new("PATCH", &path).authorised().json(json!({ "stock": round + 1 }))).is(200);
        let sale = Request::new("POST", &format!("{path}/stock/decrement")).authorised().json(json!({}));
        client.send(sale).is(200);
        let read = client.send(&path).is(200);
        assert_eq!((&read.json()["stock"], read.stale()), (&json!(round), None));
        client.send(Request::get(&batch("products", round % 900 + 1..round % 900 + 20)).strict()).is(200);
        client.send(format!("/users/{}", round % 100 + 1)).is(200);
        requests.fetch_add(5, SeqCst);
    };
    meanwhile(load, || {
        for round in 0..100 {
            let edits = format!(
                "resources.products.ttl = '{}s'\nauth.token = ['{TOKEN}', 'other{round}']\nrate_limit.burst = {}",
                100 + round,
                1_000_000 + round
            );
            levee.reload(&world.config().with(&edits));
        }
    });
    assert!(requests.load(SeqCst) >= 100, "the load was too light to show anything");
    assert!(levee.metric("process_open_fds") < descriptors + 40.0);
}

#[test]
fn a_file_without_resources_is_refused() {
    let world = World::new();
    let levee = world.levee("");
    let problem = levee.try_reload(&world.config().without("resources"));
    assert!(problem.as_ref().is_some_and(|problem| problem.contains("no resources")), "{problem:?}");
    assert_product(&levee, 1);
}

#[test]
fn the_entries_of_a_changed_resource_give_up_their_memory() {
    let world = World::new();
    let levee = world.levee("");
    levee.await_cached("/users/1");
    levee.get(batch("products", 1..=200)).is(200);
    levee.await_metric("levee_local_entries", |entries| entries == 201.0);
    levee.reload(&world.config().with("resources.products.ttl = '7m'"));
    levee.await_metric("levee_local_entries", |entries| entries == 1.0);
    assert_eq!(levee.get("/users/1").source(), Source::Local);
}

#[test]
fn a_reload_that_redis_is_unfit_for_installs_nothing() {
    let world = World::with_redis_arguments(&["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"]);
    let levee = Levee::start(world.config().without("resources.products"));
    let problem = levee.try_reload(&world.config().with("resources.products.write = 'behind'"));
    assert!(problem.as_ref().is_some_and(|problem| problem.contains("keeps its queue")), "{problem:?}");
    assert_eq!(world.number("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'products'::regclass"), 0);
    assert_eq!(world.sql("SELECT to_regclass('levee.receipts')"), "");
}

#[test]
fn a_setting_of_the_file_that_a_variable_overrides_is_named_without_its_value() {
    let world = World::new();
    let variables = [("LEVEE_AUTH__TOKEN", "hunter2"), ("LEVEE_SERVER__DRAIN", "3s")];
    let notice = "LEVEE_AUTH__TOKEN overrides auth.token";
    let levee = Levee::start_with(world.config(), &variables);
    eventually("the start names it", || levee.log().matches(notice).count() == 1);
    levee.reload(&world.config().with("auth.token = 'rotated'"));
    eventually("the reload names it", || levee.log().matches(notice).count() == 2);

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, world.config().to_string()).unwrap();
    let checked = run(&["check", "--config", file.path().to_str().unwrap()], &variables).succeeds();
    for output in [checked, levee.log()] {
        assert!(output.contains(notice), "{output}");
        assert!(["hunter2", "rotated", TOKEN, "DRAIN"].iter().all(|word| !output.contains(word)), "{output}");
    }
}

#[test]
fn an_expired_certificate_fails_a_check_and_a_reload_and_a_start_warns_of_it() {
    let (world, certificates) = (World::new(), Certificates::new());
    let config = certificates.added_to(world.config());
    let levee = Levee::start(config.clone());
    certificates.expire();
    config.run(&["check"]).fails_with(&["server.tls_cert", "expired"]);
    assert!(levee.try_reload(&config).unwrap().contains("expired"));
    let started = Levee::start(config);
    eventually("it warns", || started.log().contains("expired"));
}
