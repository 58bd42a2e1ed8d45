//! The read path: which tier answers, and what that costs Postgres.

use crate::harness::*;

#[test]
fn a_row_comes_from_postgres_then_from_memory_and_on_another_instance_from_redis() {
    let world = World::with_redis();
    let (one, two) = (world.levee(""), world.levee(""));

    let first = one.get("/products/42").is(200);
    assert_eq!(first.json(), json!({"id": 42, "name": "product 42", "price": 9.5, "stock": 100}));
    assert_eq!(first.source(), Source::Postgres);
    assert_eq!(one.get("/products/42").source(), Source::Local);

    eventually("the row is in Redis", || entry_key(world.redis(), 42).is_some());
    let shared = two.get("/products/42");
    assert_eq!((shared.source(), &shared.body, shared.etag()), (Source::Redis, &first.body, first.etag()));
    assert_eq!(two.get("/products/42").source(), Source::Local);
    assert_eq!(world.loads(), 1);
}

#[test]
fn an_instance_that_starts_later_uses_what_redis_already_holds() {
    let world = World::with_redis();
    let one = world.levee("");
    one.get("/products/42").is(200);
    eventually("the row is in Redis", || entry_key(world.redis(), 42).is_some());
    world.sql("CREATE TABLE unrelated ()");
    assert_eq!(world.levee("").get("/products/42").source(), Source::Redis);
    assert_eq!(world.loads(), 1);
}

#[test]
fn without_redis_there_are_two_tiers_and_only_listed_columns_are_served() {
    let world = World::new();
    let levee = world.levee("");
    for source in [Source::Postgres, Source::Local] {
        let user = levee.get("/users/7");
        assert_eq!(user.source(), source);
        assert_eq!(user.json(), json!({"id": 7, "name": "user 7", "email": "7@example.com"}));
    }
    assert_eq!(levee.get("/products/7").name(), "product 7");
    assert_eq!(world.loads(), 2);
}

#[test]
fn five_thousand_junk_ids_cost_almost_no_queries_and_a_new_row_is_still_found() {
    let world = World::with_redis();
    let levee = world.levee("");
    levee.await_gate("products");

    let mut client = levee.client();
    let replies = (100_000..105_000).map(|id| client.send(format!("/products/{id}")).is(404));
    assert!(replies.filter(|reply| reply.source() == Source::Bloom).count() >= 4985);
    assert!(world.loads() <= 15, "{} loads", world.loads());

    world.sql("INSERT INTO products (id, name) VALUES (100001, 'new')");
    levee.shows("/products/100001", |reply| reply.name() == "new");
}

#[test]
fn an_absent_row_is_looked_for_once_where_there_is_no_gate() {
    let world = World::new();
    let levee = world.levee("cache.bloom = false");
    for source in [Source::Postgres, Source::Local, Source::Local] {
        let reply = levee.get("/products/5000");
        reply.problem(404);
        assert_eq!(reply.source(), source);
    }
    assert_eq!((world.loads(), world.scans()), (1, 0));
}

#[test]
fn a_crowd_on_one_cold_key_across_three_instances_costs_one_query() {
    let world = World::with_redis();
    let fleet = [(); 3].map(|()| world.levee(""));
    fleet.iter().for_each(|levee| levee.await_gate("products"));

    let lock = world.lock("products");
    let mut readers: Vec<_> = (0..150).map(|n| fleet[n % 3].begin("/products/7")).collect();
    world.await_lock_wait(READ);
    fleet.iter().for_each(|levee| drop(levee.strict("/users/1").is(200)));
    assert!(!readers.iter_mut().any(Client::has_reply));
    drop(lock);

    assert!(readers.iter_mut().all(|reader| reader.reply().name() == "product 7"));
    assert_eq!(world.loads_of("products"), 1);
}

#[test]
fn a_batch_keeps_its_order_and_costs_one_query() {
    let world = World::with_redis();
    let levee = world.levee("");
    let rows = levee.get("/products?ids=3,1,5000,9,3").is(200).json();
    let ids: Value = rows.as_array().unwrap().iter().map(|row| row["id"].clone()).collect();
    assert_eq!((ids, &rows[2]), (json!([3, 1, null, 9, 3]), &Value::Null));
    assert_eq!(world.loads(), 1);
    assert_eq!(levee.get("/products/9").source(), Source::Local);
    assert_eq!(levee.get("/products?ids=3%2C1").json(), json!([rows[0], rows[1]]));
}

#[test]
fn a_bad_id_is_a_400_that_touches_no_store() {
    let world = World::with_redis();
    let levee = world.levee("cache.bloom = false\nresources.products.min_id = 1");
    let before = key_accesses(world.redis());
    for id in ["abc", "1.5", "1e3", "0", "-1", "9223372036854775808", "1%00", "%FF", "1%20OR%201=1"] {
        levee.get(format!("/products/{id}")).problem(400);
        levee.get(format!("/products?ids=1,{id}")).problem(400);
    }
    assert_eq!((world.loads(), key_accesses(world.redis())), (0, before));

    levee.get("/products/1").is(200);
    assert!(world.loads() == 1 && key_accesses(world.redis()) > before, "a good id moves both counters");
}

#[test]
fn a_row_above_the_size_limit_is_served_but_not_cached() {
    let world = World::with_redis();
    world.sql("UPDATE products SET name = repeat('x', 5000) WHERE id = 1");
    let levee = world.levee("cache.max_entry_size = '4KiB'");
    for _ in 0..2 {
        let reply = levee.get("/products/1");
        assert_eq!((reply.name().len(), reply.source()), (5000, Source::Postgres));
    }
    assert_eq!(entry_key(world.redis(), 1), None);
}

#[test]
fn a_resource_can_keep_its_rows_out_of_redis() {
    let world = World::with_redis();
    let levee = world.levee("resources.users.redis = false");
    levee.get("/users/1").is(200);
    levee.get("/products/2").is(200);
    eventually("the product is in Redis", || entry_key(world.redis(), 2).is_some());
    assert_eq!(entry_key(world.redis(), 1), None);
}
