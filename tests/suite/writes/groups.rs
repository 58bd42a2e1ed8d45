//! Direct writes that wait for a connection commit together, and each still ends as it would alone.

use crate::harness::*;
use crate::writes::behind::rename;
use crate::writes::triggers::{DEFERRED, trigger};

/// The products get one connection, so a third write at a time makes a crowd.
pub const CROWDED: &str = "database.write_pool_size = 1\nserver.workers = 1";

/// Sends a write, and returns once the gateway has taken it in.
pub fn begin_in_order(levee: &Levee, request: Request) -> Client {
    let client = levee.begin(request);
    // The one worker has taken in the write by the time that it has answered this.
    levee.strict("/users/1").is(200);
    client
}

/// Sends the `requests`, in order, while the connection is taken. So they all wait for the same group.
fn line_up(
    world: &World,
    levee: &Levee,
    requests: impl IntoIterator<Item = Request>,
    meanwhile: impl FnOnce(),
) -> Vec<Client> {
    let mut holder = world.session();
    holder.run("BEGIN; SELECT FROM products WHERE id = 1000 FOR UPDATE");
    let begin = |request| begin_in_order(levee, request);
    let first = begin(rename(1000, "first"));
    world.await_lock_wait(WRITE);
    let ahead = [first, begin(rename(1000, "second"))];
    let clients = requests.into_iter().map(begin).collect();
    meanwhile();
    drop(holder);
    for mut client in ahead {
        client.reply().is(200);
    }
    clients
}

fn begin_together(world: &World, levee: &Levee, requests: impl IntoIterator<Item = Request>) -> Vec<Client> {
    line_up(world, levee, requests, || {})
}

pub fn together(world: &World, levee: &Levee, requests: impl IntoIterator<Item = Request>) -> Vec<Reply> {
    begin_together(world, levee, requests).iter_mut().map(Client::reply).collect()
}

fn statuses(replies: &[Reply]) -> Vec<u16> {
    replies.iter().map(|reply| reply.status).collect()
}

pub fn create(name: &str) -> Request {
    Request::new("POST", "/products").authorised().json(json!({ "name": name }))
}

/// How many transactions wrote the products that meet `condition`. Each run counts as one.
pub fn transactions(world: &World, condition: &str) -> u64 {
    world.number(&format!("SELECT count(DISTINCT xmin::text) FROM products WHERE {condition}"))
}

#[test]
fn writes_of_every_method_commit_together_and_each_gets_its_own_row() {
    let world = World::with_redis();
    let levee = world.levee(CROWDED);
    (1..=4).for_each(|id| assert_product(&levee, id));
    let text = "'); DROP TABLE users; -- \"\\ $1 $block$ %s {NULL,} é😀\n";
    let replies = together(
        &world,
        &levee,
        [
            rename(1, text),
            create("new"),
            Request::new("PUT", "/products/2").authorised().json(json!({ "name": "put", "stock": 2 })),
            Request::new("DELETE", "/products/3").authorised(),
            rename(4, "once"),
            rename(4, "twice"),
        ],
    );
    assert_eq!(statuses(&replies), [200, 201, 200, 204, 200, 200]);
    assert_eq!(transactions(&world, "id IN (1, 2, 4, 1001)"), 1);
    assert_eq!([replies[0].name(), replies[4].name()], [text, "once"]);
    assert_eq!(replies[1].header("location"), Some("/products/1001"));
    for (place, id) in [(0, 1), (1, 1001), (2, 2), (5, 4)] {
        let read = levee.get(format!("/products/{id}"));
        assert_eq!((&read.body, read.etag()), (&replies[place].body, replies[place].etag()));
    }
    levee.get("/products/3").is(404);
}

