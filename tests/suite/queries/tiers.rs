//! Queries share Redis, single-flight and logical expiry with rows.

use super::*;

fn entries_in_redis(world: &World) -> usize {
    world.redis().call(&["KEYS", "levee:{*}"]).unwrap().lines().count()
}

#[test]
fn a_list_that_one_instance_loaded_serves_another_until_it_changes() {
    let world = with_shop(World::with_redis());
    let fleet = [(); 3].map(|()| Levee::start(shop(&world, "")));
    let page = counted("/items?category=eq.1&limit=2&select=id,reviews(stars)").strict();
    let (loaded, shared) = (fleet[0].send(page.clone()), fleet[1].send(page.clone()));
    assert_eq!((loaded.source(), shared.source(), queries(&world)), (Source::Postgres, Source::Redis, 1));
    assert_eq!(shared.body, loaded.body);
    for name in ["etag", "content-range", "link"] {
        assert_eq!(shared.header(name).unwrap(), loaded.header(name).unwrap());
    }

    world.sql("DELETE FROM reviews WHERE item_id = 2");
    for levee in fleet.iter().rev() {
        assert_eq!(levee.send(page.clone()).json()[1], json!({"id": 2, "reviews": []}));
    }
}

#[test]
fn a_document_stays_out_of_redis_if_anything_that_it_embeds_must() {
    let world = with_shop(World::with_redis());
    let levee = Levee::start(shop(&world, "resources.reviews.redis = false"));
    let before = key_accesses(world.redis());
    levee.await_cached("/items?select=id,reviews(stars)");
    assert_eq!((entries_in_redis(&world), key_accesses(world.redis())), (0, before));
    levee.get("/items?select=id,makers(name)").is(200);
    assert_eq!(entries_in_redis(&world), 1);
}

#[test]
fn a_crowd_on_two_instances_costs_one_query_though_other_rows_change_meanwhile() {
    let world = with_shop(World::with_redis());
    let ((first, relay), second) = (relayed_shop(&world, ""), Levee::start(shop(&world, "")));
    relay.hold_replies_with(QUERY, "item 1");
    let mut crowd = vec![first.begin(PAGE)];
    relay.await_held();
    for price in 0..5 {
        world.sql(&format!("UPDATE items SET price = {price} WHERE category = 2"));
        catch_up(&first);
        crowd.extend([&first, &second].repeat(5).iter().map(|levee| levee.begin(PAGE)));
    }
    relay.restore();
    for mut client in crowd {
        assert_eq!(ids(&client.reply()), [1, 2, 3, 4]);
    }
    assert_eq!(queries(&world), 1);
}

#[test]
fn an_expired_list_answers_while_its_one_refresh_is_held_back() {
    let (world, levee) = open_shop("cache.ttl = '200ms'");
    levee.get(PAGE).is(200);
    let lock = world.lock("items");
    let refreshing = || world.connections(QUERY, "wait_event_type = 'Lock'");
    eventually("a refresh waits for the lock", || {
        assert_eq!(levee.get(PAGE).source(), Source::Local);
        refreshing() > 0
    });
    (0..50).for_each(|_| assert_eq!(levee.get(PAGE).source(), Source::Local));
    assert_eq!((queries(&world), refreshing()), (1, 1));
    drop(lock);
    levee.await_metric("levee_refreshes_total", |refreshes| refreshes == 1.0);
}

#[test]
fn a_refresh_reports_a_change_that_the_feed_missed_and_no_other() {
    let (world, levee) = open_shop("cache.ttl = '50ms'");
    let mut id = 20;
    eventually("refreshes have met reported changes", || {
        id += 1;
        // Only an entry that is current and past its TTL is refreshed.
        levee.strict(PAGE).is(200);
        std::thread::sleep(std::time::Duration::from_millis(60));
        world.sql(&format!("INSERT INTO items (id, category) VALUES ({id}, 1)"));
        levee.get(PAGE).is(200);
        levee.metric("levee_refreshes_total") >= 1.0
    });
    levee.strict(PAGE).is(200);
    assert_eq!(levee.metric("levee_audit_mismatches_total"), 0.0);

    world.sql("BEGIN; DELETE FROM items WHERE id = 3; DELETE FROM levee.log_1; COMMIT");
    eventually("a refresh finds the row gone", || !ids(&levee.get(PAGE)).contains(&3));
    levee.await_metric("levee_audit_mismatches_total", |count| count == 1.0);
}

#[test]
fn a_reload_applies_to_the_documents_that_embed_a_changed_resource_and_keeps_the_others() {
    let world = with_shop(World::with_redis());
    let levee = Levee::start(shop(&world, ""));
    let document = "/items/1?select=reviews(*)&reviews.limit=1";
    levee.await_cached(document);
    levee.await_cached("/makers");
    levee.get("/reviews?id=lt.2").problem(400);

    levee.reload(&shop(
        &world,
        "[resources.reviews]\ncolumns = ['id', 'stars']\nfilter = ['id']\nwhere = 'stars > 1'",
    ));
    assert_eq!(levee.get(document).json(), json!({"reviews": [{"id": 2, "stars": 2}]}));
    assert_eq!(levee.get("/makers").source(), Source::Local);
    let reply = after(&world, &levee, "/reviews?id=lt.2", "UPDATE reviews SET stars = 5");
    assert_eq!(ids(&reply), [1]);

    levee.reload(&shop(&world, "resources.reviews.read = 'service'"));
    levee.get(document).problem(401);
}
