//! `POST /_live`: many watches on one stream, each of which behaves as on a stream of its own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jsonwebtoken::get_current_timestamp;

use crate::harness::*;
use crate::streams::values::{LIVE, shop};
use crate::users::access::{SECRET, claims, guarded, sign};

pub const OBJECT: &str = "application/vnd.pgrst.object+json";

pub fn live(watches: Value) -> Request {
    Request::new("POST", "/_live").json(json!({ "watches": watches }))
}

fn products(ids: impl IntoIterator<Item = u32>) -> Value {
    ids.into_iter().map(|id| json!({ "path": format!("/products/{id}") })).collect()
}

/// The next event of each of the first `count` watches. It passes over `stale`, which a busy machine can cause.
#[track_caller]
pub fn answers(events: &mut Events, count: usize) -> Vec<Event> {
    let mut answers = BTreeMap::new();
    while answers.len() < count {
        let event = answer(events);
        assert_eq!(answers.insert(event.watch.unwrap(), event), None);
    }
    answers.into_values().collect()
}

#[track_caller]
pub fn answer(events: &mut Events) -> Event {
    std::iter::from_fn(|| events.news()).find(|event| event.kind != "stale").expect("the stream has ended")
}

/// A value, or the status of a refusal.
pub fn gist(event: &Event) -> Value {
    match event.kind.as_str() {
        "message" => event.data.clone(),
        "refused" => json!({ "refused": event.data["status"] }),
        kind => kind.into(),
    }
}

#[test]
fn each_watch_gets_what_its_read_would_and_then_only_its_own_changes() {
    let world = shop();
    world.sql("UPDATE products SET name = repeat('long', 2000) WHERE id = 3");
    let levee = world.levee(LIVE);
    let paths = [
        "/products/1",
        "/products?id=eq.2",
        "/products/3",
        "/products?ids=4,5",
        "/products?order=price&limit=2&select=id",
    ];
    let mut events = levee.watch(live(paths.map(|path| json!({ "path": path })).into()));
    let first: Vec<_> = answers(&mut events, paths.len()).iter().map(gist).collect();
    assert_eq!(first, paths.map(|path| levee.get(path).json()));
    assert_eq!(levee.metric("levee_streams"), 5.0);

    for (id, watch) in [(2, 1), (3, 2), (5, 3)] {
        world.sql(&format!("UPDATE products SET name = name || '!' WHERE id = {id}"));
        let event = answer(&mut events);
        assert_eq!((event.watch, event.data), (Some(watch), levee.strict(paths[watch]).json()));
    }
    drop(events);
    levee.await_metric("levee_streams", |watches| watches == 0.0);
    levee.await_metric("levee_watchers", |watchers| watchers == 0.0);
}

#[test]
fn an_object_is_null_unless_exactly_one_row_matches() {
    let world = shop();
    let levee = world.levee(LIVE);
    let object = |filter| json!({ "path": format!("/products?{filter}&select=id"), "accept": OBJECT });
    let mut events = levee.watch(live(["stock=eq.777", "id=eq.1", "id=eq.0"].map(object).into()));
    let first: Vec<_> = answers(&mut events, 3).iter().map(gist).collect();
    assert_eq!(first, [Value::Null, json!({ "id": 1 }), Value::Null]);
    for (id, value) in [(8, json!({ "id": 8 })), (9, Value::Null)] {
        world.sql(&format!("UPDATE products SET stock = 777 WHERE id = {id}"));
        let event = answer(&mut events);
        assert_eq!((event.watch, event.data), (Some(0), value));
    }
}

#[test]
fn a_stream_takes_over_all_the_places_of_the_one_that_it_replaces_and_resends_no_value() {
    let world = shop();
    let levee = world.levee(&format!("server.max_streams_per_client = 3\n{LIVE}"));
    let mut old = levee.watch(live(products(1..=3)));
    let mut watches = products(1..=4);
    for event in answers(&mut old, 3) {
        watches[event.watch.unwrap()]["id"] = event.id.into();
    }
    world.sql("UPDATE products SET name = 'new' WHERE id = 2");
    answer(&mut old);
    assert_eq!(levee.send(Request::get("/products/9").streamed()).problem(429), "too_many_streams");

    let mut new = levee.watch(live(watches));
    drop(old);
    let first: Vec<_> = answers(&mut new, 4).iter().map(gist).collect();
    let changed = levee.get("/products/2").json();
    assert_eq!(first, ["current".into(), changed, "current".into(), json!({ "refused": 429 })]);
    world.sql("UPDATE products SET name = 'newer' WHERE id = 3");
    assert_eq!(answer(&mut new).data["name"], "newer");
}

