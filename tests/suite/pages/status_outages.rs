//! In each outage, the status page's banner says what clients really get, and names the cause.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::harness::*;
use crate::postgres::poolers::PgBouncer;

const SETTINGS: &str = "
    feed.max_lag = '1s'
    database.timeout = '1s'
    redis.timeout = '1s'
    redis.assume_durable = true
    resources.products.live = true
    [resources.users]
    methods = ['GET', 'PATCH']
    writable = ['name']
    write = 'behind'";

const CACHE: &str = "are fresh, from the cache";
const POSTGRES: &str = "are fresh, from Postgres";
const STALE: &str = "are marked stale";
const FAIL: &str = "get a 503";
const APPLIED: &str = "are applied";
const QUEUED: &str = "are queued and applied";
const WAIT: &str = "are queued, and wait";
const LIVE: &str = "are up to date";

const KINDS: [&str; 5] =
    ["Reads of what is cached", "Other reads", "Writes", "Write-behind writes", "Live streams"];
const HEALTHY: [&str; 5] = [CACHE, POSTGRES, APPLIED, QUEUED, LIVE];
const WITHOUT_POSTGRES: [&str; 5] = [STALE, FAIL, FAIL, WAIT, STALE];
const WITHOUT_REDIS: [&str; 5] = [CACHE, POSTGRES, APPLIED, FAIL, LIVE];

/// A gateway with product 1 in its cache, and its status page.
struct Watched {
    browser: Browser,
    levee: Levee,
}

impl Watched {
    fn start(config: Config) -> Self {
        let levee = Levee::start(config.with(SETTINGS));
        let watched = Self { browser: Browser::open(levee.admin_address(), 1280), levee };
        watched.levee.await_cached("/products/1");
        watched.browser.await_text("#verdict", "Fresh");
        watched
    }

    /// The page comes to say this before any client has sent a request, and then clients do get it.
    #[track_caller]
    fn says(&self, verdict: &str, cause: &str, answers: [&str; 5]) {
        let sentences: String =
            KINDS.iter().zip(answers).map(|(kind, answer)| format!("{kind} {answer}.")).collect();
        self.browser.await_text("#problems", cause);
        self.browser.await_text("#verdict", verdict);
        self.browser.await_text("#clients", &sentences);
        self.assert_clients_get(answers);
    }

    #[track_caller]
    fn assert_clients_get(&self, [cached, other, write, queued, stream]: [&str; 5]) {
        static UNREAD: AtomicU64 = AtomicU64::new(2);
        let levee = &self.levee;
        let read = |id: u64| match levee.get(format!("/products/{id}")) {
            reply if reply.status == 503 => FAIL,
            reply if reply.stale().is_some() => STALE,
            reply if reply.source() == Source::Local => CACHE,
            reply => [FAIL, POSTGRES][usize::from(reply.name() == format!("product {id}"))],
        };
        eventually(&format!("cached reads {cached}"), || read(1) == cached);
        eventually(&format!("other reads {other}"), || read(UNREAD.fetch_add(1, Relaxed)) == other);
        let status = if write == APPLIED { 200 } else { 503 };
        eventually(&format!("writes {write}"), || {
            levee.write("PATCH", "/products/1000", json!({ "stock": 1 })).status == status
        });
        let kind = if stream == LIVE { "message" } else { "stale" };
        eventually(&format!("streams {stream}"), || levee.watch("/products/1").next().unwrap().kind == kind);

        let reply = levee.write("PATCH", "/users/1", json!({ "name": "new" }));
        let reply = reply.is(if queued == FAIL { 503 } else { 202 });
        if let Some(location) = reply.header("location") {
            let state = if queued == QUEUED { "applied" } else { "queued" };
            eventually(&format!("the write is {state}"), || {
                levee.send(Request::get(location).authorised()).json()["state"] == state
            });
        }
    }

    fn problem(&self, part: &str) -> String {
        self.levee.admin("/status").json()[part]["problem"].to_string()
    }
}

#[test]
fn postgres_stops_and_returns() {
    let mut world = World::with_redis();
    let page = Watched::start(world.config());
    world.postgres.stop().unwrap();
    page.says("Outage", "Postgres is down: the connection to Postgres failed", WITHOUT_POSTGRES);
    page.levee.strict("/products/1").problem(503);
    page.browser.await_text("#resources", "stale or 503");
    world.postgres.start_again().unwrap();
    page.says("Fresh", "", HEALTHY);
}

#[test]
fn postgres_freezes() {
    let world = World::with_redis();
    let relay = Relay::to(world.postgres.port());
    let page = Watched::start(world.config().set("database.url", world.postgres.url_at(relay.port())));
    relay.partition(ALL);
    page.says("Outage", "Postgres is down: Postgres did not answer", WITHOUT_POSTGRES);
}

#[test]
fn a_frozen_postgres_and_a_stopped_redis_are_named_before_any_timeout_of_the_configuration() {
    let mut world = World::with_redis();
    let (levee, relay) =
        world.relayed_levee("feed.max_lag = '10m'\ndatabase.timeout = '10m'\nredis.timeout = '10m'");
    relay.partition(ALL);
    world.redis_mut().kill();
    eventually("both are named", || {
        let status = levee.admin("/status").json();
        status["postgres"]["problem"].to_string().contains("did not answer")
            && status["redis"]["problem"].to_string().contains("refused")
    });
}

