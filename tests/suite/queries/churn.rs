//! A list that keeps changing is served from its last load within the bound, and only then.

use std::time::Instant;

use super::*;

const PATIENT: &str = "feed.max_lag = '30s'";

fn stock(reply: &Reply) -> u64 {
    reply.json()[0]["stock"].as_u64().unwrap_or_else(|| panic!("{reply:?}"))
}

/// Leaves an entry of [`PAGE`] that has the slack and shows a stock of 1, while the gateway knows of 2.
fn start_churning(world: &World, levee: &Levee) {
    assert_eq!(stock(&after(world, levee, PAGE, "UPDATE items SET stock = 1")), 1);
    world.sql("UPDATE items SET stock = 2");
    catch_up(levee);
}

#[test]
fn the_first_change_reloads_at_once_and_the_second_behind_the_reply() {
    let (world, levee) = open_shop(PATIENT);
    levee.await_cached(PAGE);
    for (new, shown, source) in [(1, 1, Source::Postgres), (2, 1, Source::Local)] {
        world.sql(&format!("UPDATE items SET stock = {new}"));
        catch_up(&levee);
        let reply = levee.get(PAGE);
        assert_eq!((stock(&reply), reply.source(), reply.stale()), (shown, source, None));
    }
    assert_eq!(levee.metric("levee_churn_reads_total"), 1.0);
    assert_eq!(levee.shows(PAGE, |reply| stock(reply) == 2).source(), Source::Local);
}

#[test]
fn reloads_space_out_while_changes_keep_coming() {
    let (world, levee) = open_shop("");
    let (mut writer, mut client, start) = (world.session(), levee.client(), Instant::now());
    for new in 10..160 {
        writer.run(&format!("UPDATE items SET stock = {new} WHERE id = 1"));
        assert_eq!(client.send(Request::get("/items/1").strict()).json()["stock"], new);
        client.send(PAGE).is(200);
    }
    // From a millisecond, twelve doublings reach the longest spacing.
    let (sent, most) = (queries(&world), 14 + start.elapsed().as_secs());
    assert!((3..=most).contains(&sent), "{sent} queries for 150 changes");
    levee.shows(PAGE, |reply| stock(reply) == 159);
}

#[test]
fn the_slack_yields_to_a_strict_read_an_own_write_a_purge_and_a_floor() {
    let (world, levee) = open_shop(PATIENT);
    let purge = |path| drop(levee.admin(Request::new("POST", path).authorised()).is(204));
    let overrides: [(&str, &dyn Fn()); 7] = [
        ("a strict read", &|| drop(levee.strict(PAGE))),
        ("an own write", &|| drop(levee.write("PATCH", "/items/2", json!({"price": 21})).is(200))),
        ("a purge of a row", &|| purge("/purge/items/12")),
        ("a purge from elsewhere", &|| {
            levee.run(&["purge", "items", "12"]).succeeds();
            catch_up(&levee);
        }),
        ("a purge of all", &|| purge("/purge/items")),
        ("a change to the table", &|| {
            world.sql("ALTER TABLE items ADD extra int");
            levee.strict("/items/1").is(200);
        }),
        ("a large transaction", &|| {
            world.sql("INSERT INTO items (id) SELECT generate_series(100, 30000)");
            catch_up(&levee);
        }),
    ];
    for (what, happen) in overrides {
        start_churning(&world, &levee);
        happen();
        assert_eq!(stock(&levee.get(PAGE)), 2, "after {what}");
    }
}

#[test]
fn the_slack_yields_to_an_own_write_that_no_poll_has_confirmed() {
    let world = with_shop(World::new());
    let (levee, relay) = relayed_shop(&world, PATIENT);
    start_churning(&world, &levee);
    relay.refuse(FEED);
    for id in [4, 3] {
        levee.send(Request::new("DELETE", &format!("/items/{id}")).authorised()).is(204);
        assert_eq!(ids(&levee.get(PAGE)), Vec::from_iter(1..id));
    }
}

#[test]
fn a_reload_that_was_sent_before_an_own_write_gets_no_slack() {
    let world = with_shop(World::new());
    let (levee, relay) = relayed_shop(&world, PATIENT);
    start_churning(&world, &levee);
    relay.hold_replies_with(QUERY, "item 1");
    let mut early = levee.begin(Request::get(PAGE).strict());
    relay.await_held();
    levee.send(Request::new("DELETE", "/items/4").authorised()).is(204);
    relay.restore();
    assert_eq!(ids(&early.reply()), [1, 2, 3, 4]);
    assert_eq!(ids(&levee.get(PAGE)), [1, 2, 3]);
}

