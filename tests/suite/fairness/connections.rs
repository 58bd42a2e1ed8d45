//! Queries that are stuck or slow leave connections for the other tables and clients.

use super::*;
use crate::queries::{QUERY, ids};

#[test]
fn a_locked_table_that_is_listed_and_embedded_leaves_other_resources_and_members_alone() {
    let (world, levee) = open_shop("", "database.timeout = '40s'\nresources.makers.embed = []");
    let _lock = world.lock("reviews");
    let paths = |n| [format!("/reviews?stars=eq.{n}"), format!("/items?category=eq.{n}&select=reviews(id)")];
    let _flood: Vec<_> = (1..50).flat_map(|n| paths(n).map(|path| levee.begin(from(n, path)))).collect();
    world.await_lock_wait(QUERY);

    assert_members_read(&levee);
    assert_eq!(ids(&levee.send(from(200, "/makers"))), [1, 2, 3, 4]);
    assert!(
        world.connections(QUERY, "wait_event_type = 'Lock'") > 0,
        "the others had to wait for the timeout"
    );
}

#[test]
fn slow_searches_of_six_clients_on_two_resources_leave_members_alone() {
    let (world, levee) = open_texts();
    let search =
        |n: u32| levee.begin(from(1 + n / 2 % 6, slow_search(["texts", "more_texts"][n as usize % 2], n)));
    let mut flood: Vec<_> = (0..24).map(search).collect();
    eventually("the searches run", || {
        assert!(!flood[0].has_reply(), "{:?}", flood[0].reply());
        world.connections(QUERY, "state = 'active'") >= 2
    });

    assert_members_read(&levee);
    assert!(!flood[0].has_reply(), "the members had to wait for a search");
}

#[test]
fn two_locked_tables_whose_lists_are_cached_leave_a_third_and_members_alone() {
    let (world, levee) = open_shop("", "database.timeout = '40s'");
    let paths = |n| [format!("/reviews?stars=neq.{n}"), format!("/items?category=neq.{n}")];
    (1..5).flat_map(paths).for_each(|path| levee.await_cached(&path));
    world.sql("DELETE FROM items");
    levee.strict("/users/1").is(200);
    let _locks = [world.lock("reviews"), world.lock("items")];
    let _flood: Vec<_> = (1..10).flat_map(|n| paths(n).map(|path| levee.begin(from(n, path)))).collect();
    eventually("they are stuck", || world.connections(QUERY, "wait_event_type = 'Lock'") >= 3);

    assert_members_read(&levee);
    assert_eq!(ids(&levee.send(from(200, "/makers"))), [1, 2, 3, 4]);
}
