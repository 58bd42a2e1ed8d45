//! Read throughput. Each workload is a list of entries and a list of targets.

use anyhow::Result;

use super::{LEVEE, PEERS};
use crate::{
    lab::Lab,
    load::{Ask, Order},
    pgbench::update_any_row,
    race::{Entry, LOADS, RATE, ROWS, Source, Updates, race},
    report::{
        Bound::{self, AtLeast, AtMost, Open},
        Report, Target,
    },
    server::{
        Program::{self, Bare, Haproxy, Levee, Nginx, Origin, Textbook, Varnish},
        Setup,
    },
    table::{Shape, Table},
};

const HOT: Table = Table::products(10_000);
const HITS: Entry = Entry::hits(Levee, HOT);

fn faster(label: &'static str, bound: Bound, rival: &'static str) -> Target {
    Target::new(label, RATE, bound).times(&[rival])
}

/// Each entry after the first, against the first.
pub fn against_first(entries: &[Entry]) -> Vec<Target> {
    entries[1..].iter().map(|entry| faster(entry.label, Open, entries[0].label)).collect()
}

/// Levee keeps its default TTL, which plays no part in its freshness. The others have nothing else.
pub fn changing(program: Program, per_second: u32) -> Entry {
    let entry = Entry::hits(program, Table::products(100_000));
    let setup = Setup { ttl_seconds: if program == Levee { 300 } else { 1 }, ..entry.setup };
    let updates = Updates { per_second, script: update_any_row };
    Entry { setup, order: Order::Zipf, source: Source::Anywhere, updates: Some(updates), ..entry }
}

pub fn equal_freshness(lab: &mut Lab) -> Result<Report> {
    let entries = [Levee, Varnish, Nginx, Haproxy, Textbook].map(|program| changing(program, 200));
    let peers = &entries.map(|entry| entry.label)[1..];
    let targets = vec![
        Target::new(LEVEE, RATE, AtLeast(4.0)).times(peers).headline(),
        Target::new(LEVEE, LOADS, AtMost(0.1)).times(peers),
    ];
    race(lab, &entries, targets)
}

pub fn hits(lab: &mut Lab) -> Result<Report> {
    let entries = [Levee, Varnish, Nginx, Haproxy, Bare].map(|program| Entry::hits(program, HOT));
    let targets = [(2.0, Varnish), (1.3, Nginx), (1.1, Haproxy), (0.9, Bare)]
        .map(|(ratio, peer)| faster(LEVEE, AtLeast(ratio), peer.name()).headline());
    race_with_other_build(lab, entries.into(), targets.into())
}

pub fn misses(lab: &mut Lab) -> Result<Report> {
    let entries = [Levee, Textbook].map(|program| Entry::misses(program, Table::products(1_000_000)));
    race_with_other_build(lab, entries.into(), vec![faster(LEVEE, AtLeast(3.0), Textbook.name()).headline()])
}

/// The other build, if there is one, takes its turn right after Levee, which is the first entry.
pub fn race_with_other_build(lab: &Lab, mut entries: Vec<Entry>, mut targets: Vec<Target>) -> Result<Report> {
    if let Some(program) = Program::other_build(lab) {
        let setup = Setup { program, ..entries[0].setup };
        entries.insert(1, Entry { label: program.name(), setup, ..entries[0] });
        targets.push(faster(LEVEE, AtLeast(1.0), program.name()));
    }
    race(lab, &entries, targets)
}

pub fn redis_hits(lab: &mut Lab) -> Result<Report> {
    let entries = [Levee, Textbook].map(|program| Entry {
        setup: Setup { local_size: "0B", ..Setup::new(program, HOT) },
        source: Source::Redis,
        ..Entry::hits(program, HOT)
    });
    race(lab, &entries, vec![faster(LEVEE, AtLeast(1.5), Textbook.name()).headline()])
}

pub fn strict(lab: &mut Lab) -> Result<Report> {
    let entries =
        [Entry { ask: Ask::Strict, ..HITS }, Entry { source: Source::Anywhere, ..Entry::hits(Origin, HOT) }];
    race(lab, &entries, vec![faster(LEVEE, AtLeast(2.0), Origin.name()).headline()])
}

