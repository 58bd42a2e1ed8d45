//! The relay itself, since a fault that never happened would make other tests pass for nothing.

use crate::harness::*;

#[test]
fn the_relay_holds_back_only_the_named_connection_after_its_query_has_run() {
    let world = World::new();
    let relay = Relay::to(world.postgres.port());
    let connect =
        |who| Session::open(&format!("{}?application_name={who}", world.postgres.url_at(relay.port())));
    let (mut held, mut free) = (connect(READ), connect(FEED));

    relay.hold_replies_with(READ, "product 1");
    held.send("SELECT /* levee load */ name FROM products WHERE id = 1");
    relay.await_held();
    assert_eq!(world.loads(), 1);
    assert_eq!(free.run("SELECT name FROM products WHERE id = 1"), "product 1");
    free.run("UPDATE products SET name = 'new' WHERE id = 1");

    relay.restore();
    assert_eq!(held.finish(), "product 1");
    relay.cut(READ);
    assert_eq!((relay.connections(READ), relay.connections(FEED)), (0, 1));
}
