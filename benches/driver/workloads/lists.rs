//! Category pages and product pages, under SQL updates, beside HTTP caches that are equally fresh.

use anyhow::Result;

use super::{
    LEVEE, PEERS,
    reads::{changing, race_with_other_build},
};
use crate::{
    lab::Lab,
    load::Ask,
    race::{Entry, QUERIES, RATE, Updates, race},
    report::{
        Bound::{self, AtLeast, AtMost, Open},
        Report, Target,
    },
    server::{
        Program::{self, Haproxy, Levee, Nginx, Varnish},
        Setup,
    },
    shop,
    table::{CATEGORIES, Shape, Table},
};

fn entries(ask: Ask, table: Table, resource: &'static str, script: fn(&Table) -> String) -> [Entry; 4] {
    [Levee, Varnish, Nginx, Haproxy].map(|program| {
        let entry = changing(program, 200);
        let updates = entry.updates.map(|updates| Updates { script, ..updates });
        Entry { ask, updates, setup: Setup { table, resource, ..entry.setup }, ..entry }
    })
}

fn against_peers(measure: &'static str, bound: Bound) -> Target {
    Target::new(LEVEE, measure, bound).times(&PEERS.map(Program::name))
}

pub fn lists(lab: &mut Lab) -> Result<Report> {
    let entries = entries(Ask::Page, shop::LISTED, shop::LISTS_CONFIG, shop::update_stock_or_price);
    race_with_other_build(
        lab,
        entries.into(),
        vec![against_peers(RATE, AtLeast(5.0)).headline(), against_peers(QUERIES, AtMost(0.1))],
    )
}

pub fn churning(lab: &mut Lab) -> Result<Report> {
    let entries = entries(Ask::Page, shop::LISTED, shop::LISTS_CONFIG, shop::update_ten_prices);
    race_with_other_build(
        lab,
        entries.into(),
        vec![against_peers(RATE, AtLeast(1.0)), against_peers(QUERIES, Open)],
    )
}

pub fn documents(lab: &mut Lab) -> Result<Report> {
    let entries = entries(Ask::Document, shop::REVIEWED, shop::DOCUMENTS_CONFIG, shop::update_any_part);
    race_with_other_build(
        lab,
        entries.into(),
        vec![against_peers(RATE, AtLeast(5.0)).headline(), against_peers(QUERIES, Open)],
    )
}

/// Each request has the JWT of one of 10,000 users, whose teams a table gives.
pub fn members(lab: &mut Lab) -> Result<Report> {
    lab.sql.run(&format!(
        "CREATE TABLE members AS SELECT n AS user_id, (n - 1) % {} + 1 AS team FROM generate_series(1, 10000) n;
         CREATE TABLE keepers AS SELECT user_id, user_id + more AS team FROM members, generate_series(0, 2) more;
         CREATE INDEX ON members (user_id); CREATE INDEX ON keepers (user_id)",
        CATEGORIES
    ))?;
    let rule = |owner: &str, table: &str| {
        format!(
            "read = 'owner'\nowner = '{owner}'\nmember = {{ table = '{table}', user = 'user_id', group = 'team' }}"
        )
    };
    let entry = |label, table, ask, resource: String| {
        let hits = Entry::hits(Levee, table);
        Entry { label, ask, setup: Setup { resource: resource.leak(), ..hits.setup }, ..hits }
    };
    let (rows, public) = (Table::products(10_000).twin("few", Shape::IntegerKey), "read = 'public'");
    let entries = [
        entry("public rows", rows, Ask::Get, public.into()),
        entry("a member's rows", rows, Ask::WithJwt, rule("id", "keepers")),
        entry("public pages", shop::LISTED, Ask::Page, shop::LISTS_CONFIG.into()),
        entry(
            "a member's pages",
            shop::LISTED,
            Ask::PageWithJwt,
            shop::LISTS_CONFIG.replace(public, &rule("category_id", "members")),
        ),
    ];
    let targets =
        entries.chunks(2).map(|pair| Target::new(pair[1].label, RATE, AtLeast(0.8)).times(&[pair[0].label]));
    race(lab, &entries, targets.collect())
}
