//! What is different over HTTP/2: many requests on one connection, resets, and GOAWAY.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::harness::*;

#[test]
fn replies_are_the_same_as_over_http1() {
    let world = World::new();
    world.sql("UPDATE products SET name = repeat(name, CASE WHEN id % 50 = 0 THEN 9000 ELSE 10 END)");
    let levee = world.levee("");
    let http2 = Http2::connect(levee.address());
    let large_batch = batch("products", 800..1050);
    let etag = levee.get("/products/1").etag().to_owned();
    for request in [
        Request::get("/products/1"),
        Request::get("/products/50").header("Accept-Encoding", "gzip"),
        Request::get("/products/1").header("If-None-Match", &etag),
        Request::get("/products/abc"),
        Request::get(&large_batch),
        Request::new("HEAD", "/products/1"),
        Request::new("HEAD", "/nothing"),
        Request::new("HEAD", &large_batch),
        Request::new("PATCH", "/products/2").authorised().json(json!({ "name": "x".repeat(500_000) })),
        Request::new("PATCH", "/products/2").json(json!({ "name": "not allowed" })),
    ] {
        let [old, new] = [levee.send(request.clone()), http2.send(request)].map(|mut reply| {
            reply.headers.retain(|(name, _)| !["date", "cache-status"].contains(&name.as_str()));
            reply.headers.sort();
            reply
        });
        assert_eq!((old.status, &old.headers), (new.status, &new.headers));
        assert!(old.bytes == new.bytes, "{old:?} differs from {new:?}");
    }
    let deleted = http2.send(Request::new("DELETE", "/products/3").authorised()).is(204);
    assert_eq!(deleted.header("content-length"), None);
    http2.send(Request::get("/products/1").header("Cookie", &"x".repeat(31 << 10))).is(200);
    http2.send(Request::get("/products/1").header("Cookie", &"x".repeat(33 << 10))).is(431);
}

#[test]
fn replies_of_many_sizes_that_leave_together_arrive_whole() {
    let world = World::new();
    world.sql("UPDATE products SET name = repeat(name, (id * id)::int) WHERE id < 100");
    let levee = world.levee("");
    let http2 = Http2::connect(levee.address());
    // First they are loaded, and then they are hits.
    for _ in 0..2 {
        let replies: Vec<_> =
            (1..100).map(|id| (id, http2.begin(format!("/products/{id}")).unwrap())).collect();
        for (id, reply) in replies {
            assert!(reply.reply().name() == format!("product {id}").repeat(id * id), "product {id} differs");
        }
    }
}

#[test]
fn a_request_that_waits_holds_up_no_other_on_its_connection() {
    let world = World::new();
    let levee = world.levee("");
    let (http2, lock) = (Http2::connect(levee.address()), world.lock("users"));
    let waiting = http2.begin("/users/1").unwrap();
    world.await_lock_wait(READ);
    assert_eq!(http2.send("/products/1").name(), "product 1");
    drop(lock);
    assert_eq!(waiting.reply().name(), "user 1");
}

#[test]
fn streams_that_are_reset_at_once_count_against_the_rate_limit() {
    let world = World::new();
    let levee = world.levee("rate_limit.per_second = 1\nrate_limit.burst = 100");
    let mut client = Frames::connect(levee.address());
    for _ in 0..20 {
        for _ in 0..50 {
            let stream = client.get("/products/1");
            client.reset(stream);
        }
        client.round_trip().unwrap();
    }
    levee.await_metric("levee_rate_limited_total", |refused| refused > 800.0);
}

#[test]
fn streams_that_are_opened_and_reset_without_end_leave_nothing_behind() {
    let world = World::new();
    let levee = world.levee("cache.bloom = false\ndatabase.timeout = '2m'");
    assert_product(&levee, 1);
    let (_lock, before) = (world.lock("users"), levee.resident_mib());
    let mut client = Frames::connect(levee.address());
    for _ in 0..2000 {
        let streams: Vec<_> = (0..50).map(|_| client.get("/users/1")).collect();
        client.round_trip().unwrap();
        streams.into_iter().for_each(|stream| client.reset(stream));
    }
    assert_product(&levee, 1);
    let peak = levee.peak_resident_mib();
    assert!(peak < before + 30, "from {before} to {peak} MiB");

    // A client that does not even wait for the server to read them is sent away.
    let mut client = Frames::connect(levee.address());
    for _ in 0..1000 {
        let stream = client.get("/users/1");
        client.reset(stream);
    }
    client.flush().unwrap();
    assert!(client.is_closed_with_goaway());
}

