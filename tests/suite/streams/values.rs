//! Live streams: each subscriber has the current value, or is told that it may not.

use std::io::{Write, read_to_string};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::harness::*;

pub const LIVE: &str = "
    [resources.products]
    live = true
    filter = ['stock']
    sort = ['price']
    embed = ['reviews']
    [resources.reviews]
    columns = ['id', 'body']
    read = 'public'
";
const CHEAPEST: &str = "/products?stock=eq.100&order=price&limit=2&select=id";

pub fn shop() -> World {
    let world = World::new();
    world.sql("CREATE TABLE reviews (id int PRIMARY KEY, product_id bigint REFERENCES products, body json)");
    world
}

#[test]
fn rows_batches_lists_and_documents_send_their_value_whenever_it_differs() {
    let world = shop();
    let levee = world.levee(LIVE);
    levee.await_gate("products");
    for (path, changes) in [
        (
            "/products/1",
            vec!["UPDATE products SET name = 'new' WHERE id = 1", "DELETE FROM products WHERE id = 1"],
        ),
        (
            "/products/5000",
            vec!["INSERT INTO products VALUES (5000, 'late')", "DELETE FROM products WHERE id = 5000"],
        ),
        (
            "/products?ids=2,6000",
            vec!["INSERT INTO products VALUES (6000, 'late')", "UPDATE products SET stock = 1 WHERE id = 2"],
        ),
        (
            CHEAPEST,
            vec![
                "UPDATE products SET price = 1 WHERE id = 900",
                "UPDATE products SET stock = 0 WHERE id = 900",
            ],
        ),
        (
            "/products/7?select=name,reviews(body)",
            vec!["INSERT INTO reviews VALUES (1, 7, E'{\\r\\n\\n\"data\": \"ü\"}')", "TRUNCATE reviews"],
        ),
    ] {
        let mut events = levee.watch(path);
        for change in ["SELECT"].into_iter().chain(changes) {
            world.sql(change);
            let mut event = events.news().unwrap();
            // A table that was truncated is inspected again before anything is vouched for.
            if event.kind == "stale" && change.starts_with("TRUNCATE") {
                event = events.news().unwrap();
            }
            let reply = levee.strict(path);
            let expected = if reply.status == 404 { Value::Null } else { reply.json() };
            assert_eq!((event.kind.as_str(), event.data), ("message", expected), "{path} after {change}");
            if reply.status == 200 && !path.contains("ids=") {
                assert_eq!(event.id.as_deref(), Some(reply.etag()));
            }
        }
    }
    levee.await_metric("levee_watchers", |watchers| watchers == 0.0);
    levee.await_metric("levee_streams", |streams| streams == 0.0);
}

#[test]
fn all_who_watch_a_query_share_one_load_and_other_changes_cost_nothing() {
    let world = shop();
    let levee = world.levee(&format!("cache.ttl = '50ms'\n{LIVE}"));
    let respelled = "/products?select=id&limit=2&order=price.asc&stock=in.(0100)";
    let mut crowd: Vec<_> = (0..40).map(|n| levee.watch([CHEAPEST, respelled][n % 2])).collect();
    let mut marker = levee.watch("/products/500");
    crowd.iter_mut().chain([&mut marker]).for_each(|events| drop(events.value()));
    assert_eq!((levee.metric("levee_watchers"), levee.metric("levee_streams")), (2.0, 41.0));

    for round in 0..5 {
        world.sql(&format!("UPDATE products SET name = 'v{round}' WHERE id = 500"));
        marker.await_value(|row| row["name"] == format!("v{round}"));
    }
    assert_eq!((world.calls("/* levee query */"), crowd[0].arrived().unwrap()), (1, vec![]));

    // This reloads the list, but does not change it.
    world.sql("UPDATE products SET price = 99 WHERE id = 600");
    eventually("it is loaded again", || world.calls("/* levee query */") == 2);
    world.sql("UPDATE products SET price = 1 WHERE id = 600");
    crowd.iter_mut().for_each(|events| assert_eq!(events.value(), json!([{ "id": 600 }, { "id": 1 }])));
    assert_eq!(world.calls("/* levee query */"), 3);
}

#[test]
fn a_reconnect_to_another_gateway_skips_only_a_value_that_the_client_has() {
    let world = shop();
    let gateways = [world.levee(LIVE), world.levee(LIVE)];
    let id = gateways[0].watch(CHEAPEST).news().unwrap().id.unwrap();
    let mut current = gateways[1].watch(Request::get(CHEAPEST).header("Last-Event-ID", &id));
    world.sql("UPDATE products SET price = 1 WHERE id = 9");
    assert_eq!(current.value()[0]["id"], 9);
    for id in [&id, "junk", "*"] {
        assert_eq!(gateways[1].watch(Request::get(CHEAPEST).header("Last-Event-ID", id)).value()[0]["id"], 9);
    }
}

