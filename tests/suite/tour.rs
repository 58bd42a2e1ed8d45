//! `levee demo --tour`.

use crate::harness::*;

#[test]
fn the_tour_shows_what_clients_saw_and_what_postgres_counted() {
    let output =
        run(&["demo", "--tour", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"], &[]).succeeds();
    let expected: [(&str, &[&str]); 6] = [
        ("1. Penetration", &["2000 replies with status 404", "Postgres ran"]),
        ("2. Stampede", &["with status 200, from memory", "Postgres ran"]),
        ("3. Mass expiry", &["with status 200, from memory", "Postgres ran"]),
        ("4. A change", &["13.99 before, and 1.25 from", "Postgres ran"]),
        ("5. Redis outage", &["with status 200, from Postgres", "Postgres ran"]),
        ("6. Postgres outage", &["with status 200, marked with Levee-Stale", "500 replies with status 503"]),
    ];
    for (title, figures) in expected {
        let scene = output.split("\n\n").find(|scene| scene.starts_with(title)).expect(title);
        assert!(figures.iter().all(|figure| scene.contains(figure)), "{output}");
        assert!(title.contains("Postgres outage") || !scene.contains("status 503"), "{output}");
    }
    assert!(output.contains("Postgres ran  1 query for 1 row"), "{output}");
}