#[test]
fn streams_beyond_the_budget_get_a_503_until_there_is_room_again() {
    let world = World::new();
    let levee =
        world.levee("server.buffer_size = '16MiB'\nserver.cors_origins = ['*']\ndatabase.timeout = '2m'");
    let lock = world.lock("users");
    let path = batch("users", [1; 250]);
    let clients: Vec<_> = (0..3).map(|_| Http2::connect(levee.address())).collect();
    let mut replies = Vec::new();
    for client in &clients {
        replies.extend((0..99).map(|_| client.begin(&path).unwrap()));
        // The server has seen the streams before this one once it has answered it.
        client.send("/products/1");
    }
    let refusal = replies.pop().unwrap().reply();
    assert_eq!(refusal.problem(503), "overloaded");
    assert_eq!(refusal.header("access-control-allow-origin"), Some("*"));
    assert!(levee.metric(r#"levee_requests_total{resource="users",status="503"}"#) > 0.0);
    assert_eq!(Http2::connect(levee.address()).send("/products/1").name(), "product 1");

    drop(lock);
    let statuses: Vec<_> = replies.into_iter().map(|reply| reply.reply().status).collect();
    assert!(statuses.iter().all(|status| [200, 503].contains(status)) && statuses[..99] == [200; 99]);
    let again: Vec<_> = (0..99).map(|_| clients[2].begin(&path).unwrap()).collect();
    again.into_iter().for_each(|reply| drop(reply.reply().is(200)));
}

#[test]
fn at_shutdown_every_request_that_was_sent_is_answered() {
    let world = World::new();
    let mut levee = world.levee("server.drain = '40s'");
    let lock = world.lock("users");
    let [busy, waiting] = [(); 2].map(|()| Http2::connect(levee.address()));
    let mut silent = Frames::connect(levee.address());
    silent.round_trip().unwrap();
    let slow_reply = waiting.begin("/users/1").unwrap();
    world.await_lock_wait(READ);

    let served = AtomicU64::new(0);
    in_parallel(4, |_| {
        loop {
            match busy.begin("/products/1").and_then(Http2Reply::try_reply) {
                Ok(reply) => assert_eq!(reply.name(), "product 1"),
                // The client learns that the server did not take this one, so it may go elsewhere.
                Err(error) => break assert!(error.is_go_away() && error.is_remote(), "{error}"),
            }
            if served.fetch_add(1, Relaxed) == 100 {
                levee.signal(Signal::TERM);
            }
        }
    });
    assert!(silent.is_closed_with_goaway());
    drop(lock);
    assert_eq!(slow_reply.reply().name(), "user 1");
    assert!(levee.await_exit().success());
    assert!(!levee.log().contains("still under way"));
}

#[test]
fn a_client_that_uses_the_table_of_headers_unasked_keeps_its_connection() {
    let world = World::new();
    let levee = world.levee("");
    let mut client = Frames::connect(levee.address());
    for id in 1..=300 {
        client.remembered_get(&format!("/products/{id}"));
        client.repeated_get();
        client.round_trip().unwrap();
    }
    levee.await_metric("levee_requests_total{resource=\"products\"}", |answered| answered == 600.0);
}

#[test]
fn an_idle_connection_gives_back_the_memory_that_its_table_of_headers_keeps() {
    let world = World::new();
    let levee = world.levee("server.idle_timeout = '10m'");
    let mut client = Frames::connect(levee.address());
    for id in 1..=20 {
        client.filler(16_000);
        client.remembered_get(&format!("/products/{id}"));
    }
    client.round_trip().unwrap();
    assert!(client.is_closed_with_goaway());
}
