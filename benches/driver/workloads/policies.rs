//! 10,000 users in teams of 20 read and watch their teams' pages, under a policy with a PL/pgSQL helper.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    audience::{Audience, STAMP},
    client::request,
    lab::{Lab, Session},
    load::{Ask, USERS, bearer, jwt},
    machine::cpu_seconds,
    paced::percentile,
    race::{Entry, P99, RATE, Source, Turn, Updates},
    report::{
        Bound::{AtLeast, AtMost},
        Report, Target,
    },
    server::{Program, Server, Setup},
    shop::{self, LISTED, LISTS_CONFIG, Page},
    table::{CATEGORIES, Table},
};

const POLICIES: &str = "
    CREATE ROLE person; GRANT person TO authenticator; GRANT SELECT ON products TO person;
    CREATE FUNCTION uid() RETURNS integer LANGUAGE sql STABLE
        AS $$ SELECT (nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub')::integer $$;
    CREATE FUNCTION is_member(wanted integer) RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER
        AS 'BEGIN RETURN EXISTS (SELECT FROM members WHERE user_id = uid() AND team = wanted); END';
    ALTER TABLE products ENABLE ROW LEVEL SECURITY;
    CREATE POLICY of_team ON products USING (is_member(category_id))";

const POSTGRES_CPU: &str = "Postgres CPU µs/reply";
const FIRST_READS: &str = "first reads/s";

/// Creates the tables and the policy, and gives the settings that serve them.
fn seed(lab: &Lab) -> Result<&'static str> {
    lab.sql.run(&format!(
        "CREATE ROLE authenticator LOGIN NOINHERIT PASSWORD '{}';
         CREATE TABLE members AS SELECT n AS user_id, (n - 1) % {CATEGORIES} + 1 AS team FROM generate_series(1, {USERS}) n;
         ALTER TABLE members ADD PRIMARY KEY (user_id, team)",
        lab.postgres.password()
    ))?;
    lab.seed(&[LISTED])?;
    lab.sql.run(POLICIES)?;
    let (resource, url) =
        (LISTS_CONFIG.replace("public", "policy"), lab.postgres.url_for("authenticator", "postgres"));
    Ok(format!("live = true\n{resource}\n[policies]\nrole = 'person'\nurl = '{url}'").leak())
}

/// Five transactions in 205 take a user out of their team and put them back, so that each user's pages stay readable.
fn change_product_or_member(table: &Table) -> String {
    format!(
        "\\set user random(1, {USERS})
         \\if random(1, 205) <= 5
             WITH gone AS (DELETE FROM members WHERE user_id = :user RETURNING *) INSERT INTO members TABLE gone;
         \\else
             {}
         \\endif
        ",
        shop::update_stock_or_price(table)
    )
}

/// No HTTP cache can share these replies, so the peer runs a transaction for each, as PostgREST does.
pub fn reads(lab: &mut Lab) -> Result<Report> {
    let resource = seed(lab)?;
    let entry = |label, program, ask| Entry {
        label,
        ask,
        setup: Setup { resource, ..Setup::new(program, LISTED) },
        source: Source::Anywhere,
        updates: Some(Updates { per_second: 205, script: change_product_or_member }),
        ..Entry::hits(program, LISTED)
    };
    let entries = [
        entry("Levee", Program::Levee, Ask::TeamPage),
        entry("Levee, no two users on one page", Program::Levee, Ask::PageWithJwt),
        entry("a transaction per request", Program::Origin, Ask::TeamPage),
    ];
    let against =
        |entry: &Entry, measure, bound| Target::new(entry.label, measure, bound).times(&[entries[2].label]);
    let mut report = Report::new(vec![
        against(&entries[0], RATE, AtLeast(10.0)).headline(),
        against(&entries[0], POSTGRES_CPU, AtMost(0.1)),
        against(&entries[1], FIRST_READS, AtLeast(0.67)),
    ]);
    let postgres = lab.postgres.pid().context("Postgres is not running")?;
    for entry in lab.in_rounds(&entries) {
        let turn = Turn::start(lab, entry)?;
        let before = cpu_seconds(postgres)?;
        let mut figures = turn.measure().context(entry.label)?;
        // It includes the writers, the polls and the check of a sample afterwards.
        let micros = (cpu_seconds(postgres)? - before) * 1e6 / f64::from(lab.options.seconds);
        figures.extend([(POSTGRES_CPU, micros / figures[0].1), (FIRST_READS, turn.first_rate)]);
        report.record(entry.label, &figures);
    }
    Ok(report)
}

/// Each user watches the first page of their team, and a row of each such page changes twice a second.
pub fn streams(lab: &mut Lab) -> Result<Report> {
    const LEVEE: &str = "Levee";
    const MESSAGES: &str = "messages/s";
    const CHANGES_A_SECOND: u32 = 2 * CATEGORIES as u32 + 10;
    let setup = Setup { resource: seed(lab)?, ..Setup::new(Program::Levee, LISTED) };
    let ids = lab
        .sql
        .column("SELECT DISTINCT ON (category_id) id FROM products ORDER BY category_id, price, id")?;
    let watch = |user: usize| {
        let headers = bearer(&jwt(&user.to_string())?) + "Accept: text/event-stream\r\n";
        Ok(request("GET", &Page::numbered((user - 1) % CATEGORIES + 1).path(), &headers, ""))
    };
    let requests = (1..=USERS).map(watch).collect::<Result<Vec<_>>>()?;
    let mut report = Report::new(vec![
        Target::new(LEVEE, MESSAGES, AtLeast(20_000.0)),
        Target::new(LEVEE, P99, AtMost(250.0)),
    ]);
    let (url, seconds) = (lab.postgres.url(), lab.options.seconds);
    for _ in 0..lab.options.rounds {
        lab.redis.call(&["FLUSHALL"])?;
        let server = Server::start(lab, &setup)?;
        let mut audience = Audience::send(server.address(), &requests)?;
        let (start, queries) = (Instant::now(), lab.queries()?);
        // Each change carries the moment at which it was due, so a writer that falls behind counts against Levee.
        let write = || {
            let sql = Session::open(&url)?;
            sql.run("SET synchronous_commit = off")?;
            for (number, id) in (0..seconds * CHANGES_A_SECOND).zip(ids.iter().cycle()) {
                let due = Duration::from_secs(1) * number / CHANGES_A_SECOND;
                thread::sleep(due.saturating_sub(start.elapsed()));
                sql.run(&format!("UPDATE products SET name = '{STAMP}{}' WHERE id = {id}", due.as_micros()))?;
            }
            anyhow::Ok(())
        };
        let delays = thread::scope(|scope| {
            let writer = scope.spawn(write);
            let delays = audience.delays(start, Duration::from_secs(u64::from(seconds) + 2));
            writer.join().expect("the writer does not panic").and(delays)
        })?;
        ensure!(!delays.is_empty(), "no change arrived");
        let within = |share| percentile(delays.iter().copied(), share);
        let loads = (lab.queries()? - queries) / f64::from(seconds * CHANGES_A_SECOND);
        let rate = delays.len() as f64 / f64::from(seconds);
        report.record(
            LEVEE,
            &[(MESSAGES, rate), ("p50 ms", within(0.5)), (P99, within(0.99)), ("queries/commit", loads)],
        );
    }
    Ok(report)
}
