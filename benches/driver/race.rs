//! Read throughput, compared. Contenders take turns, round after round, so that a drift in the machine's speed
//! falls on all alike. Each turn starts its server afresh, alone, and with an empty Redis.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    client::{Connection, curl},
    h2load::H2load,
    lab::Lab,
    load::{Ask, Order, warm},
    machine::cpu_seconds,
    pgbench::Writers,
    protocol::Protocol,
    report::{Figure, Report, Target},
    server::{Program, Server, Setup},
    table::Table,
    wrk::{self, Tally, Wrk},
};

pub const RATE: &str = "requests/s";
pub const ROWS: &str = "rows/s";
pub const P99: &str = "p99 ms";
pub const CPU: &str = "server CPU µs/request";
pub const LOADS: &str = "row loads/s";
pub const PAGE_LOADS: &str = "loads/s";
pub const POSTGRES_TIME: &str = "Postgres ms/s";
pub const QUERIES: &str = "queries/1,000 replies";
pub const QUERY_RATE: &str = "queries/s";

/// A cold round is cut short enough that a server this fast would not meet a key twice.
const FASTEST_MISSES: usize = 160_000;

/// Where the replies must come from, by the count of Postgres and Redis.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Source {
    Memory,
    Redis,
    Postgres,
    Anywhere,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub label: &'static str,
    pub setup: Setup,
    pub ask: Ask,
    pub order: Order,
    pub source: Source,
    pub connections: usize,
    /// The requests under way on each connection. Only HTTP/2 has more than one.
    pub streams: usize,
    pub updates: Option<Updates>,
}

/// SQL updates, beside the reads.
#[derive(Clone, Copy)]
pub struct Updates {
    pub per_second: u32,
    /// Gives the pgbench script for one of them.
    pub script: fn(&Table) -> String,
}

impl Entry {
    pub const fn hits(program: Program, table: Table) -> Self {
        Self {
            label: program.name(),
            setup: Setup::new(program, table),
            ask: Ask::Get,
            order: Order::Shuffled,
            source: Source::Memory,
            connections: wrk::CONNECTIONS,
            streams: 1,
            updates: None,
        }
    }

    pub const fn misses(program: Program, table: Table) -> Self {
        Self { source: Source::Postgres, ..Self::hits(program, table) }
    }
}

/// Seeds the entries' tables, in the order they are first named, and measures.
pub fn race(lab: &Lab, entries: &[Entry], targets: Vec<Target>) -> Result<Report> {
    let mut tables: Vec<Table> = Vec::new();
    for Entry { setup, .. } in entries {
        if tables.iter().all(|table| table.name != setup.table.name) {
            tables.push(setup.table);
        }
    }
    lab.seed(&tables)?;

    let mut report = Report::new(targets);
    for entry in lab.in_rounds(entries) {
        report.record(entry.label, &Turn::start(lab, entry)?.measure().context(entry.label)?);
    }
    Ok(report)
}

/// A contender that is running and warm, with the requests to put to it.
pub struct Turn<'a> {
    lab: &'a Lab<'a>,
    entry: &'a Entry,
    pub server: Server,
    keys: Vec<String>,
    pub requests: Vec<String>,
    /// Requests a second while it was warmed, when each was new to it.
    pub first_rate: f64,
}

impl<'a> Turn<'a> {
    pub fn start(lab: &'a Lab, entry: &'a Entry) -> Result<Self> {
        let Entry { setup, ask, .. } = entry;
        lab.redis.call(&["FLUSHALL"])?;
        let server = Server::start(lab, setup)?;
        let every_key = ask.keys(lab, &setup.table)?;
        let keys = entry.order.arrange(&every_key);
        let requests = ask.requests(&setup.table, &keys, server.address())?;

        let warming = match (entry.source, ask) {
            (Source::Postgres, _) | (_, Ask::Revalidate) => Vec::new(),
            // Rows loaded any earlier would expire before the round began.
            _ if setup.ttl_seconds == 1 => requests[requests.len() - 20_000..].to_vec(),
            _ => ask.requests(&setup.table, &every_key, server.address())?,
        };
        let pass = |requests: &[String]| {
            let start = Instant::now();
            let warmed = match setup.protocol {
                Protocol::Http1 => warm(server.address(), requests),
                protocol => H2load::prepare(protocol, server.address(), requests)?.warm(),
            };
            warmed.with_context(|| format!("can't warm {}", entry.label))?;
            anyhow::Ok(requests.len() as f64 / start.elapsed().as_secs_f64())
        };
        // The first pass fills the tiers. In the second, a server that has just started comes up to speed.
        let first_rate = pass(&warming)?;
        pass(&warming[..warming.len().min(10_000)])?;
        Ok(Self { lab, entry, server, keys, requests, first_rate })
    }

    /// Writes the requests out for the program that sends them, and returns what runs it for some seconds.
    fn prepare_load(&self) -> Result<Box<dyn Fn(u32) -> Result<Tally>>> {
        let (address, Entry { connections, streams, .. }) = (self.server.address(), *self.entry);
        Ok(match self.entry.setup.protocol {
            Protocol::Http1 => {
                let wrk = Wrk::prepare(&self.requests)?;
                Box::new(move |seconds| wrk.run(address, connections, seconds))
            }
            protocol => {
                let h2load = H2load::prepare(protocol, address, &self.requests)?;
                Box::new(move |seconds| h2load.run(connections, streams, seconds))
            }
        })
    }

