//! The promise in its plainest form: anyone's change shows everywhere.

use crate::harness::*;

#[test]
fn an_update_an_insert_and_a_delete_by_plain_sql_show_on_every_instance() {
    let world = World::with_redis();
    let fleet = [(); 3].map(|()| world.levee("feed.max_lag = '1s'"));
    for levee in &fleet {
        levee.await_gate("products");
        let statuses = ["/products/1", "/products/2", "/products/5000"].map(|path| levee.get(path).status);
        assert_eq!(statuses, [200, 200, 404]);
    }
    let everywhere = |path, fresh: fn(&Reply) -> bool| in_parallel(3, |n| fleet[n].shows(path, fresh));

    world.sql("UPDATE products SET name = 'changed' WHERE id = 1");
    everywhere("/products/1", |reply| reply.name() == "changed");
    world.sql("INSERT INTO products (id, name) VALUES (5000, 'added')");
    everywhere("/products/5000", |reply| reply.name() == "added");
    world.sql("DELETE FROM products WHERE id = 2");
    everywhere("/products/2", |reply| reply.status == 404);
}

#[test]
fn a_slow_fill_cannot_undo_a_change() {
    let world = World::with_redis();
    let (slow, relay) = world.relayed_levee("");
    let other = world.levee("");

    relay.hold_replies_with(READ, "product 1");
    let mut reader = slow.begin("/products/1");
    relay.await_held();
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    // A strict read of any row waits for a poll, so both instances now know of the change.
    [&slow, &other].iter().for_each(|levee| drop(levee.strict("/users/1").is(200)));
    relay.restore();
    reader.reply().is(200);

    for levee in [&other, &world.levee(""), &slow] {
        assert_eq!(levee.get("/products/1").name(), "new");
    }
}

#[test]
fn a_change_to_one_row_leaves_the_others_cached() {
    let world = World::new();
    let levee = world.levee("");
    levee.get("/products?ids=1,2").is(200);
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    levee.shows("/products/1", |reply| reply.name() == "new");
    assert_eq!(levee.get("/products/2").source(), Source::Local);
    assert_eq!(world.loads(), 2);
}

#[test]
fn a_strict_read_sees_the_commit_just_before_it_however_rarely_the_feed_polls() {
    let world = World::with_redis();
    let levee =
        world.levee("feed.interval = '5s'\nfeed.max_lag = '30s'\nresources.users.consistency = 'strict'");
    let mut writer = world.session();
    for round in 0..20 {
        writer.run(&format!("UPDATE products SET name = '{round}' WHERE id = 1"));
        assert_eq!(levee.strict("/products/1").name(), round.to_string());
        writer.run(&format!("UPDATE users SET name = '{round}' WHERE id = 1"));
        assert_eq!(levee.get("/users/1").name(), round.to_string());
    }
}

#[test]
fn a_strict_read_of_an_unchanged_row_is_a_hit() {
    let world = World::new();
    let levee = world.levee("");
    levee.get("/products/1").is(200);
    assert_eq!(levee.strict("/products/1").source(), Source::Local);
    assert_eq!(world.loads(), 1);
}

#[test]
fn a_purge_reaches_every_instance() {
    let world = World::with_redis();
    let (one, two) = (world.levee(""), world.levee(""));
    two.get("/products?ids=1,2").is(200);

    one.admin(Request::new("POST", "/purge/products/1")).problem(401);
    assert!(one.admin(Request::new("POST", "/purge/products/1").authorised()).status < 300);
    assert_eq!(two.strict("/products/1").source(), Source::Postgres);
    assert_eq!(two.strict("/products/2").source(), Source::Local);

    assert!(one.admin(Request::new("POST", "/purge/products").authorised()).status < 300);
    assert_eq!(two.strict("/products/2").source(), Source::Postgres);
}