#[test]
fn a_watch_that_is_refused_at_the_start_or_by_a_reload_ends_alone() {
    let world = shop();
    let config = guarded(&world, LIVE).with("resources.reviews.live = true");
    let levee = Levee::start(config.clone());
    let cases = [
        (json!({ "path": "/nothing" }), 404),
        (json!({ "path": "/_live" }), 404),
        (json!({ "path": "/openapi.json" }), 404),
        (json!({ "path": "/products/1/more" }), 404),
        (json!({ "path": "products/1" }), 400),
        (json!({ "path": "/products?stock=eq. 1" }), 400),
        (json!({ "path": format!("/products/1?{}", "&".repeat(40_000)) }), 400),
        (json!({ "path": "/products/one" }), 400),
        (json!({ "path": "/products?select=nothing" }), 400),
        (json!({ "path": "/products/1", "accept": "text/csv" }), 400),
        (json!({ "path": "/products/1", "accept": "a\nb" }), 400),
        (json!({ "path": "/products/1", "profile": "other" }), 400),
        (json!({ "path": "/products", "arguments": {} }), 400),
    ];
    let mut watches: Vec<_> = cases.iter().map(|(watch, _)| watch.clone()).collect();
    watches.push(json!({ "path": "/products/1", "profile": "public", "id": "junk" }));
    watches.push(json!({ "path": "/reviews/1" }));
    let mut events = levee.watch(live(watches.into()));
    let first = answers(&mut events, cases.len() + 2);
    for ((watch, status), event) in cases.iter().zip(&first) {
        assert_eq!(gist(event), json!({ "refused": status }), "{:.80}", watch.to_string());
    }
    assert_eq!(first[cases.len()].data["id"], 1);

    let config = config.with("resources.reviews.live = false");
    levee.reload(&config);
    let event = answer(&mut events);
    assert_eq!((event.watch, gist(&event)), (Some(cases.len() + 1), json!({ "refused": 406 })));
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    assert_eq!(answer(&mut events).data["name"], "new");

    levee
        .reload(&config.with("resources.products.read = 'user'").without("resources.products.cache_control"));
    assert_eq!((gist(&answer(&mut events)), events.news()), (json!({ "refused": 401 }), None));
}