pub fn requests(lab: &mut Lab) -> Result<Report> {
    let private =
        |label, resource| Entry { label, ask: Ask::WithJwt, setup: Setup { resource, ..HITS.setup }, ..HITS };
    let entries = [
        Entry { label: "hits", ..HITS },
        Entry { label: "junk ids", order: Order::Absent, ..HITS },
        Entry { label: "304s", ask: Ask::Revalidate, ..HITS },
        private("hits with a JWT", "read = 'user'"),
        private("owner reads", "read = 'owner'\nowner = 'id'"),
        Entry { label: "batches of 100", ask: Ask::Batch(100), ..HITS },
    ];
    let targets = vec![
        faster("junk ids", AtLeast(0.9), "hits"),
        faster("304s", AtLeast(0.9), "hits"),
        faster("hits with a JWT", AtLeast(0.7), "hits"),
        faster("owner reads", Open, "hits"),
        Target::new("batches of 100", ROWS, AtLeast(10.0)).times(&["hits"]).in_terms_of(RATE),
    ];
    race(lab, &entries, targets)
}

fn beside_peers(lab: &Lab, entry: impl Fn(Program) -> Entry) -> Result<Report> {
    let best_peer = Target::new(LEVEE, RATE, AtLeast(1.0)).times(&PEERS.map(Program::name));
    race(lab, &[Levee, Varnish, Nginx, Haproxy].map(entry), vec![best_peer])
}

pub fn sized(lab: &Lab, rows: usize, bytes: usize) -> Result<Report> {
    beside_peers(lab, |program| Entry::hits(program, Table { bytes, ..Table::products(rows) }))
}

/// Few keys, so that nginx's open cache files and its connections fit one limit on descriptors.
pub fn connections(lab: &mut Lab) -> Result<Report> {
    beside_peers(lab, |program| Entry { connections: 10_000, ..Entry::hits(program, Table::products(1_000)) })
}

fn by_key(lab: &Lab, products: Table, entry: fn(Program, Table) -> Entry) -> Result<Report> {
    let tables = [
        ("integer key", products),
        ("uuid key", products.twin("by_uuid", Shape::UuidKey)),
        ("text key", products.twin("by_slug", Shape::TextKey)),
        ("view", products.twin("stocked", Shape::View)),
    ];
    let entries = tables.map(|(label, table)| Entry { label, ..entry(Levee, table) });
    race(lab, &entries, against_first(&entries))
}

pub fn key_hits(lab: &mut Lab) -> Result<Report> {
    by_key(lab, HOT, Entry::hits)
}

pub fn key_misses(lab: &mut Lab) -> Result<Report> {
    by_key(lab, Table::products(320_000), Entry::misses)
}

/// An earlier build needs the key in `filter`.
pub fn key_filter(lab: &mut Lab) -> Result<Report> {
    let by_filter = |label, entry: Entry| {
        let setup = Setup { resource: "read = 'public'\nfilter = ['id']", ..entry.setup };
        Entry { label, ask: Ask::ByFilter, setup, ..entry }
    };
    let misses = Entry::misses(Levee, Table::products(320_000).twin("cold", Shape::IntegerKey));
    let entries = vec![
        by_filter(LEVEE, misses),
        Entry { label: "misses by path", ..misses },
        by_filter("hits by filter", HITS),
        Entry { label: "hits by path", ..HITS },
    ];
    let targets =
        vec![faster(LEVEE, AtLeast(0.9), "misses by path"), faster("hits by filter", Open, "hits by path")];
    race_with_other_build(lab, entries, targets)
}

pub fn two_workers(lab: &mut Lab) -> Result<Report> {
    let with =
        |label, workers, entry: Entry| Entry { label, setup: Setup { workers, ..entry.setup }, ..entry };
    let misses = Entry::misses(Levee, Table::products(320_000).twin("cold", Shape::IntegerKey));
    let entries = [
        with("hits, one worker", 1, HITS),
        with("hits, two workers", 2, HITS),
        with("misses, one worker", 1, misses),
        with("misses, two workers", 2, misses),
    ];
    race(lab, &entries, entries.chunks(2).flat_map(against_first).collect())
}

pub fn tenfold(lab: &mut Lab) -> Result<Report> {
    let entries = [
        Entry { label: "10,000 keys", ..Entry::hits(Levee, HOT.twin("few", Shape::IntegerKey)) },
        Entry { label: "100,000 keys", ..Entry::hits(Levee, Table::products(100_000)) },
        Entry { label: "Zipf, 200 updates/s", ..changing(Levee, 200) },
        Entry { label: "Zipf, 2,000 updates/s", ..changing(Levee, 2_000) },
    ];
    race(lab, &entries, entries.chunks(2).flat_map(against_first).collect())
}