#[test]
fn the_slack_ends_with_the_bound_and_its_entry_is_then_not_even_served_marked() {
    let world = with_shop(World::new());
    let (levee, relay) = relayed_shop(&world, "feed.max_lag = '2s'");
    start_churning(&world, &levee);
    let bound = Instant::now() + levee.config.max_lag();
    relay.refuse(QUERY);
    eventually("the list is refused", || {
        let (sent, reply) = (Instant::now(), levee.get(PAGE));
        assert!(reply.status == 503 || sent < bound && reply.stale().is_none(), "{reply:?}");
        reply.status == 503
    });
}

#[test]
fn a_row_with_a_select_and_another_instance_get_no_slack() {
    let world = with_shop(World::with_redis());
    let fleet = [(); 2].map(|()| Levee::start(shop(&world, PATIENT)));
    start_churning(&world, &fleet[0]);
    catch_up(&fleet[1]);
    assert_eq!(stock(&fleet[1].get(PAGE)), 2);
    for new in 3..7 {
        world.sql(&format!("UPDATE items SET stock = {new}"));
        catch_up(&fleet[0]);
        assert_eq!(fleet[0].get("/items/1?select=stock").json()["stock"], new);
    }
}

#[test]
fn a_reload_goes_through_redis_unless_its_list_keeps_changing() {
    let world = with_shop(World::with_redis());
    let levee = Levee::start(shop(&world, "feed.max_lag = '1s'"));
    let (hot, seldom_read) = (PAGE, "/items?category=eq.2");
    let reload_uses_redis = |path: &str| {
        levee.strict("/users/1");
        let before = key_accesses(world.redis());
        assert_eq!(levee.strict(path).source(), Source::Postgres);
        key_accesses(world.redis()) != before
    };
    levee.await_cached(seldom_read);
    levee.await_cached(hot);
    let start = Instant::now();
    // For longer than twice the bound, only the other list changes.
    while start.elapsed().as_millis() < 2200 {
        world.sql("UPDATE items SET stock = stock + 1 WHERE category = 2");
        levee.strict(hot).is(200);
    }
    world.sql("UPDATE items SET stock = stock + 1");
    assert!(reload_uses_redis(hot));
    world.sql("UPDATE items SET stock = stock + 1");
    assert!(!reload_uses_redis(seldom_read));
    assert!(!reload_uses_redis(hot));
}

#[test]
fn the_slack_yields_to_a_queued_write_once_this_gateway_has_called_it_applied() {
    let world = with_shop(World::with_redis_arguments(&["--appendonly", "yes"]));
    let fleet =
        [(); 2].map(|()| Levee::start(shop(&world, PATIENT).with("resources.items.write = 'behind'")));
    for (levee, id) in fleet.iter().zip([4, 3]) {
        start_churning(&world, levee);
        let accepted = fleet[0].send(Request::new("DELETE", &format!("/items/{id}")).authorised()).is(202);
        crate::writes::behind::await_state(levee, &accepted, "applied");
        assert_eq!(ids(&levee.get(PAGE)), Vec::from_iter(1..id));
    }
}

#[test]
fn the_slack_yields_to_a_repeat_and_a_retry_of_what_another_gateway_applied() {
    let world = with_shop(World::with_redis_arguments(&["--appendonly", "yes"]));
    let direct = Levee::start(shop(&world, PATIENT));
    let behind = Levee::start(shop(&world, PATIENT).with("resources.items.write = 'behind'"));
    let delete = |id: u64| Request::new("DELETE", &format!("/items/{id}")).authorised();

    start_churning(&world, &direct);
    let other = Levee::start(shop(&world, PATIENT));
    for levee in [&other, &direct] {
        levee.send(delete(4).header("Idempotency-Key", "k")).is(204);
    }
    assert_eq!(ids(&direct.get(PAGE)), [1, 2, 3]);

    let accepted = behind.send(delete(20)).is(202);
    crate::writes::behind::await_state(&behind, &accepted, "refused");
    world.sql("INSERT INTO items (id, category) VALUES (20, 1)");
    start_churning(&world, &direct);
    for levee in [&behind, &direct] {
        let retry = Request::new("POST", &format!("{}/retry", accepted.header("location").unwrap()));
        assert_eq!(levee.send(retry.authorised()).json()["state"], "applied");
    }
    assert_eq!(ids(&direct.get(PAGE)), [1, 2, 3]);
}