#[test]
fn a_bad_write_in_a_group_gets_its_own_refusal_and_undoes_no_other() {
    let world = World::new();
    world.sql("CREATE UNIQUE INDEX one_name ON products (name)");
    let levee = world.levee(CROWDED);
    let odd_ones = [
        (rename(9000, "absent"), 404),
        (rename(20, "product 21"), 409),
        (rename(20, "a\u{0}b"), 422),
        (rename(20, "late").header("If-Match", "\"other\""), 412),
        (Request::new("PATCH", "/products/20").authorised().json(json!({ "stock": -1 })), 422),
        (Request::new("POST", "/products").authorised().json(json!({ "id": 5000, "name": "ahead" })), 422),
        (Request::new("PUT", "/products/5000").authorised().json(json!({ "name": "ahead" })), 409),
        (Request::new("PUT", "/products/-1").authorised().json(json!({ "name": "created" })), 201),
    ];
    let (mut requests, mut expected) = (Vec::new(), Vec::new());
    for (n, (request, status)) in odd_ones.into_iter().enumerate() {
        requests.extend([create(&format!("good {n}")), create(&format!("good {n} too")), request]);
        expected.extend([201, 201, status]);
    }
    let replies = together(&world, &levee, requests);
    assert_eq!(statuses(&replies), expected);
    assert!(replies[5].body.contains("one_name"));
    for created in replies.iter().filter(|reply| reply.status == 201) {
        assert_eq!(levee.get(created.header("location").unwrap()).body, created.body);
    }
    assert_eq!(world.number("SELECT count(*) FROM products"), 1017);
    assert!(transactions(&world, "name LIKE 'good%'") < 8);
    assert_product(&levee, 20);
}

#[test]
fn a_group_neither_waits_for_a_locked_row_nor_holds_others_meanwhile() {
    let world = World::new();
    let levee = world.levee(CROWDED);
    let mut application = world.session();
    application.run("BEGIN; UPDATE products SET stock = 1 WHERE id = 2");
    let mut clients = begin_together(&world, &levee, (1..=3).map(|id| rename(id, "sent")));
    assert_eq!([clients[0].reply().status, clients[2].reply().status], [200, 200]);
    application.run("UPDATE products SET stock = 1 WHERE id IN (1, 3); COMMIT");
    assert_eq!(clients[1].reply().is(200).json()["stock"], 1);
}

#[test]
fn a_key_is_applied_once_whether_its_repeat_is_in_the_group_or_came_before() {
    let world = World::new();
    let levee = world.levee(CROWDED);
    let keyed = |name, key| create(name).header("Idempotency-Key", key);
    let earlier = levee.send(keyed("earlier", "a")).is(201);
    let requests = [("earlier", "a"), ("twice", "b"), ("twice", "b"), ("other", "b"), ("last", "c")];
    let replies = together(&world, &levee, requests.map(|(name, key)| keyed(name, key)));
    assert_eq!(statuses(&replies), [201, 201, 201, 422, 201]);
    assert_eq!([&replies[0].body, &replies[2].body], [&earlier.body, &replies[1].body]);
    assert_eq!(world.sql("SELECT name FROM products WHERE id > 1000 ORDER BY id"), "earlier\ntwice\nlast");
    assert_eq!(transactions(&world, "id > 1001"), 1);
}

#[test]
fn a_group_leaves_out_a_repeat_whose_first_request_is_under_way_elsewhere() {
    let world = World::new();
    let ((first, relay), second) = (world.relayed_levee(""), world.levee(CROWDED));
    let keyed = || create("once").header("Idempotency-Key", "k");
    relay.hold_replies_with(WRITE, "once");
    let mut original = first.begin(keyed());
    relay.await_held();
    let mut clients = begin_together(&world, &second, [rename(1, "beside"), keyed(), rename(2, "beside")]);
    assert_eq!([clients[0].reply().status, clients[2].reply().status], [200, 200]);
    relay.restore();
    assert_eq!(clients[1].reply().is(201).body, original.reply().body);
    assert_eq!(transactions(&world, "name = 'beside'"), 1);
}

#[test]
fn a_group_whose_commit_is_not_heard_of_is_not_applied_again() {
    let world = World::new();
    let (levee, relay) = world.relayed_levee(CROWDED);
    let requests = || ["a", "b", "c"].map(|name| create(name).header("Idempotency-Key", name));
    let mut receipts = world.session();
    receipts.run("BEGIN; LOCK levee.receipts IN SHARE MODE");
    let mut clients = begin_together(&world, &levee, requests().into_iter().chain([create("no key")]));
    world.await_lock_wait(WRITE);
    relay.hold_replies_with(WRITE, "COMMIT");
    drop(receipts);
    relay.await_held();
    relay.cut(WRITE);
    relay.restore();
    for client in &mut clients {
        assert!(client.reply().is(503).body.contains("may have been applied"));
    }
    assert_eq!(
        requests().map(|request| levee.send(request).is(201).json()["id"].clone()),
        [1001, 1002, 1003]
    );
    assert_eq!(world.sql("SELECT name FROM products WHERE id > 1000 ORDER BY id"), "a\nb\nc\nno key");
}

