//! POST, PUT, PATCH and DELETE under the policies that wait for the commit.

use crate::harness::*;
use crate::reads::schemas::things;

fn patch(id: u64, body: Value) -> Request {
    Request::new("PATCH", &format!("/products/{id}")).authorised().json(body)
}

#[test]
fn a_row_is_created_replaced_patched_and_deleted() {
    let world = World::with_redis();
    let levee = world.levee("");
    let created = levee.write("POST", "/products", json!({ "name": "lamp", "stock": 3 })).is(201);
    assert_eq!(created.header("location"), Some("/products/1001"));
    let read = levee.get("/products/1001");
    assert_eq!((&read.body, read.etag()), (&created.body, created.etag()));

    let patched = levee.write("PATCH", "/products/1001", json!({ "price": "1.25" })).is(200);
    assert_eq!(patched.body, r#"{"id":1001,"name":"lamp","price":1.25,"stock":3}"#);
    let replaced = levee.write("PUT", "/products/1001", json!({ "id": 1001, "name": "desk" })).is(200);
    assert_eq!(replaced.body, r#"{"id":1001,"name":"desk","price":9.50,"stock":100}"#);
    levee.write("PUT", "/products/-9", json!({ "name": "new" })).is(201);
    assert_eq!(levee.get("/products/-9").name(), "new");

    levee.send(Request::new("DELETE", "/products/1001").authorised()).is(204);
    levee.get("/products/1001").is(404);
    levee.send(Request::new("DELETE", "/products/1001").authorised()).problem(404);
    levee.send(patch(1001, json!({ "name": "x" }))).problem(404);
}

#[test]
fn after_each_write_this_instance_and_a_strict_read_elsewhere_see_it() {
    let world = World::with_redis();
    // Polls come only when they are asked for.
    let [here, there] = [(); 2].map(|()| world.levee("feed.interval = '1m'\nfeed.max_lag = '2m'"));
    in_parallel(8, |writer| {
        let (id, mut here, mut there) = (writer as u64 + 1, here.client(), there.client());
        let path = format!("/products/{id}");
        for stock in 0..250 {
            here.send(patch(id, json!({ "stock": stock }))).is(200);
            assert_eq!(here.send(Request::get(&path)).json()["stock"], stock);
            assert_eq!(there.send(Request::get(&path).strict()).json()["stock"], stock);
        }
    });
}

#[test]
fn invalidate_empties_the_tiers_and_through_fills_them() {
    let world = World::with_redis();
    let levee = world.levee("");
    levee.get("/products/1").is(200);
    levee.send(patch(1, json!({ "name": "v2" }))).is(200);
    assert_eq!(entry_key(world.redis(), 1), None);

    let through = world.levee("resources.products.write = 'through'");
    through.send(patch(1, json!({ "name": "v3" }))).is(200);
    let [near, far] = [through.get("/products/1"), levee.strict("/products/1")];
    assert_eq!((near.source(), far.source()), (Source::Local, Source::Redis));
    assert_eq!([near.name(), far.name()], ["v3", "v3"]);
}

#[test]
fn of_ten_writers_with_one_if_match_one_wins() {
    let world = World::new();
    let levee = world.levee("");
    let etag = levee.get("/products/1").etag().to_owned();
    let mut statuses =
        in_parallel(10, |n| levee.send(patch(1, json!({ "stock": n })).header("If-Match", &etag)).status);
    statuses.sort();
    assert_eq!(statuses, [200, 412, 412, 412, 412, 412, 412, 412, 412, 412]);
    levee.send(Request::new("DELETE", "/products/1").authorised().header("If-Match", &etag)).problem(412);
    levee.send(patch(9000, json!({})).header("If-Match", "*")).problem(412);
}

#[test]
fn concurrent_puts_create_a_row_once() {
    let world = World::new();
    let levee = world.levee("");
    let mut statuses =
        in_parallel(5, |n| levee.write("PUT", "/products/-9", json!({ "name": n.to_string() })).status);
    statuses.sort();
    assert_eq!(statuses, [200, 200, 200, 200, 201]);
}

#[test]
fn a_write_that_no_poll_confirms_is_never_undone_through_any_resource() {
    let world = World::with_redis();
    world.sql("CREATE UNIQUE INDEX ON products (name)");
    let (levee, relay) = world.relayed_levee(
        "feed.max_lag = '2s'
         [resources.by-name]
         table = 'products'
         key = 'name'
         columns = ['name', 'stock']
         read = 'public'",
    );
    let paths = ["/products/1", "/by-name/product%201"];
    for path in paths.into_iter().chain(["/products/2"]) {
        levee.get(path).is(200);
    }
    relay.refuse(FEED);
    levee.send(patch(1, json!({ "stock": 7 }))).is(200);
    relay.refuse(ALL);
    paths.iter().for_each(|path| drop(levee.get(path).problem(503)));
    levee.await_degraded("feed", true);
    paths.iter().for_each(|path| drop(levee.get(path).problem(503)));
    assert_eq!(levee.get("/products/2").stale(), Some("unverified"));

    relay.restore();
    paths.iter().for_each(|path| drop(levee.shows(path, |reply| reply.json()["stock"] == 7)));
    eventually("the hold ends", || levee.get(paths[0]).source() == Source::Local);
}

#[test]
fn a_write_that_got_no_connection_is_said_not_to_have_been_applied() {
    let world = World::new();
    let (levee, relay) = world.relayed_levee("database.timeout = '2s'");
    relay.refuse(WRITE);
    let reply = levee.send(patch(1, json!({ "stock": 7 })));
    assert_eq!(reply.problem(503), "database_unavailable");
    assert!(reply.body.contains("was not applied"), "{reply:?}");
}

#[test]
fn what_postgres_refuses_is_named_and_nothing_is_written() {
    let world = World::new();
    world.sql(
        "ALTER TABLE products ALTER name TYPE varchar(12), ADD secret text DEFAULT 'hidden',
             ADD CONSTRAINT one_name UNIQUE (name) DEFERRABLE INITIALLY DEFERRED;
         CREATE TABLE orders (product bigint CONSTRAINT ordered REFERENCES products); INSERT INTO orders VALUES (1)",
    );
    let levee = world.levee("");
    let before = levee.get("/products/1").body;
    for (body, status, named) in [
        (json!({ "stock": 1, "name": "thirteen long" }), 422, "name"),
        (json!({ "name": "a\u{0}b" }), 422, "name"),
        (json!({ "name": null }), 422, "name"),
        (json!({ "name": { "an": "object" } }), 422, "name"),
        (json!({ "stock": 1.5 }), 422, "stock"),
        (json!({ "stock": 3_000_000_000_u64 }), 422, "stock"),
        (json!({ "price": "cheap" }), 422, "price"),
        (json!({ "stock": -1 }), 422, "products_stock_check"),
        (json!({ "name": "product 2" }), 409, "one_name"),
        (json!({ "secret": "x" }), 422, "secret"),
        (json!({ "id": 2 }), 422, "id"),
    ] {
        let reply = levee.send(patch(1, body));
        reply.problem(status);
        assert!(reply.body.contains(named) && !reply.body.contains("hidden"), "{reply:?}");
    }
    assert!(levee.send(Request::new("DELETE", "/products/1").authorised()).is(409).body.contains("ordered"));
    assert_eq!(levee.strict("/products/1").body, before);
}

#[test]
fn text_that_looks_like_sql_is_stored_as_text() {
    let world = World::new();
    let levee = world.levee("");
    let name = "'); DROP TABLE users; -- \"\\ $1 $$ é😀\n";
    levee.send(patch(1, json!({ "name": name }))).is(200);
    assert_eq!(levee.get("/products/1").name(), name);
}

#[test]
fn a_bad_body_is_refused_before_postgres_hears_of_it() {
    let world = World::new();
    let levee = world.levee("");
    let post = || Request::new("POST", "/products").authorised();
    let deep = format!("{{\"name\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for body in ["{\"name\":", "[1]", "", "{} {}", &deep] {
        levee.send(post().json(body)).problem(400);
    }
    levee
        .send(post().header("Content-Type", "application/json").body(b"{\"name\":\"\xff\"}".to_vec()))
        .problem(400);
    levee.send(post().header("Content-Type", "text/plain").body("{}")).problem(415);
    let mut client = levee.client();
    let head = format!(
        "POST /products HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 1048577\r\n\r\n"
    );
    client.write(head.as_bytes()).unwrap();
    client.reply().problem(413);
    assert_eq!(world.connections(WRITE, "true"), 0);

    levee.send(post().json("\u{feff}{\r\n\"name\": \"saved on Windows\"\r\n}")).is(201);
    assert_eq!(levee.write("PATCH", "/users/1", json!({})).is(405).header("allow"), Some("GET, HEAD"));
}

#[test]
fn a_retry_with_its_idempotency_key_is_applied_once() {
    let world = World::new();
    let (first, relay) = world.relayed_levee("");
    let second = world.levee("");
    let post = |name: &str| {
        Request::new("POST", "/products")
            .authorised()
            .header("Idempotency-Key", "k1")
            .json(json!({ "name": name }))
    };
    relay.hold_replies_with(WRITE, "COMMIT");
    let mut lost = first.begin(post("once"));
    relay.await_held();
    relay.cut(WRITE);
    lost.reply().problem(503);

    let replies = in_parallel(5, |_| second.send(post("once")).is(201));
    assert!(
        replies
            .iter()
            .all(|reply| reply.body == replies[0].body && reply.header("location") == Some("/products/1001"))
    );
    assert_eq!(second.send(post("another")).problem(422), "idempotency_key_reused");
    assert_eq!(world.number("SELECT count(*) FROM products"), 1001);
}

#[test]
fn receipts_expire_after_a_day() {
    let world = World::new();
    let levee = world.levee("feed.retention = '1s'");
    for key in ["old", "new"] {
        world.sql("UPDATE levee.receipts SET created_at = now() - interval '25 hours'");
        levee.send(patch(1, json!({ "name": key })).header("Idempotency-Key", key)).is(200);
    }
    eventually("one is left", || world.number("SELECT count(*) FROM levee.receipts") == 1);
    assert!(world.sql("SELECT outcome FROM levee.receipts").contains("new"));
}

#[test]
fn a_write_is_flushed_even_where_the_database_would_not() {
    let world = World::with_settings(&[("synchronous_commit", "off")]);
    world.sql("ALTER TABLE products ALTER name SET DEFAULT current_setting('synchronous_commit')");
    assert_eq!(world.levee("").write("POST", "/products", json!({})).is(201).json()["name"], "on");
}

#[test]
fn a_purge_reaches_every_instance() {
    let world = World::with_redis();
    let fleet = [(); 2].map(|()| world.levee("resources.products.capture = false"));
    let change = |name: &str| {
        fleet.iter().for_each(|levee| drop(levee.get(batch("products", [1, 2])).is(200)));
        world.sql(&format!("UPDATE products SET name = '{name}'"));
    };
    let all_show = |path: &str, name: &str| {
        fleet.iter().for_each(|levee| drop(levee.shows(path, |reply| reply.name() == name)))
    };

    change("a");
    fleet[0].admin(Request::new("POST", "/purge/products/1")).problem(401);
    fleet[0].admin(Request::new("POST", "/purge/products/001").authorised()).is(204);
    assert_eq!(fleet[0].get("/products/1").name(), "a");
    all_show("/products/1", "a");
    assert_product(&fleet[1], 2);
    change("b");
    fleet[0].run(&["purge", "products", "2"]).succeeds();
    all_show("/products/2", "b");
    change("c");
    fleet[0].run(&["purge", "products"]).succeeds();
    all_show("/products/1", "c");
    fleet[0].run(&["purge", "prodcts"]).fails_with(&["prodcts", "products"]);
}

#[test]
fn concurrent_puts_create_a_row_once_where_no_index_makes_the_key_unique() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int, at timestamptz DEFAULT clock_timestamp(), name text, PRIMARY KEY (id, at),
             CHECK (pg_sleep(0.1) IS NOT NULL)) PARTITION BY RANGE (at);
         CREATE TABLE all_things PARTITION OF things DEFAULT",
    );
    let levee = Levee::start(things(&world, "columns = ['id']\nmethods = ['PUT']\nwritable = ['name']"));
    in_parallel(4, |_| levee.write("PUT", "/things/1", json!({ "name": "once" })));
    assert_eq!(world.number("SELECT count(*) FROM things"), 1);
}