    pub fn measure(&self) -> Result<Vec<Figure>> {
        let Self { lab, entry, server, .. } = self;
        let seconds = match entry.source {
            Source::Postgres => lab.options.seconds.min((self.keys.len() / FASTEST_MISSES).max(1) as u32),
            // Opening that many takes a part of the round.
            _ if entry.connections > 1_000 => lab.options.seconds * 2,
            _ => lab.options.seconds,
        };
        let load = self.prepare_load()?;
        // The extra second covers the time that wrk takes to read its requests.
        let write = |Updates { per_second, script }| {
            Writers::start(lab, &script(&entry.setup.table), 8, Some(per_second), seconds + 1)
        };
        let writers = entry.updates.map(write).transpose()?;

        let counters = || {
            anyhow::Ok([
                cpu_seconds(server.pid())?,
                lab.rows_loaded()?,
                lab.redis_hits()?,
                lab.redis_misses()?,
                lab.queries()?,
                lab.read_milliseconds()?,
            ])
        };
        let before = counters()?;
        let tally = load(seconds)?;
        let after = counters()?;
        let [cpu, loads, redis_hits, redis_misses, queries, milliseconds] =
            [0, 1, 2, 3, 4, 5].map(|counter| after[counter] - before[counter]);

        // An earlier build loads each of these by a query.
        let loads = if entry.ask == Ask::ByFilter { loads + queries } else { loads };

        let rate = tally.replies / tally.seconds();
        let mut figures = vec![(RATE, rate), (P99, tally.p99_micros / 1e3), (CPU, cpu * 1e6 / tally.replies)];
        figures.retain(|(_, value)| !value.is_nan());
        figures.push(("server CPU %", cpu * 100.0 / tally.seconds()));
        if let Ask::List(_) = entry.ask {
            ensure!(entry.source != Source::Memory || queries == 0.0, "Postgres answered {queries} lists");
            figures
                .extend([("bytes/reply", tally.bytes / tally.replies), ("first loads/s", self.first_rate)]);
            if entry.updates.is_some() {
                let costs =
                    [(QUERY_RATE, queries), (PAGE_LOADS, loads + queries), (POSTGRES_TIME, milliseconds)];
                figures.extend(costs.map(|(measure, total)| (measure, total / tally.seconds())));
            }
        } else if matches!(entry.ask, Ask::Page | Ask::TeamPage | Ask::Document) {
            figures
                .extend([(QUERIES, queries * 1e3 / tally.replies), (QUERY_RATE, queries / tally.seconds())]);
        } else if entry.source != Source::Memory {
            figures.push((LOADS, loads / tally.seconds()));
        }
        if entry.ask.rows() > 1 {
            figures.push((ROWS, rate * entry.ask.rows() as f64));
        }
        if let Some(writers) = writers {
            figures.push(("updates/s", writers.finish()?));
        }
        self.check_counts(&tally, loads, redis_hits, redis_misses)?;
        self.verify()?;
        Ok(figures)
    }

    fn check_counts(&self, tally: &Tally, loads: f64, redis_hits: f64, redis_misses: f64) -> Result<()> {
        let Tally { replies, refused, bytes, .. } = *tally;
        let Entry { source, order, ask, setup, .. } = *self.entry;
        let absent = order == Order::Absent;
        ensure!(refused == if absent { replies } else { 0.0 }, "{refused} of {replies} replies were errors");

        let rows = replies * ask.rows() as f64;
        let has_rows = bytes / rows > ask.bytes(&setup.table) as f64 * 0.95;
        ensure!(absent || has_rows != (ask == Ask::Revalidate), "replies averaged {} bytes", bytes / replies);

        let as_claimed = match source {
            // The Bloom gate lets one absent id in a thousand through.
            Source::Memory if absent => redis_hits + redis_misses <= rows * 0.01,
            Source::Memory => loads + redis_hits + redis_misses == 0.0,
            Source::Redis => loads == 0.0 && redis_hits >= rows * 0.99,
            Source::Postgres => loads >= rows * 0.99,
            Source::Anywhere => true,
        };
        ensure!(
            as_claimed,
            "{rows} rows should have come from {source:?}, but Postgres loaded {loads}, \
             and Redis had {redis_hits} hits and {redis_misses} misses"
        );
        Ok(())
    }

    pub fn verify(&self) -> Result<()> {
        let Self { lab, entry, server, keys, requests, .. } = self;
        if entry.setup.program == Program::Bare {
            return Ok(());
        }
        // nginx counts whole seconds, so a TTL of one can last for two.
        let settled = Instant::now() + Duration::from_secs(if entry.updates.is_some() { 2 } else { 0 });
        let mut connection = Connection::open(server.address())?;
        let mut call = |request: &str| match entry.setup.protocol {
            Protocol::Http1 => connection.call(request),
            protocol => curl(protocol, server.address(), request),
        };
        loop {
            let last_try = Instant::now() >= settled;
            match entry.ask.verify(lab, &entry.setup.table, keys, requests, &mut call) {
                Err(_) if !last_try => thread::sleep(Duration::from_millis(100)),
                verdict => return verdict,
            }
        }
    }
}