#[test]
fn writes_that_fire_a_trigger_or_defer_a_constraint_are_not_grouped() {
    let world = World::new();
    world.sql(DEFERRED);
    let levee = world.levee(CROWDED);
    let replies = together(&world, &levee, [rename(1, "a"), rename(2, "unshelved"), rename(3, "c")]);
    assert_eq!(statuses(&replies), [200, 409, 200]);
    assert_eq!(transactions(&world, "id IN (1, 3)"), 2);
}

#[test]
fn a_group_goes_by_the_table_as_it_is_when_it_has_its_lock() {
    for (change, times) in [
        ("ALTER TABLE products ALTER price TYPE numeric(10, 4)", 1),
        (
            "ALTER TABLE products ALTER price TYPE numeric(10, 4);
             CREATE TRIGGER rule BEFORE UPDATE ON products FOR EACH ROW EXECUTE FUNCTION rule()",
            3,
        ),
    ] {
        let world = World::new();
        trigger(&world, "BEFORE UPDATE", "NEW.name := now(); RETURN NEW");
        world.sql("DROP TRIGGER rule ON products");
        let (levee, relay) = world.relayed_levee(CROWDED);
        relay.hold_replies_with(WRITE, "COMMIT");
        let mut clients = vec![levee.begin(rename(1000, "first"))];
        relay.await_held();
        for id in [1000, 1, 2, 3] {
            let request = Request::new("PATCH", &format!("/products/{id}")).authorised();
            clients.push(levee.begin(request.json(json!({ "price": "1.2345", "name": "sent" }))));
            levee.strict("/users/1").is(200);
        }
        world.sql(change);
        relay.restore();
        clients.iter_mut().for_each(|client| drop(client.reply().is(200)));
        let written = "SELECT count(*), count(DISTINCT name) FROM products WHERE id < 4 AND price = 1.2345";
        assert_eq!(world.sql(written), format!("3|{times}"));
        assert_eq!(transactions(&world, "id < 4"), times);
    }
}

#[test]
fn new_rows_share_a_transaction_only_if_no_default_could_tell() {
    let world = World::new();
    world.sql(
        "ALTER TABLE products ADD made text;
         CREATE FUNCTION stamp() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN now(); END'",
    );
    let levee = world.levee(CROWDED);
    for (default, expected) in [
        ("now()", 3),
        ("current_timestamp", 3),
        ("txid_current()", 3),
        ("stamp()", 3),
        ("md5(uuid_send(gen_random_uuid()))", 1),
    ] {
        world.sql(&format!("ALTER TABLE products ALTER made SET DEFAULT {default}"));
        assert_eq!(statuses(&together(&world, &levee, [default; 3].map(create))), [201; 3]);
        assert_eq!(transactions(&world, &format!("name = '{default}'")), expected, "{default}");
    }
}

#[test]
fn a_restock_in_a_large_group_sells_at_once() {
    let world = World::with_redis();
    world.sql("UPDATE products SET stock = 1");
    let levee = world.levee(&format!("{CROWDED}\nfeed.max_lag = '1m'"));
    let buy = |id| levee.write("POST", &format!("/products/{id}/stock/decrement"), json!({})).is(200);
    let restock =
        |id| Request::new("PATCH", &format!("/products/{id}")).authorised().json(json!({ "stock": 5 }));
    (1..=70).for_each(|id| drop(buy(id)));
    assert_eq!(statuses(&together(&world, &levee, (1..=70).map(restock))), [200; 70]);
    assert!(transactions(&world, "id <= 70") < 35);
    (1..=70).for_each(|id| drop(buy(id)));
}

#[test]
fn a_write_that_changes_nothing_is_read_back_though_no_poll_confirms_its_group() {
    let world = World::new();
    let (levee, relay) = world.relayed_levee(&format!("{CROWDED}\nfeed.max_lag = '2s'"));
    levee.await_cached("/products/1");
    let mut clients = line_up(&world, &levee, [rename(1, "same"), rename(2, "other")], || {
        relay.refuse(FEED);
        world.sql("UPDATE products SET name = 'same' WHERE id = 1");
    });
    clients.iter_mut().for_each(|client| drop(client.reply().is(200)));
    assert_eq!(transactions(&world, "id IN (1, 2)"), 1);
    assert_eq!(levee.get("/products/1").name(), "same");
}

