//! A part of a request that would change its answer or its effect is honoured, or refused by name.

use crate::harness::*;
use crate::queries::{assert_refused, ids, shop, with_shop};

const READS: [&str; 4] = ["/items/1", "/items/1?select=id", "/items?ids=1,2", "/items?category=eq.1"];

fn open_shop(more: &str) -> (World, Levee) {
    let world = with_shop(World::new());
    let levee = Levee::start(shop(&world, more));
    (world, levee)
}

/// One write of each kind. `query` follows the path.
fn writes(query: &str) -> [Request; 5] {
    let write = |method, path| Request::new(method, &format!("{path}{query}")).authorised();
    [
        write("POST", "/products").json(json!({ "name": "new" })),
        write("PUT", "/products/1").json(json!({ "name": "new", "price": 1, "stock": 1 })),
        write("PATCH", "/products/2").json(json!({ "name": "new" })),
        write("POST", "/products/3/stock/decrement").json(json!({ "by": 1 })),
        write("DELETE", "/products/4"),
    ]
}

fn all_products(world: &World) -> String {
    world.sql("SELECT md5(string_agg(p::text, ',' ORDER BY id)) FROM products p")
}

#[test]
fn a_write_with_a_parameter_that_it_would_not_honour_changes_nothing() {
    let world = World::new();
    let (levee, before) = (world.levee(""), all_products(&world));
    for (query, name) in [
        ("?name=eq.draft", "name"),
        ("?name=eq.%FF", "name"),
        ("?name=draft", "name"),
        ("?%6Eame=draft", "name"),
        ("?status=not.is.null", "status"),
        ("?or=(id.eq.7)", "or"),
        ("?select=id", "select"),
        ("?columns=price", "columns"),
        ("?on_conflict=name", "on_conflict"),
        ("?limit=0", "limit"),
        ("?ids=7", "ids"),
    ] {
        for write in writes(query) {
            assert_refused(&levee.send(write), &[name]);
        }
    }
    assert_eq!(all_products(&world), before);
    assert!(writes("?_=123&select=*").map(|write| levee.send(write).status) == [201, 200, 200, 200, 204]);
}

#[test]
fn a_write_with_a_header_that_it_would_not_honour_changes_nothing() {
    let world = World::new();
    let (levee, before) = (world.levee(""), all_products(&world));
    for (name, value, named) in [
        ("Prefer", "tx=rollback", "tx=rollback"),
        ("Prefer", "return=minimal, TX = \"rollback\"; why", "tx=rollback"),
        ("Prefer", "tx=rollback; note=é", "tx=rollback"),
        ("Prefer", "timezone=Asia/Tokyo", "timezone"),
        ("Prefer", "count=exact", "count"),
        ("Prefer", "handling=strict, max-affected=0", "max-affected"),
        ("Prefer", "handling=strict, respond-async", "respond-async"),
        ("Content-Profile", "archive", "Content-Profile"),
        ("Accept-Profile", "archive", "Accept-Profile"),
        ("If-Unmodified-Since", "Mon, 01 Jan 2024 00:00:00 GMT", "If-Match"),
    ] {
        for write in writes("") {
            assert_refused(&levee.send(write.header(name, value)), &[named]);
        }
    }
    let [post, _, patch, _, delete] = writes("");
    let put = Request::new("PUT", "/products/1").authorised().json(json!({ "name": "new" }));
    assert_refused(&levee.send(put.header("Prefer", "resolution=ignore-duplicates")), &["If-None-Match"]);
    assert_refused(&levee.write("POST", "/products/1/stock/decrement?by=3", json!({})), &["by"]);
    assert_refused(&levee.send(post.header("Prefer", "resolution=merge-duplicates")), &["resolution", "PUT"]);
    assert_refused(&levee.send(patch.clone().header("Accept", "text/csv")), &["text/csv"]);
    assert_refused(&levee.send(patch.header("Content-Encoding", "gzip")), &["Content-Encoding"]);
    assert_refused(&levee.send(delete.header("Prefer", "return=representation")), &["return"]);
    let retry = Request::new("POST", "/_writes/00000000-0000-4000-8000-000000000001/retry").authorised();
    assert_refused(&levee.send(retry.header("Prefer", "tx=rollback")), &["tx=rollback"]);
    assert_eq!(all_products(&world), before);

    let harmless = writes("").map(|write| {
        let preferences = "tx=commit, handling=strict, max-affected=1, missing=default";
        levee.send(write.header("Prefer", preferences).header("Content-Profile", "public")).status
    });
    assert_eq!(harmless, [201, 200, 200, 200, 204]);
}

#[test]
fn a_write_that_prefers_a_minimal_reply_gets_no_body() {
    let world = World::new();
    let levee = world.levee("");
    let replies = writes("").map(|write| levee.send(write.header("Prefer", "return=minimal")));
    assert_eq!(replies.each_ref().map(|reply| reply.status), [201, 204, 204, 204, 204]);
    assert!(replies.iter().all(|reply| reply.body.is_empty() && reply.header("content-type").is_none()));
    assert_eq!(replies[0].header("location"), Some("/products/1001"));
    assert_eq!(replies[2].etag(), levee.get("/products/2").etag());
}

