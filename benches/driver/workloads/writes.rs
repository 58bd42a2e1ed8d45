//! Writes: through Levee, and around it.

use anyhow::{Result, ensure};
use serde_json::json;

use super::LEVEE;
use crate::{
    lab::Lab,
    load::write,
    machine::cpu_seconds,
    pgbench::Writers,
    race::{CPU, P99},
    report::{
        Bound::{AtLeast, Open},
        Figure, Report, Target,
    },
    server::{Program, Server, Setup},
    table::{Shape, Table},
    wrk::{CONNECTIONS, Wrk},
};

const ACCEPTED: &str = "accepted/s";

pub fn counter(lab: &mut Lab) -> Result<Report> {
    let products = Table::products(1_000);
    lab.seed(&[products, products.twin("plain", Shape::IntegerKey)])?;
    lab.sql.run("UPDATE products SET stock = 2000000000; UPDATE plain SET stock = 2000000000")?;
    let resource = "read = 'public'\ncounters = ['stock']";
    let requests = [write("POST", "/products/1/stock/decrement", &json!({ "by": 1 }))];
    let stock = || lab.sql.number("SELECT stock FROM products WHERE id = 1");

    let mut report =
        Report::new(vec![Target::new(LEVEE, ACCEPTED, AtLeast(3.0)).times(&["pgbench"]).headline()]);
    for _ in 0..lab.options.rounds {
        lab.sql.run("VACUUM")?;
        let server = Server::start(lab, &Setup { resource, ..Setup::new(Program::Levee, products) })?;
        let before = stock()?;
        let (accepted, figures) = send(lab, &server, &requests)?;
        let sold = before - stock()?;
        // wrk hangs up on the requests that are in flight when its time is up.
        let possible = accepted..=accepted + CONNECTIONS as f64;
        ensure!(
            possible.contains(&sold),
            "{accepted} decrements were accepted, but the stock fell by {sold}"
        );
        report.record(LEVEE, &figures);
        drop(server);

        let script = "UPDATE plain SET stock = stock - 1 WHERE id = 1 AND stock >= 1";
        let rate = Writers::start(lab, script, CONNECTIONS, None, lab.options.seconds)?.finish()?;
        report.record("pgbench", &[(ACCEPTED, rate)]);
    }
    Ok(report)
}

pub fn policies(lab: &mut Lab) -> Result<Report> {
    let products = Table::products(300_000);
    lab.seed(&[products])?;
    lab.redis.call(&["CONFIG", "SET", "appendonly", "yes"])?;
    let keys = lab.keys(&products)?;
    let policies = [
        (
            "invalidate",
            "read = 'public'\nmethods = ['GET', 'PATCH']\nwritable = ['stock']\nwrite = 'invalidate'",
        ),
        ("through", "read = 'public'\nmethods = ['GET', 'PATCH']\nwritable = ['stock']\nwrite = 'through'"),
        ("behind", "read = 'public'\nmethods = ['GET', 'PATCH']\nwritable = ['stock']\nwrite = 'behind'"),
    ];
    let mut report = Report::new(vec![
        Target::new("through", ACCEPTED, Open).times(&["invalidate"]),
        Target::new("behind", ACCEPTED, AtLeast(3.0)).times(&["invalidate"]),
    ]);

    // Each turn writes a value of its own, so that Postgres can say how many of its writes arrived.
    let mut mark = 1_000_000;
    for _ in 0..lab.options.rounds {
        for (policy, resource) in policies {
            mark += 1;
            lab.redis.call(&["FLUSHALL"])?;
            lab.sql.run("VACUUM")?;
            let server = Server::start(lab, &Setup { resource, ..Setup::new(Program::Levee, products) })?;
            let patch = |key| write("PATCH", &format!("/products/{key}"), &json!({ "stock": mark }));
            let (accepted, mut figures) = send(lab, &server, &keys.iter().map(patch).collect::<Vec<_>>())?;
            let applied = lab.sql.number(&format!("SELECT count(*) FROM products WHERE stock = {mark}"))?;
            let due = if policy == "behind" { 1.0 } else { accepted.min(products.rows as f64) };
            ensure!(applied >= due, "{policy}: {accepted} writes were accepted, but Postgres has {applied}");
            figures.push(("applied/s", applied / f64::from(lab.options.seconds)));
            report.record(policy, &figures);
        }
    }
    Ok(report)
}

/// Returns how many writes were accepted, and the figures. A refusal, as from a full queue, earns nothing.
fn send(lab: &Lab, server: &Server, requests: &[String]) -> Result<(f64, Vec<Figure>)> {
    let wrk = Wrk::prepare(requests)?;
    let before = cpu_seconds(server.pid())?;
    let tally = wrk.run(server.address(), CONNECTIONS, lab.options.seconds)?;
    let cpu = cpu_seconds(server.pid())? - before;
    let accepted = tally.replies - tally.refused;
    ensure!(accepted > 0.0, "every write was refused");
    let figures = vec![
        (ACCEPTED, accepted / tally.seconds()),
        ("refused/s", tally.refused / tally.seconds()),
        (P99, tally.p99_micros / 1e3),
        (CPU, cpu * 1e6 / tally.replies),
    ];
    Ok((accepted, figures))
}