#[test]
fn only_the_feed_is_cut_off() {
    let world = World::with_redis();
    let relay = Relay::to(world.postgres.port());
    let page = Watched::start(world.config().set("database.url", world.postgres.url_at(relay.port())));
    relay.partition(FEED);
    page.says("Uncached", "Levee cannot see changes", [POSTGRES, POSTGRES, APPLIED, QUEUED, STALE]);
}

#[test]
fn postgres_becomes_read_only_and_then_restarts() {
    let mut world = World::with_redis();
    let page = Watched::start(world.config());
    world.sql("ALTER SYSTEM SET default_transaction_read_only = on; SELECT pg_reload_conf()");
    page.says("Outage", "read-only", [STALE, STALE, FAIL, WAIT, STALE]);
    world.postgres.crash().unwrap();
    world.postgres.start_again().unwrap();
    page.says("Outage", "read-only", WITHOUT_POSTGRES);
}

#[test]
fn the_log_fills() {
    let world = World::with_redis();
    let page = Watched::start(world.config().with("feed.max_log_size = '64KiB'"));
    // It keeps the repair waiting.
    let mut open = world.session();
    open.run("BEGIN; UPDATE users SET name = 'open' WHERE id = 2");
    world.sql("UPDATE products SET stock = 1; UPDATE products SET stock = 2; UPDATE products SET stock = 3");
    open.run("UPDATE users SET name = 'unlogged' WHERE id = 3");
    page.says("Uncached", "feed.max_log_size", [POSTGRES, POSTGRES, APPLIED, QUEUED, STALE]);
    assert!(page.problem("feed").contains("feed.max_log_size"));
    open.run("COMMIT");
    page.says("Fresh", "", HEALTHY);
}

#[test]
fn redis_fills_freezes_and_stops() {
    let mut world = World::with_redis();
    let page = Watched::start(world.config());
    world.redis().call(&["CONFIG", "SET", "maxmemory", "1"]).unwrap();
    page.says("Degraded", "maxmemory", WITHOUT_REDIS);
    assert!(page.problem("redis").contains("maxmemory"));
    world.redis().call(&["CONFIG", "SET", "maxmemory", "0"]).unwrap();
    page.says("Fresh", "", HEALTHY);
    world.redis().freeze().unwrap();
    page.says("Degraded", "Redis is down", WITHOUT_REDIS);
    world.redis_mut().kill();
    page.says("Degraded", "Redis is down: Connection refused", WITHOUT_REDIS);
}

#[test]
fn sentinel_replaces_a_primary_and_then_has_none() {
    let (world, mut redis) = (World::new(), Sentinels::start());
    let page = Watched::start(world.config().set("redis.url", redis.url()));
    redis.primary.kill();
    page.browser.await_text("#problems", "Redis is down");
    redis.await_promotion();
    page.says("Fresh", "", HEALTHY);
    redis.replica.kill();
    page.says("Degraded", "Redis is down", WITHOUT_REDIS);
}

#[test]
fn a_pooler_loses_postgres_and_then_stops() {
    let mut world = World::with_redis();
    let pooler = PgBouncer::start(&world.postgres, 1, "pool_mode = transaction");
    let page = Watched::start(pooler.config(&world));
    world.postgres.stop().unwrap();
    page.says("Outage", "Postgres is down", WITHOUT_POSTGRES);
    drop(pooler);
    page.says("Outage", "Postgres is down", WITHOUT_POSTGRES);
}

#[test]
fn one_resource_loses_its_trigger_and_then_a_column() {
    let world = World::with_redis();
    let page = Watched::start(world.config());
    world.sql("ALTER TABLE products DISABLE TRIGGER USER");
    let uncached =
        format!("Different for products: Reads of what is cached {POSTGRES}. Live streams {STALE}.");
    page.browser.await_text("#clients", &uncached);
    page.browser.await_text("#problems", "disabled");
    page.assert_clients_get([POSTGRES, POSTGRES, APPLIED, QUEUED, STALE]);

    world.sql("ALTER TABLE products DROP price");
    let refused =
        format!("Different for products: Reads of what is cached {FAIL}. Other reads {FAIL}. Writes {FAIL}.");
    page.browser.await_text("#clients", &refused);
    page.browser.await_text("#problems", "price");
    page.levee.get("/products/1").problem(503);
    page.levee.write("PATCH", "/products/1", json!({ "stock": 1 })).problem(503);
    page.levee.get("/users/1").is(200);
}

#[test]
fn one_table_is_locked_and_another_resources_queue_fills() {
    let world = World::with_redis();
    let page = Watched::start(world.config().with("redis.max_queued_writes = 1"));
    let lock = world.lock("products");
    eventually("its loads are stopped", || {
        page.levee.get("/products/999").problem(503);
        page.levee.problem_with("products").is_some()
    });
    page.browser
        .await_text("#clients", &format!("Different for products: Other reads {FAIL}. Writes {FAIL}."));
    page.assert_clients_get([CACHE, FAIL, FAIL, QUEUED, LIVE]);
    drop(lock);
    page.browser.await_text("#verdict", "Fresh");

    let _lock = world.lock("users");
    page.levee.write("PATCH", "/users/1", json!({ "name": "waits" })).is(202);
    page.browser.await_text("#clients", &format!("Different for users: Write-behind writes {FAIL}."));
    page.browser.await_text("#problems", "redis.max_queued_writes");
    page.levee.write("PATCH", "/users/1", json!({ "name": "finds no room" })).problem(503);
}