#[test]
fn writes_to_a_locked_table_leave_a_connection_for_the_others() {
    let world = World::new();
    let levee = world.levee("resources.users.methods = ['DELETE']");
    let _lock = world.lock("products");
    let mut stuck: Vec<_> = (1..=10).map(|id| levee.begin(patch(id, json!({ "stock": 1 })))).collect();
    eventually("they wait", || world.connections(WRITE, "wait_event_type = 'Lock'") >= 4);
    levee.send(Request::new("DELETE", "/users/1").authorised()).is(204);
    assert!(!stuck.iter_mut().any(Client::has_reply));
}

#[test]
fn nothing_is_cut_short_and_no_row_gets_an_id_that_cannot_be_asked_for() {
    let world = World::new();
    world.sql("CREATE TABLE things (id varchar(3) PRIMARY KEY, size int)");
    let levee = Levee::start(things(
        &world,
        "columns = ['id', 'size']\nmethods = ['POST']\nwritable = ['id', 'size']",
    ));
    for id in ["", "abc "] {
        assert!(levee.write("POST", "/things", json!({ "id": id })).is(422).body.contains("column"));
    }
    assert_eq!(
        levee.write("POST", "/things", json!({ "id": "abc", "size": 2.0 })).body,
        r#"{"id":"abc","size":2}"#
    );
}

#[test]
fn a_put_that_races_another_writers_insert_replaces_its_row() {
    let world = World::new();
    let levee = world.levee("");
    let mut other = world.session();
    other.run("BEGIN; INSERT INTO products (id, name) VALUES (-9, 'by SQL')");
    let mut put =
        levee.begin(Request::new("PUT", "/products/-9").authorised().json(json!({ "name": "put" })));
    world.await_lock_wait(WRITE);
    other.run("COMMIT");
    assert_eq!(put.reply().name(), "put");
}
