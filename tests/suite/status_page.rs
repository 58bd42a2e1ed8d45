//! `/status`, and the page that draws it, in a real browser.

use crate::harness::*;

const PHONE: u32 = 360;
const DESKTOP: u32 = 1280;

/// Enough reads that a sample of one in 64 all but surely has one.
fn read_often(levee: &Levee, request: Request) {
    let mut client = levee.client();
    (0..1500).for_each(|_| drop(client.send(request.clone()).is(200)));
}

#[test]
fn the_page_draws_traffic_and_follows_an_outage() {
    let mut world = World::with_redis();
    let mut levee = world.levee("");
    let browser = Browser::open(levee.admin_address(), DESKTOP);
    browser.await_text("#verdict", "Fresh");
    meanwhile(
        |_| assert_product(&levee, 7),
        || {
            browser.await_text("#reads .figure", "100% answered without Postgres");
            browser.await_text("#latency .figure b", "s");
            browser.await_text("#hot-keys", "/products/7");
            let height = "document.querySelector('#reads .area').getBBox().height";
            eventually("reads are drawn", || browser.evaluate(height).as_f64() > Some(0.0));
        },
    );
    assert_eq!(browser.complaints(), json!([]));

    world.redis_mut().kill();
    (100..110).for_each(|id| drop(levee.get(format!("/products/{id}"))));
    browser.await_text("#dependencies", "Redis down");
    browser.await_text("#verdict", "Degraded");
    levee.kill();
    browser.await_text("#verdict", "Unreachable");
}

#[test]
fn a_long_key_that_looks_like_markup_is_text_and_fits_a_phone() {
    let world = World::new();
    let tail = "w".repeat(300);
    world.sql(&format!("CREATE TABLE tags (id text PRIMARY KEY); INSERT INTO tags VALUES ('<em>{tail}')"));
    let levee = world.levee("[resources.tags]\ncolumns = ['id']\nread = 'public'");
    let browser = Browser::open(levee.admin_address(), PHONE);
    meanwhile(
        |_| drop(levee.get(format!("/tags/%3Cem%3E{tail}")).is(200)),
        || {
            browser.await_text("#hot-keys", "/tags/<em>www");
            assert_eq!(browser.evaluate("document.querySelectorAll('em').length"), 0);
            assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), PHONE);
        },
    );
    assert_eq!(browser.complaints(), json!([]));
    let page = levee.admin("/").is(200);
    assert!(page.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
}

#[test]
fn hot_keys_never_include_a_private_resources() {
    let world = World::new();
    let levee = world.levee("resources.users.read = 'service'");
    eventually("the public key is hot", || {
        read_often(&levee, Request::get("/users/3").authorised());
        read_often(&levee, Request::get("/products/7"));
        let status = levee.admin("/status").json();
        let keys = status["hot_keys"].as_array().unwrap();
        assert!(keys.iter().all(|key| key["resource"] == "products"), "{status}");
        !keys.is_empty()
    });
}
