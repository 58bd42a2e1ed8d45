//! What clients see when Redis or Postgres fails, and what Postgres sees when clients flood.

use std::{ops::Range, thread, time::Duration};

use anyhow::{Result, ensure};

use super::LEVEE;
use crate::{
    client::call_all,
    lab::{Lab, SERVER_SESSIONS},
    load::{gets, warm},
    paced::{Pace, Paced, percentile},
    race::RATE,
    report::{Bound::AtMost, Report, Target},
    server::{Program, Server, Setup},
    table::{Shape, Table},
    wrk::{CONNECTIONS, Wrk},
};

const FAILED: &str = "failed requests";

/// Two seconds of normal service, then three with Redis stopped and its connections left open.
pub fn redis_frozen(lab: &mut Lab) -> Result<Report> {
    const SPANS: [(&str, Range<f64>); 3] =
        [("before", 0.0..2.0), ("first second", 2.0..3.0), ("afterwards", 3.0..5.0)];
    let products = Table::products(12_500);
    lab.seed(&[products])?;
    let requests = gets(&products, &lab.keys(&products)?);
    let (hot, cold) = requests.split_at(10_000);
    let nine_hits = hot.chunks_exact(9).cycle();
    let mixed: Vec<_> =
        cold.iter().zip(nine_hits).flat_map(|(miss, hits)| hits.iter().chain([miss])).cloned().collect();

    let mut targets = vec![Target::new("afterwards", "p99 ms", AtMost(2.0)).times(&["before"])];
    targets.push(Target::new("all rounds", FAILED, AtMost(0.0)));
    let (mut report, mut failed) = (Report::new(targets), 0);
    for _ in 0..lab.options.rounds {
        lab.redis.call(&["FLUSHALL"])?;
        let server = Server::start(lab, &Setup::new(Program::Levee, products))?;
        warm(server.address(), hot)?;
        // Enough connections that hits never queue behind the misses that wait for Redis.
        let load =
            Paced::connect(server.address(), Pace { per_second: 5_000.0, seconds: 5, connections: 512 })?;
        let samples = thread::scope(|scope| {
            let load = scope.spawn(|| load.run(&mixed));
            thread::sleep(Duration::from_secs(2));
            lab.redis.freeze()?;
            load.join().expect("the load does not panic")
        })?;
        drop(server);
        lab.redis.thaw()?;

        failed += samples.iter().filter(|sample| sample.status != 200).count();
        for (label, span) in SPANS {
            let during = samples.iter().filter(|sample| span.contains(&sample.due.as_secs_f64()));
            let within = |share| percentile(during.clone().map(|sample| sample.latency), share);
            report.record(
                label,
                &[("p50 ms", within(0.5)), ("p99 ms", within(0.99)), ("slowest ms", within(1.0))],
            );
        }
    }
    report.record("all rounds", &[(FAILED, failed as f64)]);
    Ok(report)
}

/// One outage, read for as many rounds as asked.
pub fn postgres_stopped(lab: &mut Lab) -> Result<Report> {
    let products = Table::products(10_000);
    lab.seed(&[products])?;
    let requests = gets(&products, &lab.keys(&products)?);
    let server = Server::start(lab, &Setup::new(Program::Levee, products))?;
    let mut bodies = Vec::new();
    call_all(server.address(), &requests, |reply| reply.expect(200).map(|reply| bodies.push(reply.body)))?;

    lab.postgres.stop()?;
    // Past `feed.max_lag`, so that the feed no longer vouches for anything.
    thread::sleep(Duration::from_millis(1500));
    let (mut expected, mut failed) = (bodies.iter(), 0.0);
    call_all(server.address(), &requests, |reply| {
        let right = Some(&reply.body) == expected.next() && reply.header("levee-stale") == Some("unverified");
        failed += f64::from(!right);
        Ok(())
    })?;

    let mut report = Report::new(vec![Target::new("all rounds", FAILED, AtMost(0.0))]);
    let wrk = Wrk::prepare(&requests)?;
    for _ in 0..lab.options.rounds {
        let tally = wrk.run(server.address(), CONNECTIONS, lab.options.seconds)?;
        failed += tally.refused;
        report.record(LEVEE, &[(RATE, tally.replies / tally.seconds()), ("p99 ms", tally.p99_micros / 1e3)]);
    }
    report.record("all rounds", &[(FAILED, failed)]);
    Ok(report)
}

/// Postgres is slowed to 20 ms a row, so that one core can offer ten times what it takes.
pub fn overload(lab: &mut Lab) -> Result<Report> {
    // Levee's defaults: `pool_size` for loads, and beside it `write_pool_size` and the feed's connection.
    const BOUNDS: [(&str, f64); 2] = [("most connections", 16.0), ("most loads in flight", 10.0)];
    let products = Table::products(400_000);
    let slow = products.twin("slow", Shape::SlowView);
    lab.seed(&[Table { bytes: 0, ..products }, slow])?;
    let requests = gets(&slow, &lab.keys(&slow)?);
    let start = || {
        lab.redis.call(&["FLUSHALL"])?;
        Server::start(lab, &Setup::new(Program::Levee, slow))
    };
    let tally = Wrk::prepare(&requests)?.run(start()?.address(), CONNECTIONS, 2)?;
    let capacity = (tally.replies - tally.refused) / tally.seconds();
    ensure!(capacity > 0.0, "no cold read was answered");

    let mut report =
        Report::new(BOUNDS.map(|(measure, most)| Target::new("all rounds", measure, AtMost(most))).into());
    let mut peaks = [0.0_f64; 2];
    for _ in 0..lab.options.rounds {
        // A killed gateway's queries run on, and would be counted against the next.
        while lab.sql.number(&format!("SELECT count(pg_terminate_backend(pid)) {SERVER_SESSIONS}"))? > 0.0 {
            thread::sleep(Duration::from_millis(20));
        }
        let server = start()?;
        let (per_second, seconds) = (capacity * 10.0, lab.options.seconds);
        // A read may wait out `database.timeout`, which is 2 s, and holds its connection meanwhile.
        let load = Paced::connect(
            server.address(),
            Pace { per_second, seconds, connections: (per_second * 2.5) as usize },
        )?;
        let samples = thread::scope(|scope| {
            let load = scope.spawn(|| load.run(&requests));
            while !load.is_finished() {
                for (peak, only) in
                    peaks.iter_mut().zip(["", r"AND state = 'active' AND query ~ '/\* \w+ load \*/'"])
                {
                    *peak = peak.max(lab.sql.number(&format!("SELECT count(*) {SERVER_SESSIONS} {only}"))?);
                }
                thread::sleep(Duration::from_millis(20));
            }
            load.join().expect("the load does not panic")
        })?;

        ensure!(
            samples.iter().all(|sample| matches!(sample.status, 200 | 503)),
            "a reply was neither 200 nor 503"
        );
        let served = samples.iter().filter(|sample| sample.status == 200).count() as f64 / f64::from(seconds);
        let p99 = percentile(samples.iter().map(|sample| sample.latency), 0.99);
        report.record(
            LEVEE,
            &[("capacity/s", capacity), ("offered/s", per_second), ("served/s", served), ("p99 ms", p99)],
        );
    }
    report.record("all rounds", &[(BOUNDS[0].0, peaks[0]), (BOUNDS[1].0, peaks[1])]);
    Ok(report)
}