#[test]
fn a_read_with_a_header_that_it_would_not_honour_is_refused_even_from_memory() {
    let (_world, levee) = open_shop("resources.items.live = true");
    for path in READS {
        levee.await_cached(path);
        for (name, value, named) in [
            ("Prefer", "timezone=Asia/Tokyo", "timezone"),
            ("Prefer", "handling=strict, something-new", "something-new"),
            ("Accept", "text/xml", "text/xml"),
            ("Accept", "application/json;q=0, text/html", "Accept"),
            ("Accept", "application/vnd.pgrst.plan+json", "plan"),
            ("Accept-Profile", "archive", "Accept-Profile"),
            ("If-Match", "\"0\"", "If-Match"),
        ] {
            assert_refused(&levee.send(Request::get(path).header(name, value)), &[named]);
        }
        for (name, value) in [
            ("Prefer", "something-new, tx=rollback, return=minimal"),
            ("Prefer", "handling=strict, timezone=UTC"),
            ("Accept", "text/html, image/gif, *; q=.2, */*; q=.2"),
            ("Accept", "text/event-stream;q=0, Application/JSON; charset=utf-8"),
            ("Accept", ""),
            ("Accept-Profile", "public"),
            ("Content-Profile", "archive"),
        ] {
            let reply = levee.send(Request::get(path).header(name, value)).is(200);
            assert_eq!(reply.header("content-type"), Some("application/json"));
        }
    }
    let stream = || Request::get(READS[3]).header("Accept", "text/event-stream");
    for (name, value) in
        [("Prefer", "timezone=Asia/Tokyo"), ("Prefer", "count=exact"), ("Levee-Consistency", "strict")]
    {
        assert_eq!(levee.begin(stream().header(name, value)).head().unwrap().status, 400, "{value}");
    }
}

#[test]
fn a_batch_or_a_row_refuses_what_would_order_page_or_reshape_it() {
    let (_world, levee) = open_shop("");
    for (path, name) in [
        ("/items?ids=1,2&order=price.desc", "order"),
        ("/items?ids=1,2&limit=1", "limit"),
        ("/items?ids=1,2&select=id&offset=1", "offset"),
        ("/items/1?offset=1", "offset"),
        ("/items/1?limit=0", "limit"),
        ("/items/1?name=eq.%FF", "name"),
    ] {
        assert_refused(&levee.get(path), &[name]);
    }
    let batch = || Request::get("/items?ids=1,2");
    assert_refused(&levee.send(batch().header("Range", "0-0")), &["Range"]);
    assert_refused(&levee.send(batch().header("Accept", "application/vnd.pgrst.object+json")), &["Accept"]);
    assert_eq!(levee.get("/items/1?%73elect=id").json(), json!({ "id": 1 }));
    levee.get("/items/1?_=123&limit=1&order=price").is(200);
}

#[test]
fn a_count_that_is_not_configured_is_refused_with_the_setting() {
    let (_world, levee) = open_shop("");
    let reply = levee.send(Request::get("/makers").header("Prefer", "count=exact"));
    assert_refused(&reply, &["count=exact", "count = true"]);
}

#[test]
fn a_null_test_of_an_embedding_is_not_taken_for_a_test_of_its_column() {
    let (_world, levee) = open_shop(
        "resources.items.filter = ['maker_id']
         resources.makers.filter = ['name']",
    );
    let filtered = "/items?select=id,maker_id(name)&maker_id.name=eq.maker+1";
    let with = |test: &str| ids(&levee.get(format!("{filtered}&{test}")));
    assert_eq!(with("maker_id=not.is.null"), [1, 2, 3, 4]);
    assert_eq!(with("maker_id=is.null"), Vec::from_iter(5..=12));
    assert_eq!(with("or=(maker_id.not.is.null,maker_id.eq.2)"), Vec::from_iter(1..=8));
    // Here the embedding is null exactly where its column is, or the test names only the column.
    assert_eq!(ids(&levee.get("/items?select=id,maker_id(name)&maker_id=not.is.null")).len(), 12);
    let aliased = "/items?select=id,maker:maker_id(name)&maker.name=eq.maker+1&maker_id=not.is.null";
    assert_eq!(ids(&levee.get(aliased)).len(), 12);
}

#[test]
fn an_embedding_outranks_the_column_of_a_star_and_two_items_of_one_name_are_refused() {
    let (_world, levee) = open_shop("");
    for select in ["maker_id:makers(name),*", "*,maker_id:makers(name)"] {
        let row = levee.get(format!("/items/1?select={select}")).json();
        assert_eq!(row["maker_id"], json!({ "name": "maker 1" }));
    }
    for select in
        ["makers(id),makers(name)", "x:id,x:name", "name,name:makers(name)", "reviews(x:id,x:stars)"]
    {
        assert_refused(&levee.get(format!("/items/1?select={select}")), &["select", "alias"]);
    }
    assert_eq!(levee.get("/items/1?select=id,id").json(), json!({ "id": 1 }));
}

#[test]
fn every_error_has_the_fields_that_postgrests_clients_require() {
    let (_world, levee) = open_shop("");
    for path in ["/items/99", "/items?weight=eq.1", "/nowhere"] {
        let problem = levee.get(path).json();
        for field in ["code", "message", "details", "hint"] {
            assert!(problem.get(field).is_some(), "{problem}");
        }
    }
}
