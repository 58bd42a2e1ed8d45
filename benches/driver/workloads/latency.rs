//! How long a hit takes, and how long a commit takes to show.

use std::{
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{LEVEE, PEERS};
use crate::{
    client::{Connection, PATIENCE, get},
    lab::{Lab, Session},
    paced::{Pace, Paced, percentile},
    race::{Entry, P99, RATE, Turn},
    report::{Bound::AtMost, Report, Target, number},
    server::Program,
    table::Table,
    wrk::{CONNECTIONS, Wrk},
};

const HOT: Table = Table::products(10_000);

pub fn hits(lab: &mut Lab) -> Result<Report> {
    lab.seed(&[HOT])?;
    let mut slowest = f64::INFINITY;
    for peer in PEERS.map(|peer| Entry::hits(peer, HOT)) {
        let turn = Turn::start(lab, &peer)?;
        let tally =
            Wrk::prepare(&turn.requests)?.run(turn.server.address(), CONNECTIONS, lab.options.seconds)?;
        slowest = slowest.min(tally.replies / tally.seconds());
    }
    let per_second = (slowest / 2.0).round();

    let mut report = Report::new(vec![Target::new(LEVEE, P99, AtMost(1.0)).times(&PEERS.map(Program::name))]);
    report.note(format!("At {} requests a second.", number(per_second)));
    for _ in 0..lab.options.rounds {
        for entry in [Program::Levee].into_iter().chain(PEERS).map(|program| Entry::hits(program, HOT)) {
            let turn = Turn::start(lab, &entry)?;
            let pace = Pace { per_second, seconds: lab.options.seconds, connections: CONNECTIONS };
            let loaded = lab.rows_loaded()?;
            let samples =
                Paced::connect(turn.server.address(), pace)?.run(&turn.requests).context(entry.label)?;
            ensure!(samples.iter().all(|sample| sample.status == 200), "{} sent errors", entry.label);
            ensure!(lab.rows_loaded()? == loaded, "{} went to Postgres", entry.label);
            turn.verify()?;

            let within = |share| percentile(samples.iter().map(|sample| sample.latency), share);
            report.record(
                entry.label,
                &[("p50 ms", within(0.5)), (P99, within(0.99)), ("p99.9 ms", within(0.999))],
            );
        }
    }
    Ok(report)
}

pub fn commit_to_fresh(lab: &mut Lab) -> Result<Report> {
    lab.seed(&[HOT])?;
    let mut report = Report::new(vec![Target::new(LEVEE, P99, AtMost(50.0))]);
    let (entry, url, seconds) = (Entry::hits(Program::Levee, HOT), &lab.postgres.url(), lab.options.seconds);
    for _ in 0..lab.options.rounds {
        let turn = Turn::start(lab, &entry)?;
        let (wrk, server) = (Wrk::prepare(&turn.requests)?, turn.server.address());
        let until = Instant::now() + Duration::from_secs(seconds.into());
        let (tally, delays) = thread::scope(|scope| {
            let probes: Vec<_> =
                (1..=8).map(|id| scope.spawn(move || probe(url, server, id, until))).collect();
            let tally = wrk.run(server, CONNECTIONS, seconds);
            let delays = probes.into_iter().map(|probe| probe.join().expect("a probe does not panic"));
            (tally, delays.collect::<Result<Vec<_>>>())
        });
        let (tally, delays) = (tally?, delays?.concat());
        ensure!(tally.refused == 0.0, "{} replies were errors", tally.refused);
        turn.verify()?;

        let within = |share| percentile(delays.iter().copied(), share);
        report.record(
            LEVEE,
            &[
                ("p50 ms", within(0.5)),
                (P99, within(0.99)),
                ("slowest ms", within(1.0)),
                ("commits", delays.len() as f64),
                (RATE, tally.replies / tally.seconds()),
            ],
        );
    }
    Ok(report)
}

/// Updates one row again and again, and times each from *sending* the update, which is earlier than its commit.
fn probe(url: &str, server: SocketAddr, id: u32, until: Instant) -> Result<Vec<Duration>> {
    let (sql, mut connection) = (Session::open(url)?, Connection::open(server)?);
    // The wait for the disk comes before the commit is visible, so it is no part of the delay.
    sql.run("SET synchronous_commit = off")?;
    let read = get(&format!("/products/{id}"));
    let mut delays = Vec::new();
    while Instant::now() < until {
        let sent = Instant::now();
        let stock =
            sql.number(&format!("UPDATE products SET stock = stock + 1 WHERE id = {id} RETURNING stock"))?;
        while serde_json::from_slice::<Value>(&connection.call(&read)?.expect(200)?.body)?["stock"] != stock {
            ensure!(sent.elapsed() < PATIENCE, "an update did not show within {PATIENCE:?}");
            thread::sleep(Duration::from_millis(1));
        }
        delays.push(sent.elapsed());
        // Without it, every update would come at the same point between two polls.
        thread::sleep(Duration::from_micros(fastrand::u64(0..20_000)));
    }
    Ok(delays)
}
