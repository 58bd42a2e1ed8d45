//! Who may read and write. Authorisation runs on every request, hits included.

use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};

use crate::harness::*;

pub const SECRET: &str = "a-secret-for-tests-0123456789abcdef";
pub const OWNED: &str = "
    auth.issuer = 'https://login.example'
    auth.audience = 'shop'
    auth.read_token = 'read-only'
    resources.users.read = 'owner'
    resources.users.owner = 'id'
";

pub fn claims(subject: Value, changes: Value) -> Value {
    let mut claims = json!({ "sub": subject, "iss": "https://login.example", "aud": "shop", "exp": get_current_timestamp() + 600 });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    claims
}

pub fn sign(claims: &impl serde::Serialize, secret: &str) -> String {
    jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(secret.as_bytes()).unwrap())
        .unwrap()
}

pub fn user(id: u64) -> String {
    sign(&claims(json!(id.to_string()), json!({})), SECRET)
}

pub fn guarded(world: &World, more: &str) -> Config {
    world.config().with(OWNED).set("auth.jwt_secret", SECRET).with(more)
}

/// All of a reply but its date.
fn essence(reply: Reply) -> (u16, Vec<(String, String)>, String) {
    (reply.status, reply.headers.into_iter().filter(|(name, _)| name != "date").collect(), reply.body)
}

#[test]
fn each_kind_of_reader_is_admitted_by_its_setting() {
    let world = World::new();
    for (read, expected) in
        [("public", [200; 5]), ("service", [401, 401, 403, 200, 200]), ("user", [401, 401, 200, 200, 200])]
    {
        let levee = Levee::start(guarded(&world, "").set("resources.products.read", read));
        levee.send(Request::get("/products/1").authorised()).is(200);
        let statuses = ["", "wrong", &user(1), "read-only", TOKEN].map(|token| {
            let request = Request::get("/products/1");
            levee.send(if token.is_empty() { request } else { request.bearer(token) }).status
        });
        assert_eq!(statuses, expected, "{read}");
    }
}

#[test]
fn only_the_write_token_writes_and_without_one_nothing_does() {
    let world = World::new();
    let levee = Levee::start(guarded(&world, ""));
    let delete = || Request::new("DELETE", "/products/1");
    assert_eq!(levee.send(delete()).is(401).header("www-authenticate"), Some("Bearer"));
    levee.send(delete().bearer(&TOKEN[1..])).problem(401);
    levee.send(delete().bearer("read-only")).problem(403);
    levee.send(delete().bearer(&user(1))).problem(403);

    let tokenless = Levee::start(world.config().without("auth"));
    for token in ["", TOKEN] {
        tokenless.send(delete().bearer(token)).problem(403);
        tokenless.admin(Request::new("POST", "/purge/products").bearer(token)).problem(403);
    }
    assert_eq!(world.number("SELECT count(*) FROM products"), 1000);
}

#[test]
fn to_a_stranger_a_cached_private_row_is_one_that_does_not_exist() {
    let world = World::with_redis();
    let levee = Levee::start(guarded(&world, "resources.users.columns = ['name']"));
    let own = levee.send(Request::get("/users/1").bearer(&user(1))).is(200);
    assert_eq!(own.header("cache-control"), Some("private, no-cache"));
    let numeric = sign(&claims(json!(1), json!({})), SECRET);
    assert_eq!(
        Levee::start(levee.config.clone()).send(Request::get("/users/1").bearer(&numeric)).source(),
        Source::Redis
    );

    let ways: [&dyn Fn(u64) -> Request; 4] = [
        &|id| Request::get(&format!("/users/{id}")),
        &|id| Request::new("HEAD", &format!("/users/{id}")),
        &|id| Request::get(&format!("/users/{id}")).header("If-None-Match", own.etag()),
        &|id| Request::get(&batch("users", [2, id])),
    ];
    for way in ways {
        let [present, absent] = [1, 9000].map(|id| essence(levee.send(way(id).bearer(&user(2)))));
        assert_eq!(present, absent);
        assert!(!present.2.contains("user 1"));
    }
}

