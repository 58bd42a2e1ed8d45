//! Counters never oversell, and never keep what is in stock from selling.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::*;

fn buy(by: u64) -> Request {
    Request::new("POST", "/products/1/stock/decrement").authorised().json(json!({ "by": by }))
}

fn stock(world: &World) -> u64 {
    world.number("SELECT stock FROM products WHERE id = 1")
}

fn with_stock(stock: u64) -> World {
    let world = World::with_redis();
    world.sql(&format!("UPDATE products SET stock = {stock} WHERE id = 1"));
    world
}

#[test]
fn a_counter_moves_both_ways_and_stops_at_zero() {
    let world = with_stock(5);
    let levee = world.levee("");
    assert_eq!(levee.send(buy(4)).body, r#"{"stock":1}"#);
    assert_eq!(levee.get("/products/1").json()["stock"], 1);
    assert_eq!(levee.send(buy(2)).problem(409), "insufficient");
    assert_eq!(levee.write("POST", "/products/1/stock/increment", json!({ "by": 2 })).body, r#"{"stock":3}"#);
    assert_eq!(levee.send(buy(3)).body, r#"{"stock":0}"#);

    for body in [json!({ "by": 0 }), json!({ "by": -1 }), json!({ "by": 1.5 }), json!({ "bye": 1 })] {
        levee.write("POST", "/products/1/stock/increment", body).problem(422);
    }
    levee.write("POST", "/products/1/stock/increment", json!({ "by": i64::MAX })).problem(409);
    levee.write("POST", "/products/9000/stock/increment", json!({})).problem(404);
    levee.write("POST", "/products/1/price/increment", json!({})).problem(404);
    assert_eq!(stock(&world), 0);
}

#[test]
fn twelve_hundred_buyers_buy_exactly_the_five_hundred_though_redis_dies() {
    let mut world = with_stock(500);
    let fleet = [(); 2].map(|()| world.levee("redis.timeout = '200ms'"));
    let (redis, served) = (Mutex::new(world.redis.take().unwrap()), AtomicUsize::new(0));
    let statuses = in_parallel(60, |buyer| {
        let mut client = fleet[buyer % 2].client();
        [(); 20].map(|()| {
            if served.fetch_add(1, Ordering::Relaxed) == 300 {
                redis.lock().unwrap().kill();
            }
            client.send(buy(1)).status
        })
    });
    let count = |status| statuses.iter().flatten().filter(|seen| **seen == status).count();
    assert_eq!((count(200), count(409), stock(&world)), (500, 700, 0));
    assert!(world.calls("UPDATE \"public\".\"products\"") < 500, "the sales were not coalesced");
}

#[test]
fn a_sold_out_crowd_does_not_reach_the_row() {
    let world = with_stock(1);
    let levee = world.levee("feed.max_lag = '1m'");
    levee.send(buy(1)).is(200);
    let locks = world.calls("FOR NO KEY UPDATE");
    in_parallel(20, |buyer| levee.send(buy(1).header("Idempotency-Key", &buyer.to_string())).problem(409));
    in_parallel(20, |_| levee.send(buy(1)).problem(409));
    assert_eq!(world.calls("FOR NO KEY UPDATE"), locks);

    levee.write("PATCH", "/products/1", json!({ "stock": 1 })).is(200);
    levee.send(buy(1)).is(200);
}

#[test]
fn a_rewound_redis_oversells_nothing() {
    let mut world = with_stock(10);
    let levee = world.levee("feed.max_lag = '1m'");
    levee.send(buy(1)).is(200);
    world.redis().call(&["SAVE"]).unwrap();
    levee.send(buy(9)).is(200);
    world.redis_mut().start_again().unwrap();
    await_use_of(&levee, &[world.redis()]);
    levee.send(buy(5)).problem(409);
    assert_eq!(stock(&world), 0);
}

#[test]
fn a_restock_by_sql_sells_within_the_bound() {
    let world = with_stock(1);
    let levee = world.levee("feed.max_lag = '500ms'");
    levee.send(buy(1)).is(200);
    world.sql("UPDATE products SET stock = 1 WHERE id = 1");
    let bound = std::time::Instant::now() + levee.config.max_lag();
    eventually("it sells", || {
        let (sent, status) = (std::time::Instant::now(), levee.send(buy(1)).status);
        assert!(status == 200 || sent < bound, "refused after the bound");
        status == 200
    });
}

#[test]
fn the_buyer_of_the_last_item_gets_the_same_reply_on_a_retry() {
    let world = with_stock(1);
    let fleet = [(); 2].map(|()| world.levee(""));
    let last = || buy(1).header("Idempotency-Key", "order-1");
    let first = fleet[0].send(last()).is(200);
    for reply in in_parallel(6, |n| fleet[n % 2].send(last())) {
        assert_eq!((reply.status, &reply.body), (200, &first.body));
    }
    fleet[1].send(buy(2).header("Idempotency-Key", "order-1")).problem(422);
    fleet[1].send(buy(1).header("Idempotency-Key", "order-2")).problem(409);
}

#[test]
fn a_constraint_refuses_only_the_orders_that_break_it() {
    let world = with_stock(30);
    world.sql("ALTER TABLE products ADD CONSTRAINT reserve CHECK (stock >= 20)");
    let levee = world.levee("");
    let replies = in_parallel(25, |_| levee.send(buy(1)));
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 10);
    assert!(replies.iter().all(|reply| reply.status == 200 || reply.body.contains("reserve")));
}

#[test]
fn an_order_that_is_settled_by_itself_defers_no_constraint_for_the_next() {
    let world = with_stock(10);
    // Below 8 the trigger adds a note before its shelf, which only a deferred constraint would allow.
    world.sql(
        "CREATE TABLE shelves (stock int PRIMARY KEY); INSERT INTO shelves VALUES (9), (8);
         CREATE TABLE notes (stock int CONSTRAINT shelved REFERENCES shelves DEFERRABLE)",
    );
    let body = "INSERT INTO notes VALUES (NEW.stock);
                INSERT INTO shelves VALUES (NEW.stock) ON CONFLICT DO NOTHING; RETURN NULL";
    crate::writes::triggers::trigger(&world, "AFTER UPDATE", body);
    let levee = world.levee("server.workers = 1");
    let mut holder = world.session();
    holder.run("BEGIN; SELECT FROM products WHERE id = 1 FOR UPDATE");
    let mut buyers = [(); 4].map(|()| levee.begin(buy(1)));
    world.await_lock_wait(WRITE);
    levee.strict("/users/1").is(200);
    drop(holder);
    assert_eq!(buyers.each_mut().map(|buyer| buyer.reply().status), [200, 200, 409, 409]);
    assert_eq!(stock(&world), 8);
}

#[test]
fn a_retry_elsewhere_waits_for_the_first_request_and_then_reads_its_sale() {
    let world = with_stock(2);
    let [first, second] = [(); 2].map(|()| world.levee("feed.interval = '1m'\nfeed.max_lag = '2m'"));
    first.send(buy(1)).is(200);
    assert_eq!(second.strict("/products/1").json()["stock"], 1);
    let mut holder = world.session();
    holder.run("BEGIN; SELECT FROM products WHERE id = 1 FOR UPDATE");
    let last = || buy(1).header("Idempotency-Key", "order-1");
    let mut original = first.begin(last());
    world.await_lock_wait(WRITE);
    let mut retry = second.begin(last());
    eventually("the retry waits too", || {
        retry.has_reply() || world.connections(WRITE, "wait_event_type = 'Lock'") == 2
    });
    drop(holder);
    assert_eq!([original.reply().status, retry.reply().status], [200, 200]);
    assert_eq!(second.get("/products/1").json()["stock"], 0);
}

#[test]
fn a_restock_elsewhere_sells_at_once_though_the_last_sale_is_slow_to_finish() {
    let world = with_stock(1);
    let (seller, relay) = world.relayed_levee("feed.max_lag = '1m'");
    let restocker = world.levee("feed.max_lag = '1m'");
    for (method, path, body) in [
        ("POST", "/products/1/stock/increment", json!({ "by": 50 })),
        ("PATCH", "/products/1", json!({ "stock": 50 })),
    ] {
        relay.hold_replies_with(WRITE, "COMMIT");
        let mut last = seller.begin(buy(1));
        relay.await_held();
        restocker.write(method, path, body).is(200);
        relay.restore();
        assert_eq!(last.reply().body, r#"{"stock":0}"#);
        assert_eq!(restocker.send(buy(49)).body, r#"{"stock":1}"#);
    }
}

#[test]
fn orders_that_wait_while_their_resource_is_refused_are_told_why() {
    let world = with_stock(5);
    let (levee, relay) = world.relayed_levee("");
    relay.hold_replies_with(WRITE, "COMMIT");
    let mut first = levee.begin(buy(1));
    relay.await_held();
    let mut waiting = levee.begin(buy(1));
    world.sql("ALTER TABLE products DROP price");
    eventually("it is refused", || levee.problem_with("products").is_some());
    relay.restore();
    first.reply().is(200);
    assert_eq!(waiting.reply().problem(503), "schema_mismatch");
}
