//! HTTP as `docs/http.md` has it: validators, HEAD, problems, CORS and size limits.

use crate::harness::*;

#[test]
fn an_etag_gives_a_304_until_the_body_changes() {
    let world = World::new();
    let levee = world.levee("");
    let first = levee.get("/products/1");
    let revalidate =
        |tags: &str| levee.send(Request::get("/products/1").strict().header("If-None-Match", tags));

    for tags in [first.etag(), &format!("W/{}", first.etag()), &format!("\"other\", {}", first.etag()), "*"] {
        let reply = revalidate(tags).is(304);
        assert_eq!((reply.etag(), reply.header("cache-control")), (first.etag(), Some("no-store")));
    }
    revalidate("\"other\"").is(200);

    world.sql("UPDATE products SET name = name WHERE id = 1");
    revalidate(first.etag()).is(304);
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    assert_ne!(revalidate(first.etag()).is(200).etag(), first.etag());
}

#[test]
fn only_the_waiter_that_sent_if_none_match_gets_the_304_from_a_shared_load() {
    let world = World::new();
    let etag = world.levee("").get("/products/1").etag().to_owned();
    let (levee, relay) = world.relayed_levee("");

    relay.hold_replies_with(READ, "product 1");
    let mut conditional = levee.begin(Request::get("/products/1").header("If-None-Match", &etag));
    relay.await_held();
    let mut plain: Vec<_> = (0..10).map(|_| levee.begin("/products/1")).collect();
    levee.strict("/users/1").is(200);
    relay.restore();

    conditional.reply().is(304);
    let replies: Vec<_> = plain.iter_mut().map(Client::reply).collect();
    assert!(replies.iter().all(|reply| reply.name() == "product 1"));
    assert!(
        replies
            .iter()
            .any(|reply| reply.header("cache-status") == Some("levee; fwd=miss; collapsed; detail=cold"))
    );
    assert_eq!(world.loads_of("products"), 2);
}

#[test]
fn head_gives_the_headers_of_a_get_and_no_body() {
    let world = World::new();
    let levee = world.levee("");
    let mut client = levee.client();
    let head = client.send(Request::new("HEAD", "/products/1")).is(200);
    client.send(Request::new("HEAD", "/products/5000")).is(404);
    // On the same connection, where a stray body would be taken for this reply.
    let get = client.send("/products/1").is(200);
    assert_eq!(head.etag(), get.etag());
    assert_eq!(head.header("content-length"), Some(get.body.len().to_string().as_str()));
    assert_eq!(head.header("content-type"), Some("application/json"));
}

#[test]
fn a_client_cannot_force_a_load_with_cache_control() {
    let world = World::new();
    let levee = world.levee("resources.users.cache_control = 'public, s-maxage=10'");
    assert_eq!(levee.get("/users/1").header("cache-control"), Some("public, s-maxage=10"));
    let reply = levee.send(Request::get("/users/1").header("Cache-Control", "no-cache, max-age=0"));
    assert_eq!((reply.source(), world.loads()), (Source::Local, 1));
}

#[test]
fn unknown_paths_and_methods_are_problems() {
    let world = World::new();
    let levee = world.levee("");
    for path in ["/nothing/1", "/products/1/nothing", "/metrics"] {
        levee.get(path).problem(404);
    }
    let refused = levee.write("PATCH", "/users/1", json!({"name": "new"}));
    refused.problem(405);
    assert!(refused.header("allow").is_some_and(|allowed| allowed.contains("GET")), "{refused:?}");
}

#[test]
fn cors_covers_errors_too_and_only_listed_origins() {
    let world = World::new();
    let levee = world.levee("server.cors_origins = ['https://shop.example']");
    for path in ["/products/1", "/products/5000", "/products/abc"] {
        let reply = levee.send(Request::get(path).header("Origin", "https://shop.example"));
        assert_eq!(reply.header("access-control-allow-origin"), Some("https://shop.example"));
        let exposed = reply.header("access-control-expose-headers").unwrap().to_lowercase();
        assert!(
            ["etag", "cache-status", "levee-stale", "retry-after"].iter().all(|name| exposed.contains(name))
        );
    }
    let stranger = levee.send(Request::get("/products/1").header("Origin", "https://other.example"));
    assert_eq!(stranger.header("access-control-allow-origin"), None);
}

#[test]
fn a_request_head_may_be_32_kib() {
    let world = World::new();
    let levee = world.levee("");
    let padded = |kib: usize| Request::get("/products/1").header("Padding", &"x".repeat(kib * 1024));
    levee.send(padded(31)).is(200);
    levee.send(padded(33)).is(431);
}

#[test]
fn a_body_may_be_1_mib_and_64_levels_deep() {
    let world = World::new();
    world.sql("ALTER TABLE products ADD details jsonb");
    let levee = world.levee("resources.products.writable = ['name', 'details']");
    let patch = |body| levee.write("PATCH", "/products/1", body);
    let nested = |depth| (1..depth).fold(json!(0), |inner, _| json!([inner]));

    patch(json!({"name": "x".repeat(1000 * 1024)})).is(200);
    patch(json!({"name": "x".repeat(1024 * 1024)})).problem(413);
    patch(json!({"details": nested(64)})).is(200);
    let too_deep = patch(json!({"details": nested(65)}));
    assert!(matches!(too_deep.status, 400 | 422), "{too_deep:?}");
}

#[test]
fn a_batch_may_have_250_ids_and_a_text_key_512_bytes() {
    let world = World::new();
    world.sql("CREATE TABLE pages (id text PRIMARY KEY); INSERT INTO pages VALUES (repeat('k', 512))");
    let levee = world.levee("[resources.pages]\nkey = 'id'\ncolumns = ['id']\nread = 'public'");
    levee.get(batch("products", 1..=250)).is(200);
    levee.get(batch("products", 1..=251)).problem(400);
    levee.get(format!("/pages/{}", "k".repeat(512))).is(200);
    levee.get(format!("/pages/{}", "k".repeat(513))).problem(400);
}
