//! What one workload runs on: a Postgres and a Redis of its own, and what they have counted.

use std::cell::RefCell;

use anyhow::{Context, Result};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use tokio::runtime::{Builder, Runtime};

use crate::{
    Options,
    machine::{Machine, move_to},
    support::{Postgres, Redis},
    table::Table,
};

/// Commits are as durable as Postgres ships them. The rest keeps the tables in memory, and keeps checkpoints and
/// vacuums from landing on whichever contender happens to be running.
const POSTGRES: &[(&str, &str)] = &[
    ("shared_buffers", "1GB"),
    ("maintenance_work_mem", "512MB"),
    ("max_wal_size", "8GB"),
    ("checkpoint_timeout", "1h"),
    ("autovacuum", "off"),
    ("max_connections", "500"),
    ("shared_preload_libraries", "pg_stat_statements"),
];

pub struct Lab<'a> {
    pub options: &'a Options,
    pub machine: &'a Machine,
    pub sql: Session,
    pub postgres: Postgres,
    pub redis: Redis,
}

impl<'a> Lab<'a> {
    /// Leaves the driver on the load's core.
    pub fn start(options: &'a Options, machine: &'a Machine) -> Result<Self> {
        move_to(machine.backend_cores())?;
        let (postgres, redis) = (Postgres::start(POSTGRES)?, Redis::start(&[])?);
        move_to(machine.load_core())?;
        let sql = Session::open(&postgres.url())?;
        sql.run("CREATE EXTENSION pg_stat_statements")?;
        Ok(Self { options, machine, sql, postgres, redis })
    }

    pub fn seed(&self, tables: &[Table]) -> Result<()> {
        for table in tables {
            self.sql.run(&table.create())?;
        }
        self.sql.run("VACUUM (FREEZE, ANALYZE)")?;
        self.sql.run("CHECKPOINT")
    }

    /// Each of `turns` once in every round. Their order is reversed every other round, as a turn is faster when
    /// it gets memory that the one before has just used.
    pub fn in_rounds<'t, T>(&self, turns: &'t [T]) -> Vec<&'t T> {
        let (mut round, mut all) = (Vec::from_iter(turns), Vec::new());
        for _ in 0..self.options.rounds {
            all.extend(&round);
            round.reverse();
        }
        all
    }

    /// Every key of a table, shuffled the same way each time.
    pub fn keys(&self, table: &Table) -> Result<Vec<String>> {
        let mut keys = match table.key_query() {
            Some(query) => self.sql.column(&query)?,
            None => (1..=table.rows).map(|id| id.to_string()).collect(),
        };
        fastrand::Rng::with_seed(1).shuffle(&mut keys);
        Ok(keys)
    }

    /// Rows that Postgres has returned to any contender's loads, less the one that heads each of Levee's with
    /// the database's incarnation.
    pub fn rows_loaded(&self) -> Result<f64> {
        self.sql.number(
            r"SELECT coalesce(sum(rows - calls * (query ~ 'levee load')::int), 0)
              FROM pg_stat_statements WHERE query ~ '/\* \w+ load \*/'",
        )
    }

    /// Statements that Postgres has run for any contender's lists and documents.
    pub fn queries(&self) -> Result<f64> {
        self.sql.number(
            r"SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query ~ '/\* \w+ query \*/'",
        )
    }

    /// The time that Postgres has spent running loads, queries and their lookups.
    pub fn read_milliseconds(&self) -> Result<f64> {
        self.sql.number(
            r"SELECT coalesce(sum(total_exec_time), 0) FROM pg_stat_statements
              WHERE query ~ '/\* \w+ (load|query|lookup) \*/'",
        )
    }

    /// Lookups that Redis has answered with a value.
    pub fn redis_hits(&self) -> Result<f64> {
        self.redis_statistic("keyspace_hits")
    }

    pub fn redis_misses(&self) -> Result<f64> {
        self.redis_statistic("keyspace_misses")
    }

    fn redis_statistic(&self, name: &str) -> Result<f64> {
        let statistics = self.redis.call(&["INFO", "stats"])?;
        let value = statistics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        Ok(value.with_context(|| format!("Redis does not report {name}"))?.parse()?)
    }
}

/// Selects from `pg_stat_activity` the connections of the servers under test.
pub const SERVER_SESSIONS: &str = "FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND application_name NOT IN ('driver', 'pgbench')";

/// A blocking connection to Postgres.
pub struct Session {
    connection: RefCell<PgConnection>,
    runtime: Runtime,
}

impl Session {
    pub fn open(url: &str) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let connection =
            runtime.block_on(PgConnection::connect(&format!("{url}?application_name=driver")))?;
        Ok(Self { connection: connection.into(), runtime })
    }

    /// The first column of every row, as text.
    pub fn column(&self, sql: &str) -> Result<Vec<String>> {
        let mut connection = self.connection.borrow_mut();
        let rows = self.runtime.block_on(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut *connection));
        rows.with_context(|| sql.to_owned())?.iter().map(|row| Ok(row.try_get_unchecked(0)?)).collect()
    }

    pub fn run(&self, sql: &str) -> Result<()> {
        self.column(sql).map(drop)
    }

    pub fn number(&self, sql: &str) -> Result<f64> {
        Ok(self.column(sql)?.first().with_context(|| format!("no row from {sql}"))?.parse()?)
    }
}
