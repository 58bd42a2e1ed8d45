//! What Levee takes: memory, time to start, and Postgres's attention.

use std::{
    collections::HashMap,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::LEVEE;
use crate::{
    client::{Connection, get},
    lab::{Lab, SERVER_SESSIONS},
    load::{gets, warm},
    machine::{resident_bytes, thread_cpu_seconds},
    pgbench::{Writers, update_any_row},
    report::{Bound::AtMost, Figure, Report, Target, number},
    server::{Program, Server, Setup},
    table::Table,
};

pub const POSTGRES_CPU: &str = "Postgres CPU, % of a core";
const MIB: f64 = 1024.0 * 1024.0;

const PER_ROW: &str = "bytes per row";

pub fn memory(lab: &mut Lab) -> Result<Report> {
    let products = Table::products(210_000);
    lab.seed(&[products])?;
    let requests = gets(&products, &lab.keys(&products)?);

    let mut programs = vec![Program::Levee];
    let mut targets = vec![Target::new(LEVEE, PER_ROW, AtMost(800.0))];
    if let Some(program) = Program::other_build(lab) {
        programs.push(program);
        targets.push(Target::new(LEVEE, PER_ROW, AtMost(1.0)).times(&[program.name()]));
    }
    let mut report = Report::new(targets);
    for _ in 0..lab.options.rounds {
        for &program in &programs {
            report.record(program.name(), &fill_memory(lab, &Setup::new(program, products), &requests)?);
        }
    }
    Ok(report)
}

fn fill_memory(lab: &Lab, setup: &Setup, requests: &[String]) -> Result<[Figure; 3]> {
    // The first rows also pay for buffers and connections, which don't grow with the cache.
    let (first, rest) = requests.split_at(10_000);
    lab.redis.call(&["FLUSHALL"])?;
    let server = Server::start(lab, setup)?;
    let idle = resident_bytes(server.pid())?;
    warm(server.address(), first)?;
    let before = resident_bytes(server.pid())?;
    warm(server.address(), rest)?;
    let after = resident_bytes(server.pid())?;

    let lookups = || anyhow::Ok(lab.rows_loaded()? + lab.redis_hits()?);
    let looked_up = lookups()?;
    warm(server.address(), rest)?;
    ensure!(lookups()? == looked_up, "some rows were not kept in memory");
    let per_row = (after - before) / rest.len() as f64;
    Ok([(PER_ROW, per_row), ("MiB when empty", idle / MIB), ("MiB with 210,000 rows", after / MIB)])
}

pub fn big_table(lab: &mut Lab) -> Result<Report> {
    const FIGURES: [(&str, f64); 3] =
        [("s to first row", 1.0), ("s to gate ready", 20.0), ("gate MiB", 40.0)];
    // The gate reads keys alone, so narrow rows only shorten the seeding.
    let products = Table { bytes: 0, ..Table::products(10_000_000) };
    lab.seed(&[products])?;

    let mut report =
        Report::new(FIGURES.map(|(measure, most)| Target::new(LEVEE, measure, AtMost(most))).into());
    for _ in 0..lab.options.rounds {
        lab.redis.call(&["FLUSHALL"])?;
        let start = Instant::now();
        let mut server = Server::listening(lab, &Setup::new(Program::Levee, products))?;
        Connection::open(server.address())?.call(&get("/products/9999999"))?.expect(200)?;
        let first_row = start.elapsed().as_secs_f64();
        server.wait_for_gate()?;
        let values = [first_row, start.elapsed().as_secs_f64(), server.metric("levee_gate_bytes")? / MIB];

        let mut figures: Vec<_> = FIGURES.iter().map(|(measure, _)| *measure).zip(values).collect();
        figures.push(("resident MiB", resident_bytes(server.pid())? / MIB));
        report.record(LEVEE, &figures);
    }
    Ok(report)
}

/// Each gateway has served a burst of cold reads, so its pool is open, and then only follows the feed.
pub fn gateways(lab: &mut Lab) -> Result<Report> {
    const FLEETS: [(&str, usize); 5] =
        [("1 gateway", 1), ("2 gateways", 2), ("5 gateways", 5), ("10 gateways", 10), ("20 gateways", 20)];
    const MEASURES: [&str; 3] = ["connections", "polls/s", POSTGRES_CPU];
    let products = Table::products(100_000);
    lab.seed(&[products])?;
    let requests = gets(&products, &lab.keys(&products)?);
    let mut cold = requests.chunks(5_000);

    let mut report = Report::new(Vec::new());
    let mut fleet = Vec::new();
    for (label, size) in FLEETS {
        for burst in cold.by_ref().take(size - fleet.len()) {
            let gateway = Server::start(lab, &Setup::new(Program::Levee, products))?;
            warm(gateway.address(), burst)?;
            fleet.push(gateway);
        }
        // A fleet is too slow to start for each round, so the rounds split one stretch of time between them.
        let window = Duration::from_secs(lab.options.seconds.into()) / lab.options.rounds.min(3);
        let seconds = (window * lab.options.rounds).as_secs_f64().ceil() as u32;
        let writers = Writers::start(lab, &update_any_row(&products), 2, Some(200), seconds)?;
        for _ in 0..lab.options.rounds {
            let figures: Vec<_> = MEASURES.into_iter().zip(watch_postgres(lab, window)?).collect();
            report.record(label, &figures);
        }
        writers.finish()?;
    }

    let [(one, _), .., (twenty, size)] = FLEETS;
    let each = MEASURES
        .map(|measure| (report.median(twenty, measure) - report.median(one, measure)) / (size - 1) as f64);
    let [connections, polls, cpu] = each.map(number);
    report.note(format!(
        "Each gateway adds {connections} connections, {polls} polls a second and {cpu}% of a core."
    ));
    let hundred = MEASURES
        .into_iter()
        .zip(each)
        .map(|(measure, each)| (measure, report.median(one, measure) + 99.0 * each));
    report.record("100 gateways, extrapolated", &hundred.collect::<Vec<_>>());
    Ok(report)
}

/// The gateways' connections, their polls a second, and their backends' share of a core in percent.
pub fn watch_postgres(lab: &Lab, window: Duration) -> Result<[f64; 3]> {
    let polls =
        || lab.sql.number(r"SELECT sum(calls) FROM pg_stat_statements WHERE query ~ '/\* \w+ poll \*/'");
    let cpu = || {
        let pids = lab.sql.column(&format!("SELECT pid {SERVER_SESSIONS}"))?;
        anyhow::Ok(
            pids.into_iter()
                .filter_map(|pid| Some((pid.clone(), thread_cpu_seconds(&pid)?)))
                .collect::<HashMap<_, _>>(),
        )
    };
    let (cpu_before, polls_before, start) = (cpu()?, polls()?, Instant::now());
    thread::sleep(window);
    let (cpu_after, polls_after, seconds) = (cpu()?, polls()?, start.elapsed().as_secs_f64());
    let used: f64 = cpu_after.iter().map(|(pid, after)| after - cpu_before.get(pid).unwrap_or(&0.0)).sum();
    Ok([cpu_after.len() as f64, (polls_after - polls_before) / seconds, used * 100.0 / seconds])
}
