//! `levee demo --tour`.

use std::ops::RangeInclusive;

use crate::harness::*;

/// A title, what clients saw, and how many queries Postgres ran for how many rows.
type Scene = (&'static str, &'static [&'static str], RangeInclusive<u64>, u64);

const SCENES: [Scene; 7] = [
    // The gate lets a few of the 2,000 through.
    ("1. Penetration", &["2000 replies with status 404"], 0..=10, 0),
    ("2. Stampede", &["with status 200, from memory"], 1..=1, 1),
    ("3. Mass expiry", &["1000 replies with status 200, from memory"], 1..=500, 1000),
    ("4. A change", &["268.99 before, and 1.25 from"], 1..=1, 1),
    // Only the page that changed is loaded again. Its 21st row tells that there is a next page.
    (
        "5. A row enters",
        &["lantern\" on top before, and \"Tea light\" from", "12 replies with status 200, from memory"],
        1..=1,
        21,
    ),
    ("6. Redis outage", &["500 replies with status 200, from memory"], 1..=500, 500),
    (
        "7. Postgres outage",
        &["500 replies with status 200, marked with Levee-Stale", "500 replies with status 503"],
        1..=999,
        999,
    ),
];

#[test]
fn the_tour_shows_what_clients_saw_and_what_postgres_counted() {
    let output =
        run(&["demo", "--tour", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"], &[]).succeeds();
    for (title, seen, queries, rows) in SCENES {
        let scene = output.split("\n\n").find(|scene| scene.starts_with(title)).expect(title);
        assert!(seen.iter().all(|figure| scene.contains(figure)), "{scene}");
        assert!(title.contains("Postgres outage") || !scene.contains("status 503"), "{scene}");

        let (_, counted) = scene.split_once("Postgres ran").expect(title);
        let counted: Vec<u64> = counted.split(' ').filter_map(|word| word.parse().ok()).collect();
        assert!(queries.contains(&counted[0]) && counted[1] == rows, "{scene}");
    }
}