#[test]
fn a_row_that_changes_hands_follows_its_new_owner() {
    let world = World::new();
    world.sql("ALTER TABLE users ADD keeper text; UPDATE users SET keeper = '1' WHERE id = 1");
    let levee = Levee::start(guarded(&world, "resources.users.owner = 'keeper'"));
    let status = |path: &str, token: &str| levee.send(Request::get(path).bearer(token).strict()).status;
    assert_eq!([status("/users/1", &user(1)), status("/users/1", &user(2))], [200, 404]);
    world.sql("UPDATE users SET keeper = '2' WHERE id = 1");
    assert_eq!([status("/users/1", &user(1)), status("/users/1", &user(2))], [404, 200]);
    assert_eq!(status("/users/2", &sign(&claims(Value::Null, json!({})), SECRET)), 404, "NULL owns nothing");
}

#[test]
fn an_outage_does_not_tell_a_stranger_what_is_cached() {
    let mut world = World::new();
    let levee = Levee::start(guarded(&world, "feed.max_lag = '1s'"));
    let read = |id: u64, reader: u64| levee.send(Request::get(&format!("/users/{id}")).bearer(&user(reader)));
    read(1, 1).is(200);
    world.postgres.stop().unwrap();
    levee.await_degraded("feed", true);
    assert_eq!(read(1, 1).stale(), Some("unverified"));
    assert_eq!(essence(read(1, 2)), essence(read(9000, 2)));
}

#[test]
fn a_jwt_that_is_not_in_order_is_refused() {
    let world = World::new();
    let levee = Levee::start(guarded(&world, "auth.require_claims = { role = 'member' }"));
    let status = |token: &str| levee.send(Request::get("/users/1").bearer(token)).status;
    let member = |mut changes: Value| {
        changes["role"] = json!(["member"]);
        claims(json!("1"), changes)
    };
    let (now, good) = (get_current_timestamp(), sign(&member(json!({})), SECRET));
    assert_eq!([status(&good), status(&user(1))], [200, 403]);
    for changes in [
        json!({ "exp": now - 1 }),
        json!({ "exp": null }),
        json!({ "nbf": now + 600 }),
        json!({ "aud": "another" }),
        json!({ "aud": null }),
        json!({ "iss": "another" }),
    ] {
        assert_eq!(status(&sign(&member(changes.clone()), SECRET)), 401, "{changes}");
    }
    // The header is {"alg":"none"}.
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    assert_eq!([status(&unsigned), status(&sign(&member(json!({})), &SECRET.repeat(2)))], [401, 401]);

    let brief = sign(&member(json!({ "exp": get_current_timestamp() + 3 })), SECRET);
    assert_eq!(status(&brief), 200);
    let expiry = get_current_timestamp() + 3;
    eventually("it has expired", || get_current_timestamp() >= expiry);
    assert_eq!(status(&brief), 401);
}

#[test]
fn cors_covers_listed_origins_on_replies_and_errors() {
    let world = World::new();
    let levee = Levee::start(guarded(&world, "server.cors_origins = ['https://shop.example']"));
    for path in ["/products/1", "/products/x", "/users/1"] {
        let reply = levee.send(Request::get(path).header("Origin", "https://shop.example"));
        assert_eq!(reply.header("access-control-allow-origin"), Some("https://shop.example"));
        let exposed = reply.header("access-control-expose-headers").unwrap();
        assert!(
            ["etag", "cache-status", "levee-stale", "retry-after"].iter().all(|name| exposed.contains(name))
        );
    }
    let foreign = levee.send(Request::get("/products/1").header("Origin", "https://other.example"));
    assert_eq!(foreign.header("access-control-allow-origin"), None);
    assert_eq!(foreign.header("access-control-allow-credentials"), None);
}

