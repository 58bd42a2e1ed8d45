//! The servers of a run. Each gateway reaches Postgres and Redis through relays of its own.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{env, fmt};

use ::levee::sandbox::{Daemon, Home, Port};
use parking_lot::{Mutex, RwLock};

use crate::harness::{Config, Levee, Postgres, Redis, Relay, Signal, World, clean, eventually};
use crate::history::{InstanceId, Time};
use crate::shop::{self, ROWS};
use crate::{clock, teams};

pub const GATEWAYS: usize = 3;
/// This gateway has room for only some of the rows, so it keeps reading what Redis holds.
pub const CRAMPED: usize = 0;
/// This gateway serves `label` in place of `name`, so it wants other columns of the trigger.
const LABELLED: usize = 2;
pub const ADD_LABEL: &str = "ALTER TABLE products ADD label text GENERATED ALWAYS AS (name) STORED";
pub const MAX_LAG: Duration = Duration::from_millis(400);

/// Short times, so that a fault of a second or two outlasts the bound, the timeouts and the log.
const SETTINGS: &str = "
    database.timeout = '1s'
    feed.retention = '1s'
    feed.max_log_size = '8MiB'
    cache.ttl = '5s'
    cache.negative_ttl = '5s'
    rate_limit.exempt = ['127.0.0.0/8']

    [resources.tickets]
    key = 'id'
    columns = ['id', 'stock']
    read = 'public'
    counters = ['stock']
";

pub const LISTS: &str = "
    [resources.products]
    columns = ['id', 'name', 'price', 'stock', 'shelf_id', 'weight', 'is_active']
    writable = ['name', 'shelf_id', 'weight', 'is_active']
    filter = ['shelf_id', 'weight', 'is_active']
    sort = ['weight']
    count = true
    embed = ['shelves']
    live = true

    [resources.shelves]
    key = 'id'
    columns = ['id', 'name']
    read = 'public'
    methods = ['GET', 'PUT', 'PATCH']
    writable = ['name']
    embed = ['products']
    live = true

    [resources.shelved]
    columns = ['id', 'name', 'shelf_id', 'weight', 'is_active', 'shelf']
    read = 'public'
    filter = ['shelf_id', 'weight', 'is_active']
    sort = ['weight']
    count = true
    live = true

    [resources.on_shelf]
    function = 'on_shelf'
    read = 'public'
    filter = ['weight', 'is_active']
    sort = ['weight', 'id']
    count = true
    live = true

    [resources.latest_tick]
    function = 'latest_tick'
    read = 'public'

    [resources.postgres_time]
    function = 'postgres_time'
    read = 'public'
";

/// With no CHECK, so that only Levee stands between a buyer and a negative stock.
const TICKETS: &str = "CREATE TABLE tickets (id integer PRIMARY KEY, stock integer NOT NULL)";

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Levee,
    Baseline,
}

pub struct Stage {
    pub subject: Subject,
    // First, so that they stop before their stores do.
    pub gateways: Vec<Gateway>,
    pub redis: Mutex<Redis>,
    /// The gateways load from it where they can. A failover leaves it behind, until a fault replaces it.
    pub replica: Mutex<Postgres>,
    pub to_replica: Relay,
    pub world: Mutex<World>,
    primary_url: RwLock<String>,
}

pub struct Gateway {
    process: Mutex<Option<Process>>,
    instance: RwLock<Option<Arc<Instance>>>,
    pub to_postgres: Relay,
    pub to_redis: Relay,
    database_url: String,
}

enum Process {
    Levee(Levee),
    Baseline { daemon: Daemon, port: Port, _home: Home },
}

/// One gateway process, from its start to its death.
pub struct Instance {
    pub id: InstanceId,
    pub address: SocketAddr,
    gateway: usize,
    known: AtomicU64,
}

impl Stage {
    pub fn new(subject: Subject) -> Self {
        let (world, redis) = (World::new(), Redis::start(&[]).unwrap());
        world.sql(&format!(
            "DELETE FROM products WHERE id > {ROWS} OR id % 4 = 0; UPDATE products SET name = 'v0'; {ADD_LABEL}; {TICKETS}"
        ));
        world.sql(&shop::create());
        world.sql(&teams::create(world.postgres.password()));
        world.sql(clock::CREATE);
        let gateway = |_| {
            let to_postgres = Relay::to(world.postgres.port());
            Gateway {
                process: Mutex::new(None),
                instance: RwLock::new(None),
                database_url: world.postgres.url_at(to_postgres.port()),
                to_postgres,
                to_redis: Relay::to(redis.port()),
            }
        };
        let replica = world.postgres.replica().unwrap();
        let stage = Self {
            subject,
            to_replica: Relay::to(replica.port()),
            replica: Mutex::new(replica),
            gateways: (0..GATEWAYS).map(gateway).collect(),
            redis: Mutex::new(redis),
            primary_url: RwLock::new(world.postgres.url()),
            world: Mutex::new(world),
        };
        (0..GATEWAYS).for_each(|gateway| stage.start(gateway));
        stage
    }