#[test]
fn a_crowd_reads_its_own_writes_and_has_each_applied_once_while_connections_are_cut() {
    let world = World::with_redis();
    // Polls come only when they are asked for.
    let (levee, relay) = world.relayed_levee("feed.interval = '1m'\nfeed.max_lag = '2m'");
    let created = || world.number("SELECT count(*) FROM products WHERE id > 1000");
    in_parallel(25, |writer| {
        if writer == 0 {
            for round in 1..=8 {
                eventually("writes are applied", || created() >= round * 100);
                relay.cut(WRITE);
            }
            return;
        }
        let mut client = levee.client();
        for n in 0..40 {
            let name = format!("{writer}-{n}");
            let keyed = || create(&name).header("Idempotency-Key", &name);
            eventually("it is created", || client.send(keyed()).status == 201);
            eventually("it is renamed", || client.send(rename(writer, &name)).status == 200);
            assert_eq!(client.send(Request::get(&format!("/products/{writer}"))).name(), name);
        }
    });
    assert_eq!(world.sql("SELECT count(*), count(DISTINCT name) FROM products WHERE id > 1000"), "960|960");
    assert!(transactions(&world, "id > 1000") < 960);
}

#[test]
fn a_slow_group_does_not_keep_later_writes_from_a_free_connection() {
    let world = World::new();
    world.sql("ALTER TABLE products ADD CHECK (name <> 'slow' OR pg_sleep(30) IS NOT NULL)");
    // The products get two connections, so a fifth write at a time makes a crowd.
    let levee = world.levee("database.write_pool_size = 3\nserver.workers = 1\ndatabase.timeout = '20s'");
    let mut holder = world.session();
    holder.run("BEGIN; SELECT FROM products WHERE id = 1000 FOR UPDATE");
    let begin = |(id, name)| begin_in_order(&levee, rename(id, name));
    let ahead = [(1000, "ahead"); 4].map(begin);
    world.await_lock_wait(WRITE);
    let _slow = begin((5, "slow"));
    let beside = [1, 2, 3, 4].map(|id| begin((id, "beside")));
    drop(holder);
    for mut client in ahead {
        client.reply().is(200);
    }
    let slow_group = "FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%apply_run%'";
    let is_out = || world.number(&format!("SELECT count(*) {slow_group}")) == 1;
    eventually("the group is at its slow write", is_out);

    levee.send(rename(6, "later")).is(200);
    assert!(is_out(), "the later write waited for the group");
    world.sql(&format!("SELECT pg_cancel_backend(pid) {slow_group}"));
    for mut client in beside {
        client.reply().is(200);
    }
}

#[test]
fn a_group_that_has_read_its_tables_state_keeps_create_trigger_waiting() {
    let world = World::new();
    trigger(&world, "BEFORE UPDATE", "NEW.name := now(); RETURN NEW");
    world.sql("DROP TRIGGER rule ON products");
    let (levee, relay) = world.relayed_levee(CROWDED);
    let mut receipts = world.session();
    let keyed = |id: usize| rename(id, "sent").header("Idempotency-Key", &id.to_string());
    let mut clients =
        line_up(&world, &levee, [1, 2, 3].map(keyed), || drop(receipts.run("BEGIN; LOCK levee.receipts")));
    // The group waits for its receipts, and reads the table's state next.
    world.await_lock_wait(WRITE);
    relay.hold_replies_with(WRITE, "may_divert");
    drop(receipts);
    relay.await_held();
    let create = "SET lock_timeout = '100ms';
                  CREATE TRIGGER rule BEFORE UPDATE ON products FOR EACH ROW EXECUTE FUNCTION rule()";
    let is_created = world.postgres.psql(create).is_ok();
    relay.restore();
    clients.iter_mut().for_each(|client| drop(client.reply().is(200)));
    assert!(!is_created && world.calls("levee.apply_run") > 0);
    assert_eq!(world.number("SELECT count(*) FROM products WHERE name = 'sent'"), 3);
}