#[test]
fn an_allowed_origin_may_send_any_header() {
    let world = World::new();
    let headers = "authorization,baggage,levee-consistency,sentry-trace,traceparent,x-requested-with";
    for origin in ["https://shop.example", "*"] {
        let levee = Levee::start(guarded(&world, &format!("server.cors_origins = ['{origin}']")));
        let preflight = Request::new("OPTIONS", "/users/1")
            .header("Origin", "https://shop.example")
            .header("Access-Control-Request-Method", "GET")
            .header("Access-Control-Request-Headers", headers);
        let reply = levee.send(preflight).is(200);
        assert_eq!(reply.header("access-control-allow-origin"), Some(origin));
        assert_eq!(reply.header("access-control-allow-headers"), Some(headers));
    }
}

#[test]
fn cors_allows_credentials_only_for_named_origins() {
    let world = World::new();
    let config = world.config().with("server.cors_credentials = true");
    let levee = Levee::start(config.clone().with("server.cors_origins = ['https://shop.example']"));
    for method in ["GET", "OPTIONS"] {
        let reply = levee.send(Request::new(method, "/products/1").header("Origin", "https://shop.example"));
        assert_eq!(reply.header("access-control-allow-credentials"), Some("true"));
    }
    for origins in ["[]", "['https://shop.example', '*']"] {
        let config = config.clone().with(&format!("server.cors_origins = {origins}"));
        config.run(&["serve"]).fails_with(&["cors_credentials", "name each origin"]);
    }
}

#[test]
fn whatever_a_stranger_asks_of_a_private_resource_the_refusal_is_the_same() {
    let world = World::new();
    let levee = Levee::start(guarded(&world, "resources.products.read = 'service'"));
    let requests = [
        Request::get("/products/not-a-number"),
        Request::get("/products/99999999999999999999"),
        Request::get("/products?ids=1,not-a-number"),
        Request::get("/products"),
        Request::get("/products/1/stock/increment"),
        Request::new("POST", "/products/1/stock/increment"),
        Request::new("POST", "/products/1/no-such-column/increment"),
        Request::new("POST", "/products/1"),
    ];
    for (token, status) in [("wrong", 401), (&user(1), 403)] {
        let refusal = essence(levee.send(Request::get("/products/1").bearer(token)).is(status));
        for request in &requests {
            assert_eq!(essence(levee.send(request.clone().bearer(token))), refusal);
        }
    }
    levee.send(requests[0].clone().bearer("read-only")).problem(400);

    world.sql("ALTER TABLE products DROP price");
    levee.refuses(Request::get("/products/1").authorised());
    levee.get("/products/1").problem(401);
}

#[test]
fn a_locked_table_does_not_tell_a_stranger_what_exists() {
    let world = World::new();
    let levee = Levee::start(guarded(&world, "database.timeout = '500ms'"));
    let read = |id: u64| levee.send(Request::get(&format!("/users/{id}")).bearer(&user(2)));
    levee.await_gate("users");
    let _lock = world.lock("users");
    eventually("its breaker opens", || {
        read(1).status == 503 && levee.metric("levee_resource_breaker_open") == 1.0
    });
    assert_eq!(essence(read(1)), essence(read(9000)));
}

#[test]
fn no_limit_tells_a_user_of_anothers_row() {
    let world = World::new();
    world.sql("UPDATE users SET name = repeat('n', 2000000) WHERE id = 2");
    let limits = "server.buffer_size = '16MiB'\nrate_limit.per_second = 1\nrate_limit.burst = 8";
    let levee = Levee::start(guarded(&world, limits));
    let read = |path: &str| levee.send(Request::get(path).bearer(&user(1)));
    assert_eq!(read(&batch("users", [2; 10])).is(200).json(), json!(vec![Value::Null; 10]));
    read("/users/2?select=id").is(404);
    assert_eq!(read("/users?id=eq.2&select=id").is(200).json(), json!([]));
}