    pub fn primary_url(&self) -> String {
        self.primary_url.read().clone()
    }

    pub fn set_primary_url(&self, url: String) {
        *self.primary_url.write() = url;
    }

    /// Tries until it works, as a supervisor would: a start ends if it meets a standby or a read-only server.
    pub fn start(&self, index: usize) {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let gateway = &self.gateways[index];
        let redis_url = format!("redis://127.0.0.1:{}", gateway.to_redis.port());
        let replica_url = self.replica.lock().url_at(self.to_replica.port());
        let mut process = gateway.process.lock();
        eventually("a gateway starts", || {
            *process = match self.subject {
                Subject::Levee => levee(index, &gateway.database_url, &replica_url, &redis_url),
                Subject::Baseline => baseline(&gateway.database_url, &redis_url),
            };
            process.is_some()
        });
        let address = match process.as_ref().unwrap() {
            Process::Levee(levee) => levee.address(),
            Process::Baseline { port, .. } => port.address(),
        };
        let instance =
            Instance { id: STARTED.fetch_add(1, SeqCst), address, gateway: index, known: 0.into() };
        *gateway.instance.write() = Some(Arc::new(instance));
    }
}

pub fn config(database_url: &str) -> Config {
    Config::new(database_url).without("resources.users").with(SETTINGS)
}

fn levee(index: usize, database_url: &str, replica_url: &str, redis_url: &str) -> Option<Process> {
    let config = teams::serve(config(database_url), database_url)
        .with(LISTS)
        .with(&format!("database.replicas = ['{replica_url}']"))
        .set("redis.url", redis_url)
        .set("feed.max_lag", humantime::format_duration(MAX_LAG));
    let config = match index {
        CRAMPED => config.set("cache.local_size", "64KiB"),
        LABELLED => config
            .with("resources.products.columns = ['id', 'label', 'stock', 'shelf_id', 'weight', 'is_active']"),
        _ => config,
    };
    let mut levee = Levee::spawn(config, &[]);
    levee.becomes_ready().then_some(Process::Levee(levee))
}

fn baseline(database_url: &str, redis_url: &str) -> Option<Process> {
    let (home, port) = (Home::new("baseline").unwrap(), Port::reserve().unwrap());
    let mut command = clean(home.command(baseline_program()), &[]);
    command.args([
        "--listen",
        &port.address().to_string(),
        "--database-url",
        database_url,
        "--redis-url",
        redis_url,
    ]);
    let mut daemon = Daemon::spawn(&mut command, &home.path().join("log"), Signal::KILL).unwrap();
    daemon.wait_until(|| port.is_listening()).ok()?;
    Some(Process::Baseline { daemon, port, _home: home })
}

fn baseline_program() -> PathBuf {
    let program = PathBuf::from(env!("CARGO_BIN_EXE_levee")).with_file_name("examples/baseline");
    // `cargo test` builds the examples, but `cargo test --test chaos` does not.
    if !program.exists() {
        let profile = if cfg!(debug_assertions) { "--profile=dev" } else { "--release" };
        Command::new(env!("CARGO")).args(["build", "--example=baseline", profile]).status().unwrap();
    }
    program
}

impl Gateway {
    /// `None` while it is dead.
    pub fn instance(&self) -> Option<Arc<Instance>> {
        self.instance.read().clone()
    }

    pub fn kill(&self) {
        *self.instance.write() = None;
        *self.process.lock() = None;
    }

    pub fn signal(&self, signal: Signal) {
        match self.process.lock().as_ref().expect("the gateway is dead") {
            Process::Levee(levee) => levee.signal(signal),
            Process::Baseline { daemon, .. } => daemon.signal(signal).unwrap(),
        }
    }
}

impl Instance {
    /// The column in which it serves a product's name.
    pub fn name_column(&self) -> &'static str {
        if self.gateway == LABELLED { "label" } else { "name" }
    }

    /// It has shown that it knows every commit before this moment.
    pub fn known(&self) -> Time {
        Time::from_nanos(self.known.load(SeqCst))
    }

    pub fn learn(&self, moment: Time) {
        self.known.fetch_max(moment.as_nanos() as u64, SeqCst);
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gateway {}, instance {}", self.gateway, self.id)
    }
}
