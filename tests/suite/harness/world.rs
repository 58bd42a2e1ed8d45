//! One test's private servers, and what Postgres counted.

use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Config, Levee, Postgres, Redis, Relay, Session, eventually};

const SETTINGS: [(&str, &str); 5] = [
    ("fsync", "off"),
    ("full_page_writes", "off"),
    ("shared_buffers", "16MB"),
    ("max_connections", "200"),
    ("shared_preload_libraries", "pg_stat_statements"),
];

/// A Postgres with `products` 1 to 1,000 and `users` 1 to 100 (see `fixture.sql`), and perhaps a Redis.
pub struct World {
    pub postgres: Postgres,
    pub redis: Option<Redis>,
}

impl World {
    pub fn new() -> Self {
        Self::with_settings(&[])
    }

    /// Its cluster is a copy of one that is created once, so all such worlds have one system identifier.
    pub fn with_settings(settings: &[(&str, &str)]) -> Self {
        static ORIGINAL: LazyLock<Postgres> = LazyLock::new(|| {
            // Floods need more sockets than a shell's usual limit allows.
            let maximum = getrlimit(Resource::Nofile).maximum;
            let current = Some(maximum.map_or(10_000, |maximum| maximum.min(50_000)));
            setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();

            let mut postgres = new_cluster();
            postgres.stop().unwrap();
            postgres
        });
        Self { postgres: ORIGINAL.copy(settings).unwrap(), redis: None }
    }

    /// A world whose cluster has a system identifier of its own.
    pub fn unrelated() -> Self {
        Self { postgres: new_cluster(), redis: None }
    }

    pub fn with_redis() -> Self {
        Self::with_redis_arguments(&[])
    }

    pub fn with_redis_arguments(arguments: &[&str]) -> Self {
        let mut world = Self::new();
        world.redis = Some(Redis::start(arguments).unwrap());
        world
    }

    pub fn redis(&self) -> &Redis {
        self.redis.as_ref().expect("this world has no Redis")
    }

    pub fn redis_mut(&mut self) -> &mut Redis {
        self.redis.as_mut().expect("this world has no Redis")
    }

    /// The config that serves the fixture from these servers.
    pub fn config(&self) -> Config {
        let config = Config::new(&self.postgres.url());
        match &self.redis {
            Some(redis) => config.set("redis.url", redis.url()).set("redis.timeout", "5s"),
            None => config,
        }
    }

    /// Starts a gateway with these additions to the config, and waits until it is ready.
    pub fn levee(&self, toml: &str) -> Levee {
        Levee::start(self.config().with(toml))
    }

    /// The same, reaching Postgres through a relay of its own.
    pub fn relayed_levee(&self, toml: &str) -> (Levee, Relay) {
        let relay = Relay::to(self.postgres.port());
        let config = self.config().set("database.url", self.postgres.url_at(relay.port()));
        (Levee::start(config.with(toml)), relay)
    }

    /// Gives the fixture to a new role, `app`, and returns its URL. Unlike a superuser, it can be limited.
    pub fn application_url(&self) -> String {
        self.sql(&format!(
            "CREATE ROLE app LOGIN PASSWORD '{}'; ALTER DATABASE postgres OWNER TO app;
             ALTER TABLE products OWNER TO app; ALTER TABLE users OWNER TO app",
            self.postgres.password()
        ));
        self.postgres.url_for("app", "postgres")
    }

    /// Runs a script, and returns a line per row with `|` between columns.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.postgres.psql(script).unwrap()
    }

    #[track_caller]
    pub fn number(&self, query: &str) -> u64 {
        self.sql(query).parse().unwrap()
    }

    /// Postgres's major version.
    pub fn version(&self) -> u64 {
        self.number("SHOW server_version_num") / 10_000
    }

    /// A connection that stays open, to hold a transaction or a lock.
    pub fn session(&self) -> Session {
        Session::open(&self.postgres.url())
    }

    /// A session that holds `table` locked against everyone until it is dropped.
    pub fn lock(&self, table: &str) -> Session {
        let mut session = self.session();
        session.run(&format!("BEGIN; LOCK {table}"));
        session
    }

    /// How many row loads Postgres has finished.
    pub fn loads(&self) -> u64 {
        self.calls("/* levee load */")
    }

    pub fn loads_of(&self, table: &str) -> u64 {
        self.calls(&format!("/* levee load */%{table}"))
    }

    pub fn scans(&self) -> u64 {
        self.calls("/* levee scan */")
    }

    /// How many statements that contain `text` Postgres has finished. `%` stands for anything.
    pub fn calls(&self, text: &str) -> u64 {
        self.number(&format!(
            "SELECT coalesce(sum(calls), 0) FROM stats.pg_stat_statements WHERE query LIKE $$%{text}%$$"
        ))
    }

    /// How many connections with this `application_name` meet a condition on `pg_stat_activity`.
    pub fn connections(&self, who: &str, condition: &str) -> u64 {
        self.number(&format!(
            "SELECT count(*) FROM pg_stat_activity WHERE starts_with(application_name, '{who}') AND ({condition})"
        ))
    }

    #[track_caller]
    pub fn await_lock_wait(&self, who: &str) {
        eventually(&format!("{who} waits for a lock"), || {
            self.connections(who, "wait_event_type = 'Lock'") > 0
        });
    }
}

fn new_cluster() -> Postgres {
    let postgres = Postgres::start(&SETTINGS).unwrap();
    postgres.psql(include_str!("fixture.sql")).unwrap();
    postgres
}

/// Asserts an unmarked reply with the fixture's product.
#[track_caller]
pub fn assert_product(levee: &Levee, id: u64) {
    let reply = levee.get(format!("/products/{id}"));
    assert!(reply.name() == format!("product {id}") && reply.stale().is_none(), "product {id}: {reply:?}");
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("---- Postgres's log ----\n{}", super::command::tail(&self.postgres.log()));
        }
    }
}
