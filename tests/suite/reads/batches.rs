//! Many rows in one request, and rows that are large.

use std::io::Read;

use crate::harness::*;

#[test]
fn a_batch_keeps_its_order_and_costs_one_query_for_all_that_miss() {
    let world = World::with_redis();
    let [first, second] = [(); 2].map(|()| world.levee(""));
    first.get("/products/3").is(200);
    let rows = first.get("/products?ids=3,9000%2C1,003").json();
    assert_eq!(
        rows.as_array().unwrap().iter().map(|row| row["id"].clone()).collect::<Value>(),
        json!([3, null, 1, 3])
    );

    let (loads, path) = (world.loads(), batch("products", 101..=350));
    let cold = first.get(&path);
    assert_eq!((cold.source(), world.loads() - loads), (Source::Postgres, 1));
    let trips = || {
        world
            .redis()
            .call(&["INFO", "commandstats"])
            .unwrap()
            .lines()
            .find(|line| line.starts_with("cmdstat_mget"))
            .unwrap()
            .split(['=', ','])
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = trips();
    let shared = second.get(&path);
    assert_eq!((shared.source(), &shared.body, trips() - before), (Source::Redis, &cold.body, 1));
    second.send(Request::get(&path).header("If-None-Match", cold.etag())).is(304);

    world.sql("UPDATE products SET name = 'v2' WHERE id = 350");
    assert_eq!(second.strict(&path).json()[249]["name"], "v2");
    for query in ["", "?ids=1&name=eq.a", "?ids=1,x", "?ids=1,,2", "?name=a"] {
        first.get(format!("/products{query}")).problem(400);
    }
    assert_eq!(first.get("/products?ids=").is(200).body, "[]");
    assert_eq!(first.get(batch("products", 1..=251)).problem(400), "too_many_ids");
}

#[test]
fn an_escaped_comma_is_part_of_a_text_key() {
    let world = World::new();
    world.sql("UPDATE users SET email = 'a,b c' WHERE id = 1");
    let levee = world.levee("resources.users.key = 'email'");
    let rows = levee.get("/users?ids=a%2Cb+c,2@example.com&ids=a").json();
    assert_eq!([&rows[0]["id"], &rows[1]["id"], &rows[2]], [&json!(1), &json!(2), &Value::Null]);
}

#[test]
fn a_batch_is_marked_if_any_item_is_and_fails_if_any_has_no_answer() {
    let mut world = World::new();
    let levee = world.levee("feed.max_lag = '1s'");
    levee.get(batch("products", [1, 2])).is(200);
    world.postgres.stop().unwrap();
    levee.await_degraded("feed", true);
    assert_eq!(levee.get(batch("products", [1, 2])).is(200).stale(), Some("unverified"));
    levee.get(batch("products", [1, 3])).problem(503);
}

#[test]
fn a_large_row_is_compressed_in_redis_and_for_clients_that_accept_it() {
    let world = World::with_redis();
    let [first, second] = [(); 2].map(|()| world.levee(""));
    for word in ["old ", "new "] {
        world.sql(&format!("UPDATE products SET name = repeat('{word}', 100000) WHERE id = 1"));
        // A gateway that heard of the change only after the other had loaded the row might refuse that entry.
        second.strict("/users/1");
        let plain = first.strict("/products/1");
        assert_eq!(plain.header("content-encoding"), None);
        assert!(plain.header("vary").unwrap().contains("Accept-Encoding"));
        assert!(entry_bytes(world.redis(), 1).len() < 10_000);

        let gzip =
            |request: Request| second.send(request.strict().header("Accept-Encoding", "br, gzip;q=0.5"));
        let packed = gzip(Request::get("/products/1"));
        let mut unpacked = String::new();
        flate2::read::GzDecoder::new(&packed.bytes[..]).read_to_string(&mut unpacked).unwrap();
        assert_eq!((packed.source(), packed.header("content-encoding")), (Source::Redis, Some("gzip")));
        assert!(unpacked == plain.body && packed.etag() != plain.etag());
        gzip(Request::get("/products/1").header("If-None-Match", packed.etag())).is(304);
    }
    let refusing = first.send(Request::get("/products/1").header("Accept-Encoding", "gzip;q=0"));
    assert_eq!(refusing.header("content-encoding"), None);
}

#[test]
fn rows_over_max_entry_size_are_served_uncached_in_bounded_memory() {
    let world = World::with_redis();
    world.sql("UPDATE products SET name = repeat('x', 3000000) WHERE id <= 100");
    let levee = world.levee("");
    let before = levee.resident_mib();
    for _ in 0..2 {
        let reply = levee.get("/products/1");
        assert_eq!((reply.source(), reply.name().len()), (Source::Postgres, 3_000_000));
    }
    assert_eq!(entry_key(world.redis(), 1), None);
    assert_eq!(levee.get(batch("products", 97..=102)).json().as_array().unwrap().len(), 6);

    let peak = in_parallel(100, |id| {
        assert!(levee.get(format!("/products/{}", id + 1)).is(200).body.len() > 3_000_000);
        levee.resident_mib()
    });
    assert!(peak.iter().max().unwrap() < &(before + 200), "{peak:?} MiB, from {before}");
}

#[test]
fn a_client_that_does_not_read_its_batch_gives_way_when_memory_is_short() {
    let world = World::new();
    world.sql("UPDATE products SET name = repeat('x', 100000)");
    // There is room for one of these batches, and not for two.
    let levee = world.levee("cache.local_size = '1MiB'\nserver.buffer_size = '32MiB'");
    let mut stalled = levee.begin(Request::get(&batch("products", 1..=250)));
    eventually("its reply has begun", || stalled.has_reply());
    eventually("another is served", || levee.get(batch("products", 251..=500)).status == 200);
    assert!(stalled.try_reply().is_err());
    levee.await_metric("levee_buffer_bytes", |bytes| bytes < 4e6);
}

#[test]
fn a_batch_that_no_budget_could_hold_is_refused_with_its_cause() {
    let world = World::new();
    world.sql("UPDATE products SET name = repeat('x', 3000000) WHERE id <= 23");
    let reply = world.levee("server.buffer_size = '16MiB'").get(batch("products", 1..=23));
    assert!(reply.is(400).body.contains("buffer_size"));
}
