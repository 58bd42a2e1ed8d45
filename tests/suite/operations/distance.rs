//! A distant Postgres: how many round trips each thing takes, and how many lists are loaded at once.

use std::time::Duration;

use crate::harness::*;
use crate::queries::QUERY;

const FAR: Duration = Duration::from_millis(80);

fn through(world: &World, relay: &Relay) -> Config {
    let url = world.postgres.url_at(relay.port());
    let config = world.config().without("database.query_pool_size");
    config.with("resources.products.filter = ['stock']").set("database.url", url)
}

fn list(n: usize) -> String {
    format!("/products?stock=eq.{n}&limit=5")
}

#[test]
fn a_distant_gateway_inspects_its_resources_side_by_side() {
    let world = World::new();
    let relay = Relay::to(world.postgres.port());
    relay.delay(FAR);
    // The first reply that describes each table.
    relay.hold_replies_with(UPKEEP, "price");
    relay.hold_replies_with(UPKEEP, "email");
    let mut levee = Levee::spawn(through(&world, &relay), &[]);
    eventually("both are being inspected", || world.connections(UPKEEP, "xact_start IS NOT NULL") == 2);
    relay.delay(Duration::ZERO);
    relay.restore();
    levee.await_ready();
    assert_product(&levee, 1);
}

#[test]
fn a_start_takes_a_bounded_number_of_round_trips_and_each_table_adds_few() {
    let world = World::new();
    drop(world.levee("resources.products.filter = ['stock']"));
    let until_the_first_poll = |left_out| {
        let relay = Relay::to(world.postgres.port());
        relay.hold_replies(FEED);
        let _levee = Levee::spawn(through(&world, &relay).without(left_out), &[]);
        relay.await_held();
        relay.round_trips(UPKEEP)
    };
    // A busy machine can add pings and connections, so each is the least of three.
    let [one, two] = ["resources.users", "nothing"]
        .map(|left_out| (0..3).map(|_| until_the_first_poll(left_out)).min().unwrap());
    assert!(one <= 70 && two <= 95, "{one} round trips for one table, and {two} for two");
}

#[test]
fn a_distant_postgres_gets_more_lists_at_once_unless_the_pool_has_a_size() {
    let world = World::new();
    drop(world.levee("resources.products.filter = ['stock']"));
    for (setting, at_once) in [("", 10), ("database.query_pool_size = 6", 2)] {
        let relay = Relay::to(world.postgres.port());
        relay.delay(FAR);
        let mut levee =
            Levee::spawn(through(&world, &relay).with(setting).set("database.timeout", "3m"), &[]);
        // The first connection measures the distance, and is closed after twelve round trips.
        eventually("it has connected twice", || relay.round_trips(UPKEEP) > 14);
        relay.delay(Duration::ZERO);
        levee.await_ready();

        let lock = world.lock("products");
        let mut clients: Vec<_> = (0..20).map(|n| levee.begin(list(n))).collect();
        eventually("the lists are out", || world.connections(QUERY, "wait_event_type = 'Lock'") == at_once);
        drop(lock);
        clients.iter_mut().for_each(|client| drop(client.reply().is(200)));
        assert_eq!(relay.connections(QUERY) as u64, at_once);
    }
}

#[test]
fn a_new_list_of_a_known_shape_takes_one_round_trip() {
    let world = World::new();
    let relay = Relay::to(world.postgres.port());
    let levee = Levee::start(through(&world, &relay));
    let round_trips = |n| {
        let before = relay.round_trips(QUERY);
        assert_eq!(levee.get(list(n)).is(200).source(), Source::Postgres);
        relay.round_trips(QUERY) - before
    };
    // It opens a connection, makes its settings, and prepares the statement.
    assert!(round_trips(0) <= 8);
    // A connection that has rested is pinged first, which a busy machine can cause.
    assert_eq!((1..10).map(round_trips).min(), Some(1));
}