#[test]
fn a_stream_says_stale_while_the_feed_is_cut_and_then_sends_the_value_again() {
    let world = shop();
    let (levee, relay) =
        world.relayed_levee(&format!("feed.max_lag = '2s'\ndatabase.timeout = '1s'\n{LIVE}"));
    let [mut changed, mut same] = ["/products/1", CHEAPEST].map(|path| levee.watch(path));
    let before = [changed.value(), same.value()];

    relay.refuse(FEED);
    world.sql("UPDATE products SET name = 'unseen' WHERE id = 1");
    assert_eq!([changed.stale(), same.stale()], ["unverified"; 2]);
    let mut late = levee.watch("/products/2");
    late.stale();
    assert_eq!(world.loads(), 1);

    relay.restore();
    assert_eq!([changed.value()["name"].clone(), same.value()], [json!("unseen"), before[1].clone()]);
    assert_eq!(late.value()["id"], 2);
}

#[test]
fn a_load_that_outlasts_the_bound_is_announced_and_its_old_value_is_never_sent() {
    let world = shop();
    let (levee, relay) = world.relayed_levee(&format!("feed.max_lag = '2s'\n{LIVE}"));
    let mut events = levee.watch("/products/1");
    events.value();

    relay.hold_replies_with(READ, "second");
    world.sql("UPDATE products SET name = 'second' WHERE id = 1");
    relay.await_held();
    world.sql("UPDATE products SET name = 'third' WHERE id = 1");
    assert_eq!(events.stale(), "loading");
    // By the time of this one's announcement, the value that is held is older than the bound.
    let _lock = world.lock("reviews");
    assert_eq!(levee.watch("/products/2?select=reviews(id)").stale(), "loading");
    relay.restore();
    assert_eq!(events.value()["name"], "third");
}

#[test]
fn a_stream_outlasts_a_restart_of_postgres_and_a_change_of_its_table() {
    let mut world = shop();
    let levee = world.levee(&format!("feed.max_lag = '1s'\n{LIVE}"));
    let mut events = levee.watch("/products?stock=eq.100&limit=1&select=name");
    let mut shows = |name: &str| events.shows(&levee, |rows| rows[0]["name"] == name);
    shows("product 1");
    world.postgres.stop().unwrap();
    world.postgres.start_again().unwrap();
    world.sql("UPDATE products SET name = 'restarted' WHERE id = 1");
    shows("restarted");
    world.sql("ALTER TABLE products ALTER stock TYPE bigint, ALTER name TYPE text USING upper(name)");
    shows("RESTARTED");
    world.sql("ALTER TABLE products RENAME name TO title; UPDATE products SET title = 'renamed'");
    levee.refuses("/products/1");
    world.sql("ALTER TABLE products RENAME title TO name");
    shows("renamed");
}

#[test]
fn without_capture_a_stream_follows_the_ttl() {
    let world = shop();
    let levee = world.levee(&format!("{LIVE}\n[resources.products]\ncapture = false\nttl = '200ms'"));
    let mut events = levee.watch(CHEAPEST);
    events.value();
    world.sql("UPDATE products SET price = 1 WHERE id = 9");
    assert_eq!(events.value()[0]["id"], 9);
}

#[test]
fn a_list_that_keeps_changing_is_not_loaded_after_every_poll() {
    let world = shop();
    let levee = world.levee(LIVE);
    let (mut events, mut session) = (levee.watch(CHEAPEST), world.session());
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(2) {
        session.run("UPDATE products SET price = price + 0.01 WHERE id = 500");
    }
    session.run("UPDATE products SET price = 1 WHERE id = 500");
    events.await_value(|rows| rows[0]["id"] == 500);
    let loads = world.calls("/* levee query */");
    assert!(loads < 20, "{loads} loads");
}

#[test]
fn a_client_that_reads_nothing_holds_back_nobody_and_then_skips_to_the_latest() {
    const VERSIONS: usize = 40;
    let world = shop();
    let levee = world.levee(LIVE);
    let mut slow = Events::over(Client::with_small_buffer(levee.address()), "/products/1");
    let mut quick = levee.watch("/products/1");
    let is_version = |row: &Value, version: usize| row["stock"] == version;
    for version in 1..=VERSIONS {
        world.sql(&format!("UPDATE products SET stock = {version}, name = repeat('x', 200000) WHERE id = 1"));
        quick.await_value(|row| is_version(row, version));
    }
    let seen = std::iter::repeat_with(|| slow.value()).take_while(|row| !is_version(row, VERSIONS)).count();
    assert!(seen < VERSIONS / 4, "{seen} earlier values");
}