#[test]
fn a_request_that_is_wrong_as_a_whole_gets_no_stream() {
    let world = shop();
    let levee = world.levee(&format!("server.max_streams = 4\n{LIVE}"));
    let post = |body: &str| levee.send(Request::new("POST", "/_live").json(body));
    for (body, named) in [
        ("", "at least one watch"),
        ("{", "not valid JSON"),
        (r#"{"watches": []}"#, "at least one watch"),
        (r#"{"watches": 1}"#, "at least one watch"),
        (r#"{"watches": [{"path": "/products/1"}], "since": 1}"#, "since"),
        (r#"{"watches": [{"path": "/products/1"}, {}]}"#, "watch 1: missing field `path`"),
        (r#"{"watches": [{"path": "/products/1", "count": true}]}"#, "unknown field `count`"),
        (r#"{"watches": [{"path": "/rpc/f", "arguments": []}]}"#, "watch 0"),
    ] {
        let reply = post(body);
        assert_eq!(reply.problem(400), "invalid_body", "{body}");
        assert!(reply.json()["detail"].as_str().unwrap().contains(named), "{reply:?}");
    }
    assert_eq!(post(&" ".repeat(2 << 20)).problem(413), "body_too_large");
    assert_eq!(levee.send(live(products(0..=1000))).problem(400), "too_many_watches");
    assert_eq!(levee.send(live(products([1])).strict()).problem(400), "invalid_header");
    assert_eq!(levee.send(live(products([1])).bearer("junk")).problem(401), "unauthorized");
    assert_eq!(levee.get("/_live").problem(405), "method_not_allowed");
    assert_eq!(levee.send(live(products(1..=5))).problem(503), "too_many_streams");
    answers(&mut levee.watch(live(products(1..=4))), 4);
}

#[test]
fn each_watch_counts_against_the_rate_limit_and_new_ones_wait_for_it() {
    let world = shop();
    let levee = world.levee(&format!("rate_limit.per_second = 1\nrate_limit.burst = 50\n{LIVE}"));
    answers(&mut levee.watch(live(products([1; 30]))), 30);
    assert_eq!(levee.send(live(products([1; 30]))).problem(429), "rate_limited");

    let levee = world.levee(&format!("rate_limit.per_second = 100\nrate_limit.burst = 100\n{LIVE}"));
    let first = answers(&mut levee.watch(live(products(1..=20))), 20);
    assert!(first.iter().all(|event| event.kind == "message"), "{first:?}");
    assert!(levee.metric("levee_rate_limited_total") > 0.0);
}

#[test]
fn a_slow_watch_delays_no_other_and_is_stale_before_the_stream_is_alive() {
    let world = shop();
    world.sql("INSERT INTO reviews VALUES (1), (2)");
    let levee = world.levee(&format!("feed.max_lag = '20s'\n{LIVE}\nlive = true"));
    // The other row gives the same value, and leaves this one uncached.
    let known = answer(&mut levee.watch(live(json!([{ "path": "/reviews/1?select=body" }])))).id;
    levee.await_cached("/products/1");
    let lock = world.lock("reviews");
    let mut events = levee
        .watch(live(json!([{ "path": "/reviews/2?select=body", "id": known }, { "path": "/products/1" }])));
    let first = [(); 3].map(|()| events.next().map(|event| (event.watch, event.kind)).unwrap());
    assert_eq!(first, [(Some(1), "message".into()), (Some(0), "stale".into()), (None, "alive".into())]);
    drop(lock);
    assert_eq!(gist(&answer(&mut events)), json!({ "body": null }));
}

#[test]
fn a_watch_that_changes_faster_than_its_client_reads_starves_no_other() {
    let world = shop();
    let levee = world.levee(LIVE);
    let mut events = Events::over(Client::with_small_buffer(levee.address()), live(products(1..=2)));
    answers(&mut events, 2);
    let change =
        |_| drop(world.sql("UPDATE products SET name = repeat(md5(random()::text), 25000) WHERE id = 1"));
    meanwhile(change, || {
        (0..3).for_each(|_| assert_eq!(answer(&mut events).watch, Some(0)));
        world.sql("UPDATE products SET name = 'new' WHERE id = 2");
        eventually("the quiet watch has its turn", || answer(&mut events).watch == Some(1));
    });
}

#[test]
fn after_a_pause_of_the_gateway_all_of_a_thousand_watches_are_told_before_the_stream_is_alive() {
    let world = shop();
    let limits = "server.max_streams_per_client = 1000\nserver.max_connections = 2000\nfeed.max_lag = '1s'";
    let (levee, relay) = world.relayed_levee(&format!("{limits}\n{LIVE}"));
    let mut events = levee.watch(live(products((0..1000).map(|number| 1 + number % 100))));
    let mut is_stale = vec![true; 1000];
    let mut read_until_alive = || {
        while let Event { watch: Some(watch), kind, .. } = events.next().unwrap() {
            is_stale[watch] = kind == "stale";
        }
        is_stale.iter().filter(|is_stale| **is_stale).count()
    };
    eventually("all have a value", || read_until_alive() == 0);
    // This is the stream's newest `alive` once it has had to be waited for.
    eventually("the client has caught up", || {
        let began = Instant::now();
        read_until_alive() == 0 && began.elapsed() > Duration::from_millis(500)
    });

    levee.signal(Signal::STOP);
    relay.partition(FEED);
    let stopped = Instant::now();
    eventually("the bound has passed", || stopped.elapsed() > Duration::from_millis(1500));
    levee.signal(Signal::CONT);
    assert_eq!(read_until_alive(), 1000);
    relay.restore();
    eventually("all have a value again", || read_until_alive() == 0);
}

#[test]
fn the_stream_ends_without_a_refusal_when_its_token_expires_or_is_withdrawn_or_the_gateway_stops() {
    let world = shop();
    let config = guarded(&world, LIVE).with("resources.reviews.read = 'user'\nresources.reviews.live = true");
    let mut levee = Levee::start(config.clone());
    let open = |path: &str, expiry: u64| {
        let token = sign(&claims(json!("1"), json!({ "exp": expiry })), SECRET);
        let mut events =
            levee.watch(live(json!([{ "path": path }, { "path": "/products/2" }])).bearer(&token));
        assert!(answers(&mut events, 2).iter().all(|event| event.kind == "message"));
        events
    };
    let expiry = get_current_timestamp() + 4;
    for mut events in ["/reviews/1", "/products/1"].map(|path| open(path, expiry)) {
        assert_eq!(events.news(), None);
        assert!(get_current_timestamp() >= expiry);
    }

    let mut events = open("/reviews/1", expiry + 600);
    levee.reload(&config.set("auth.jwt_secret", format!("another {SECRET}")));
    assert_eq!(events.news(), None);

    let mut events = levee.watch(live(products([1])));
    answer(&mut events);
    levee.signal(Signal::TERM);
    assert_eq!(events.news(), None);
    assert!(levee.await_exit().success());
}
