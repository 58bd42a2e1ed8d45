//! `/status` and its page say which shapes of read miss, and why, and quote nothing that a client sent.

use crate::harness::*;

const SCHEMA: &str = "
    ALTER TABLE products ADD details jsonb;
    CREATE TABLE reviews (id int PRIMARY KEY, product_id bigint REFERENCES products, stars int);
    INSERT INTO reviews SELECT n, 1, n FROM generate_series(1, 5) n;
    CREATE FUNCTION slow(word text) RETURNS text STABLE LANGUAGE sql AS 'SELECT word FROM pg_sleep(0.2)'";

const SETTINGS: &str = "
    [resources.products]
    columns = ['id', 'name', 'price', 'stock', 'details']
    filter = ['name', 'price', 'stock', 'details']
    sort = ['price']
    embed = ['reviews']
    [resources.reviews]
    columns = ['id', 'stars']
    read = 'public'
    filter = ['stars']
    [resources.slow]
    function = 'slow'
    read = 'public'";

const WITH_REVIEWS: &str = "/products?select=name,reviews(stars)&limit=2";

fn start(more: &str) -> (World, Levee) {
    let world = World::new();
    world.sql(SCHEMA);
    let levee = Levee::start(world.config().with(SETTINGS).with(more));
    (world, levee)
}

fn shapes(levee: &Levee) -> Vec<Value> {
    serde_json::from_value(levee.admin("/status").json()["shapes"].take()).unwrap()
}

#[track_caller]
fn shape(levee: &Levee, name: &str) -> Value {
    let all = shapes(levee);
    all.iter().find(|shape| shape["shape"] == name).unwrap_or_else(|| panic!("no {name} in {all:#?}")).clone()
}

#[test]
fn reads_that_differ_only_in_what_clients_made_up_are_one_shape_which_shows_none_of_it() {
    let (_world, levee) = start("");
    for n in 771..774 {
        for path in [
            format!("/products/{n}"),
            format!("/products/{n}?select=secret:name,details->secret{n}"),
            format!(
                "/products?or=(name.eq.secret{n},price.lt.{n})&details->>secret=neq.secret&order=price.desc&offset={n}"
            ),
            format!("/products?select=secret:reviews(*)&secret.stars=not.in.(1,{n})&limit={}", n - 770),
            format!("/rpc/slow?word=secret{n}"),
        ] {
            levee.get(path.replace('>', "%3E")).is(200);
        }
    }
    levee.get("/products/771").is(200);
    let mut all = shapes(&levee);
    let of_slow = shape(&levee, "/rpc/slow?word=…");
    assert!(of_slow["postgres_seconds"].as_f64() >= Some(0.6), "{of_slow}");
    all.sort_by_key(|shape| shape["shape"].to_string());
    assert_eq!(
        Vec::from_iter(all.iter().map(|shape| shape["shape"].as_str().unwrap())),
        [
            "/products/{id}",
            "/products/{id}?select=details->…,name",
            "/products?details->…=neq.…&or=(name.eq.…,price.lt.…)&order=price.desc&offset=…",
            "/products?select=reviews(*)&reviews.stars=not.in.…",
            "/rpc/slow?word=…",
        ]
    );
    assert!(all.iter().all(|shape| shape["misses"] == 3 && shape["causes"][0]["why"] == "cold"), "{all:#?}");
    assert!(!levee.admin("/status").body.contains("secret"));
}

#[test]
fn a_flood_of_invented_shapes_does_not_hide_the_one_that_misses_most() {
    let (_world, levee) = start("");
    let mut client = levee.client();
    (1..=3).for_each(|id| drop(client.send(format!("/products/{id}")).is(200)));
    let operators = ["eq", "neq", "lt", "lte", "gt", "gte"];
    for n in 0..216 {
        let [name, price, stock] = [n % 6, n / 6 % 6, n / 36].map(|place| operators[place]);
        client.send(format!("/products?limit=1&name={name}.a&price={price}.1&stock={stock}.1")).is(200);
    }
    let all = shapes(&levee);
    assert_eq!((&all[0]["shape"], &all[0]["misses"]), (&json!("/products/{id}"), &json!(3)));
    assert!((10..=20).contains(&all.len()));
}

