//! Endless or slow queries delay neither rows nor other lists, and Postgres meets only a few at once.

use super::*;

#[test]
fn a_flood_of_stuck_queries_leaves_rows_and_other_lists_alone() {
    let (world, levee) = open_shop("database.timeout = '40s'");
    levee.await_cached(PAGE);
    levee.await_cached("/reviews");
    let lock = world.lock("reviews");
    let mut flood: Vec<_> = (0..100).map(|n| levee.begin(format!("/reviews?stars=eq.{n}"))).collect();
    world.await_lock_wait(QUERY);

    assert_product(&levee, 1);
    assert_eq!(levee.get("/reviews").source(), Source::Local);
    assert_eq!(ids(&after(&world, &levee, PAGE, "UPDATE items SET price = -id")), [4, 3, 2, 1]);
    assert_eq!(ids(&levee.get("/makers")), [1, 2, 3, 4]);
    assert!(world.connections(QUERY, "wait_event_type = 'Lock'") <= 2);
    drop(lock);
    flood.iter_mut().for_each(|client| assert!(matches!(client.reply().status, 200 | 503)));
}

#[test]
fn a_cached_list_is_reloaded_while_junk_on_its_own_resource_is_stuck() {
    let (world, levee) = open_shop("database.timeout = '40s'");
    levee.await_cached(PAGE);
    let _lock = world.lock("reviews");
    let _flood: Vec<_> =
        (0..50).map(|n| levee.begin(format!("/items?category=eq.{n}&select=reviews(id)"))).collect();
    world.await_lock_wait(QUERY);
    assert_eq!(ids(&after(&world, &levee, PAGE, "UPDATE items SET price = -id")), [4, 3, 2, 1]);
}

#[test]
fn queries_that_time_out_fail_alone_and_the_excess_is_refused() {
    let (world, levee) = open_shop("database.timeout = '1s'");
    let lock = world.lock("reviews");
    let mut codes = Vec::new();
    for _ in 0..3 {
        codes.extend(in_parallel(10, |n| {
            levee.get(format!("/items?category=eq.{n}&select=reviews(id)")).problem(503)
        }));
    }
    codes.sort();
    codes.dedup();
    assert_eq!(codes, ["database_timeout", "overloaded"]);
    assert_eq!(levee.metric("levee_breaker_open"), 0.0);
    drop(lock);
    levee.get("/items/1").is(200);
}

#[test]
fn a_miss_that_is_refused_passes_after_the_wait_that_it_was_told() {
    let (_world, levee) = open_shop("rate_limit.per_second = 1\nrate_limit.burst = 12");
    levee.get(PAGE).is(200);
    let refused = levee.get("/items?category=eq.2").is(429);
    let seconds = refused.header("retry-after").unwrap().parse().unwrap();
    std::thread::sleep(std::time::Duration::from_secs(seconds));
    levee.get("/items?category=eq.2").is(200);
}

#[test]
fn a_miss_costs_ten_requests_and_a_hit_one() {
    let (world, levee) = open_shop("rate_limit.per_second = 1\nrate_limit.burst = 40");
    let mut client = levee.client();
    client.send(PAGE).is(200);
    (0..10).for_each(|_| drop(client.send(PAGE).is(200)));
    client.send("/items?category=eq.2").is(200);
    (0..5).for_each(|_| drop(client.send(PAGE).is(200)));
    client.send("/items?category=eq.3").problem(429);
    client.send(PAGE).is(200);
    assert_eq!(queries(&world), 2);
}