#[test]
fn a_request_that_can_have_no_stream_gets_its_error() {
    let world = shop();
    world.sql("ALTER TABLE products ADD address inet");
    let levee = world.levee(&format!(
        "{LIVE}\n[resources.products]\nfilter = ['address']\ncolumns = ['id', 'price', 'stock', 'address']"
    ));
    let ask = |path: &str| levee.send(Request::get(path).streamed());
    assert_eq!(ask("/users/1").problem(406), "not_live");
    assert!(Events::try_open(levee.address(), "/products/1?select=nothing").is_err());
    assert_eq!(ask("/products/x").problem(400), "invalid_id");
    assert_eq!(
        [ask("/products?name=eq.a"), ask("/products?address=eq.x")].map(|reply| reply.problem(400)),
        ["invalid_query"; 2]
    );
    assert!(levee.get("/products/1").header("vary").unwrap().contains("Accept"));
    levee.await_metric("levee_streams", |streams| streams == 0.0);
}

#[test]
fn a_stream_is_framed_as_its_request_asks_and_a_head_gets_none() {
    let world = shop();
    let mut levee = world.levee(LIVE);
    let sockets =
        ["GET /products/1 HTTP/1.1", "GET /products/1 HTTP/1.0", "HEAD /products/1 HTTP/1.1"].map(|line| {
            let mut socket = TcpStream::connect(levee.address()).unwrap();
            write!(socket, "{line}\r\nHost: levee\r\nAccept: text/event-stream\r\n\r\n").unwrap();
            socket.peek(&mut [0]).unwrap();
            socket
        });
    levee.await_metric("levee_streams", |streams| streams == 2.0);
    levee.signal(Signal::TERM);
    let [chunked, plain, head] = sockets.map(|socket| read_to_string(socket).unwrap());
    let body = |reply: &str| reply.split_once("\r\n\r\n").unwrap().1.to_owned();
    assert!(body(&chunked).ends_with("}\n\n\r\n0\r\n\r\n"), "{chunked}");
    assert!(
        body(&plain).starts_with("retry: ") && plain.ends_with("}\n\n") && !body(&plain).contains('\r'),
        "{plain}"
    );
    assert!(head.contains("text/event-stream") && body(&head).is_empty(), "{head}");
    assert!(levee.await_exit().success());
}

#[test]
fn a_quiet_stream_is_kept_alive_past_the_idle_timeout() {
    let world = shop();
    let levee = world.levee(&format!("server.idle_timeout = '1s'\n{LIVE}"));
    let mut events = levee.watch("/products/1");
    events.value();
    assert_eq!(events.next(), Some(Event { watch: None, kind: "alive".into(), id: None, data: json!({}) }));
}

#[test]
fn a_new_stream_starts_after_the_gateways_own_write_also_where_others_are_watching() {
    let world = shop();
    let (levee, relay) = world.relayed_levee(&format!("feed.max_lag = '2s'\n{LIVE}"));
    let paths = ["/products/1", "/products?limit=1"];
    let _others = paths.map(|path| levee.watch(path));
    let shows = |name: &str| {
        levee.write("PATCH", "/products/1", json!({ "name": name })).is(200);
        for path in paths {
            let first = levee.watch(path).news().unwrap();
            assert!(first.kind == "stale" || first.data.to_string().contains(name), "{first:?} after {name}");
        }
    };
    (0..6).for_each(|round| shows(&format!("round {round}")));

    // Now the row's tag is held, so no load is good for longer than a moment.
    relay.refuse(FEED);
    let before = world.loads();
    shows("unpolled");
    levee.await_degraded("feed", true);
    assert!(world.loads() - before < 20);
}

#[test]
fn the_watchers_of_a_locked_table_hold_back_no_other_resources() {
    let world = shop();
    world.sql("INSERT INTO reviews VALUES (1, 1)");
    let levee =
        world.levee(&format!("resources.reviews.live = true\nresources.reviews.sort = ['id']\n{LIVE}"));
    let _many: Vec<_> = (1..=100).map(|limit| levee.watch(format!("/reviews?limit={limit}"))).collect();
    let mut healthy = levee.watch(CHEAPEST);
    healthy.value();
    let mut session = world.session();
    session.run("BEGIN; UPDATE reviews SET id = 2; COMMIT; BEGIN; LOCK reviews");
    world.await_lock_wait("levee-query");
    world.sql("UPDATE products SET price = 1 WHERE id = 9");
    assert_eq!(healthy.value()[0]["id"], 9);
}
