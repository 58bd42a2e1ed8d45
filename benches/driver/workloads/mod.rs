//! Every workload, in the order that a full run takes them.

mod breadth;
mod capture;
mod faults;
mod footprint;
mod latency;
mod lists;
mod policies;
mod protocols;
mod reads;
mod streams;
mod threads;
mod views;
mod writes;

use anyhow::Result;

use crate::{lab::Lab, report::Report, server::Program};

const LEVEE: &str = Program::Levee.name();
const PEERS: [Program; 3] = [Program::Varnish, Program::Nginx, Program::Haproxy];

pub struct Workload {
    pub name: &'static str,
    pub run: Run,
    pub about: &'static str,
}

type Run = fn(&mut Lab) -> Result<Report>;

const fn workload(name: &'static str, run: Run, about: &'static str) -> Workload {
    Workload { name, run, about }
}

#[rustfmt::skip]
pub const ALL: &[Workload] = &[
    workload("equal-freshness", reads::equal_freshness, "Zipf reads of 100,000 rows under 200 SQL updates a second; peers have a 1 s TTL"),
    workload("lists", lists::lists, "Zipf reads of 10,000 category pages under 200 SQL updates a second; peers have a 1 s TTL"),
    workload("lists-churning", lists::churning, "The same, while the order of each category changes four times a second"),
    workload("documents", lists::documents, "Zipf reads of 100,000 products with their brand and reviews, under 200 SQL updates a second"),
    workload("views", views::views, "Product pages and category pages from views, beside the same pages made by embedding"),
    workload("members", lists::members, "Hits on rows and pages by 10,000 members of teams, beside public hits"),
    workload("policies", policies::reads, "10,000 users read their teams' pages under row security, beside a transaction per request"),
    workload("policy-streams", policies::streams, "10,000 users watch their teams' pages under row security, and each page changes twice a second"),
    workload("fan-out", streams::fan_out, "From an SQL update to its event, for one subscriber of a page and for 10,000"),
    workload("quiet-streams", streams::quiet, "What 10,000 streams of different pages cost while nothing changes"),
    workload("hits", reads::hits, "Hits over 10,000 keys"),
    workload("http2", protocols::http2, "Hits over HTTP/2 in cleartext, with many streams on a connection and with one"),
    workload("http2-2kb", protocols::http2_larger, "Hits over HTTP/2 on rows of 2 KB, with many streams on a connection"),
    workload("tls", protocols::tls, "Hits over TLS, in HTTP/1.1 and HTTP/2, on connections that are kept alive"),
    workload("hit-latency", latency::hits, "Hits at a fixed rate, half of what the slowest peer can serve"),
    workload("misses", reads::misses, "Reads of a million rows, none of them cached"),
    workload("redis-hits", reads::redis_hits, "Reads of 10,000 rows that only Redis holds"),
    workload("strict", reads::strict, "Reads that reflect every earlier commit"),
    workload("requests", reads::requests, "Junk ids, 304s, JWTs, owner reads and batches, beside plain hits"),
    workload("commit-to-fresh", latency::commit_to_fresh, "From an SQL update to the first reply that shows it, under a full load of hits"),
    workload("trigger", |lab| capture::trigger(lab, "on"), "What change capture costs 32 writers of single rows"),
    workload("trigger-async", |lab| capture::trigger(lab, "off"), "The same, with commits that do not wait for the disk"),
    workload("copy", capture::copy, "What change capture costs a COPY of 300,000 narrow rows"),
    workload("large-schema", capture::large_schema, "What the polls of one gateway cost with 200 resources, or 1,000 partitions"),
    workload("counter", writes::counter, "64 clients decrement one row"),
    workload("write-policies", writes::policies, "PATCH under each write policy"),
    workload("memory", footprint::memory, "Resident memory per cached row"),
    workload("big-table", footprint::big_table, "Starting on a table of ten million rows"),
    workload("gateways", footprint::gateways, "What 1 to 20 gateways cost one Postgres that takes 200 updates a second"),
    workload("redis-frozen", faults::redis_frozen, "Redis freezes under 5,000 reads a second, nine in ten of them hits"),
    workload("postgres-stopped", faults::postgres_stopped, "Reads of 10,000 cached rows with Postgres down"),
    workload("overload", faults::overload, "Ten times the cold reads that Postgres can answer"),
    workload("rows-100b", |lab| reads::sized(lab, 10_000, 100), "Hits over 10,000 rows of 100 bytes"),
    workload("rows-10kb", |lab| reads::sized(lab, 2_000, 10_000), "Hits over 2,000 rows of 10 KB"),
    workload("rows-500kb", |lab| reads::sized(lab, 100, 500_000), "Hits over 100 rows of 500 KB"),
    workload("key-hits", reads::key_hits, "Hits by integer, uuid and text key, and on a view"),
    workload("key-misses", reads::key_misses, "Misses by integer, uuid and text key, and on a view"),
    workload("key-filter", reads::key_filter, "Misses of `?id=eq.42`, beside misses of `/42` and hits of both"),
    workload("connections", reads::connections, "Hits from 10,000 connections"),
    workload("two-workers", reads::two_workers, "Hits and misses with one worker and with two"),
    workload("two-threads", threads::two_threads, "Hits on one key from one address, served from memory by one thread and by two"),
    workload("list-shapes", breadth::shapes, "Hits and first loads of short, long, wide, deep, counted and searched lists"),
    workload("tenfold-lists", breadth::tenfold, "Ten times the distinct lists, the SQL updates and the resources"),
    workload("tenfold", reads::tenfold, "Ten times the keys, and ten times the SQL updates"),
];