#[test]
fn a_reply_that_is_too_large_and_a_lack_of_memory_are_told_apart_from_new_ids() {
    let (_world, levee) = start("cache.local_size = '64KiB'\ncache.max_entry_size = '1KiB'");
    (0..2).for_each(|_| drop(levee.get("/products?limit=100").is(200)));
    assert_eq!(shape(&levee, "/products")["causes"][0]["why"], "too_large");
    let mut first = 0;
    eventually("the rows miss for lack of memory", || {
        first = (first + 100) % 1000;
        levee.get(batch("products", first + 1..first + 100)).is(200);
        shape(&levee, "/products/{id}")["causes"][0]["why"] == "evicted"
    });
}

#[test]
fn a_list_that_an_embedded_table_drops_names_that_table_and_has_a_hit_rate_of_its_own() {
    let (world, levee) = start("");
    (0..20).for_each(|_| drop(levee.get("/products/900").is(200)));
    for _ in 0..10 {
        world.sql(
            "UPDATE reviews SET stars = stars + 1; UPDATE products SET stock = stock + 1 WHERE id = 500",
        );
        levee.strict(WITH_REVIEWS).is(200);
    }
    let cause = "It is dropped by updates of public.reviews (";
    let browser = Browser::open(levee.admin_address(), 360);
    browser.await_text("#most-missed tr:first-child", "/products?select=name,reviews(stars)10");
    for part in ["#most-missed tr:first-child", "#resources tr:first-child", "#costliest"] {
        browser.await_text(part, cause);
        assert!(!browser.text(part).contains("public.products"));
    }
    browser.await_text("#resources [data-label='Hit rate of rows']", "95% of 20");
    browser.await_text("#resources [data-label='Hit rate of lists']", "0% of 10");
    let rightmost =
        "Math.max(...[...document.querySelectorAll('td')].map((it) => it.getBoundingClientRect().right))";
    assert!(browser.evaluate(rightmost).as_f64() <= Some(360.0), "a cell is off a phone's screen");
    assert_eq!(browser.complaints(), json!([]));
}

#[test]
fn misses_after_a_trigger_was_disabled_are_not_blamed_on_memory() {
    let (world, levee) = start("");
    levee.await_cached("/products/1");
    levee.await_cached("/products/2");
    world.sql("ALTER TABLE products DISABLE TRIGGER USER");
    levee.strict("/products/1").is(200);
    world.sql("ALTER TABLE products ENABLE TRIGGER USER");
    levee.await_cached("/products/3");
    for id in [1, 2] {
        levee.strict(format!("/products/{id}")).is(200);
    }
    eventually("the schema is blamed", || {
        shape(&levee, "/products/{id}").to_string().contains("a schema change")
    });
    let causes = shape(&levee, "/products/{id}")["causes"].to_string();
    assert!(causes.contains("unchecked") && !causes.contains("memory"), "{causes}");
}

#[test]
fn a_resource_that_embeds_a_broken_one_says_so() {
    let (world, levee) = start("");
    let browser = Browser::open(levee.admin_address(), 1280);
    browser.await_text("#resources tr:first-child .green", "cached");
    world.sql("ALTER TABLE reviews DROP stars");
    browser.await_text("#resources tr:first-child .amber", "embeds reviews, which has a fault");
}

#[test]
fn one_failed_read_of_a_locked_table_stays_in_the_banner() {
    let (world, levee) = start("database.timeout = '1s'");
    let _lock = world.lock("reviews");
    levee.get(WITH_REVIEWS).problem(503);
    eventually("the failure is some seconds old", || {
        let figures = levee.admin("/figures").json();
        let mut steps = figures["steps"].as_array().unwrap().iter();
        steps.any(|step| step["counts"]["requests"]["503"] == 1.0 && step["seconds_ago"].as_f64() > Some(4.0))
    });
    let browser = Browser::open(levee.admin_address(), 1280);
    browser.await_text("#problems", "Requests for products are failing");
    browser.await_text("#verdict", "Degraded");
    browser.await_text("#resources tr:first-child .amber", "1 failed");
    browser.await_text("#most-missed", "a locked table");
}

#[test]
fn hot_keys_include_rows_with_a_select_and_the_shapes_of_lists() {
    let (_world, levee) = start("");
    for path in ["/products/7?select=name", "/products?id=eq.7&select=price", "/products?ids=7&select=name"] {
        levee.get(path).is(200);
    }
    (1..=2).for_each(|price| drop(levee.get(format!("/products?price=eq.{price}")).is(200)));
    assert_eq!(
        levee.admin("/status").json()["hot_keys"],
        json!([
            { "resource": "products", "id": "7", "recent_reads": 3 },
            { "resource": "products", "shape": "/products?price=eq.…", "recent_reads": 2 },
        ])
    );
}
