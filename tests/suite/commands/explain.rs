//! Levee can always say why a read missed, and what dropped an entry.

use crate::harness::*;
use crate::streams::values::{LIVE, shop};
use crate::users::access::{guarded, user};

fn why(reply: Reply) -> String {
    let status = reply.header("cache-status").unwrap();
    status.strip_prefix("levee; fwd=miss; detail=").unwrap_or(status).into()
}

#[test]
fn a_miss_says_why_in_its_header_and_in_the_metrics() {
    let world = shop();
    let (levee, relay) = world.relayed_levee(&format!("feed.max_lag = '1s'\n{LIVE}"));
    for path in ["/products/1", "/products?ids=2", "/products?limit=3"] {
        assert_eq!(why(levee.get(path)), "cold");
    }
    world.sql("UPDATE products SET name = 'new' WHERE id <= 2");
    for path in ["/products/1", "/products?ids=2", "/products?limit=3"] {
        assert_eq!(why(levee.strict(path)), "changed");
    }
    assert_eq!(
        levee.metric(r#"levee_invalidations_total{resource="products",table="public.products"}"#),
        2.0
    );
    relay.refuse(FEED);
    levee.await_degraded("feed", true);
    assert_eq!(why(levee.get("/products/1")), "unchecked");
    let misses = |why: &str| levee.metric(&format!("levee_misses_total{{why=\"{why}\"}}"));
    assert_eq!(["cold", "changed", "evicted", "unchecked"].map(misses), [3.0, 3.0, 0.0, 1.0]);

    let small = world.levee(&format!("cache.local_size = '64KiB'\n{LIVE}"));
    assert_eq!(why(small.get("/users/1")), "cold");
    let mut id = 0;
    eventually("there is no room", || {
        id += 100;
        small.get(batch("products", id % 1000 + 1..id % 1000 + 100));
        why(small.get(format!("/products?limit={}", id / 100))) == "evicted"
    });
}

#[test]
fn explain_says_whether_a_read_is_cached_and_what_last_dropped_it() {
    let world = shop();
    let levee = world.levee(LIVE);
    levee.await_gate("products");
    let says = |path: &str, words: &[&str]| {
        levee.strict("/products/1000?select=reviews(id)");
        let said = levee.run(&["explain", path]).succeeds();
        words.iter().for_each(|words| assert!(said.contains(words), "{words:?} is not in:\n{said}"));
    };
    let list = "/products?stock=eq.100&order=price&limit=2&select=name,reviews(id)";
    says("products/1", &["not been read here", "the row 1 of products", "remembers no such change"]);
    says("/products/5000", &["Bloom gate"]);
    says(
        list,
        &[
            "not been read",
            "whose stock is 100",
            "a change of price",
            "reviews whose product_id",
            "SELECT",
            "Limit",
        ],
    );
    assert_eq!(world.loads(), 0);

    for (change, cause) in [
        ("UPDATE products SET price = 20 WHERE id = 900", "an update of price in public.products"),
        ("INSERT INTO reviews VALUES (1, 2)", "an insert or a delete in public.reviews"),
        ("INSERT INTO products (name) SELECT 'more' FROM generate_series(1, 30000)", "public.products"),
        ("TRUNCATE reviews", "a TRUNCATE"),
    ] {
        eventually("it is cached", || levee.strict(list).source() == Source::Local);
        says(&format!("http://shop.example{list}"), &["is current", "was loaded", "TTL ends in"]);
        world.sql(&format!("{change}; UPDATE products SET name = 'other' WHERE id = 901"));
        eventually("the table is inspected", || {
            levee.strict("/products/999?select=reviews(id)").status == 200
        });
        says(list, &[cause]);
    }
    levee.await_cached("/products/1");
    levee.run(&["purge", "products", "1"]).succeeds();
    says("/products/1", &["a change has dropped it", "a purge"]);
    assert_eq!(levee.metric(r#"levee_invalidations_total{resource="products",table="(purge)"}"#), 1.0);
    assert!(levee.metric(r#"levee_invalidations_total{resource="reviews",table="(reset)"}"#) >= 1.0);

    levee.run(&["explain", "/products?name=eq.a"]).fails_with(&["no such parameter"]);
    levee.run(&["explain", "/products?ids=1,2"]).fails_with(&["one of its ids"]);
    levee.run(&["explain", "/nothing/1"]).fails_with(&["nothing is served"]);
}

#[test]
fn explain_tells_only_of_what_its_caller_may_read() {
    let world = World::new();
    let levee = Levee::start(guarded(&world, "resources.users.sort = ['id']"));
    levee.admin("/explain/users/1").problem(401);
    levee.send(Request::get("/users").bearer(&user(1))).is(200);
    let state = |path: &str, token: &str| {
        levee.admin(Request::get(path).bearer(token)).is(200).json()["state"].clone()
    };
    assert_eq!(
        [&*user(1), &user(2), TOKEN].map(|token| state("/explain/users", token)),
        ["cached", "cold", "cold"]
    );
    levee.admin(Request::get("/explain/users/2").bearer(&user(1))).problem(403);
    assert!(levee.run(&["explain", "/users"]).succeeds().contains("give their JWT with --token"));
    let said = levee.run(&["explain", "/users", "--token", &user(1)]).succeeds();
    assert!(said.contains("is current") && !said.contains("plan") && !said.contains("remembers"), "{said}");
}

#[test]
fn explain_finds_a_list_that_is_read_only_with_its_count() {
    let world = shop();
    let levee = world.levee(&format!("resources.products.count = true\n{LIVE}"));
    levee.send(Request::get("/products?limit=2").header("Prefer", "count=exact")).is(206);
    let said = levee.run(&["explain", "/products?limit=2"]).succeeds();
    assert!(said.contains("with its count") && said.contains("is current"), "{said}");
}
