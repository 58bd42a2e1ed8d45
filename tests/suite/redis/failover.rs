//! Redis with more than one server: Sentinel, Cluster, and a primary that moves behind one address.

use crate::harness::*;

#[test]
fn when_sentinel_promotes_a_lagging_replica_nothing_old_is_served() {
    let (world, mut redis) = (World::new(), Sentinels::start());
    let config = world.config().set("redis.url", redis.url()).set("redis.timeout", "1s");
    let (one, two) = (Levee::start(config.clone()), Levee::start(config));
    await_use_of(&one, &[&redis.primary]);
    one.get("/products?ids=1,2").is(200);
    eventually("the replica has the rows", || {
        entry_key(&redis.replica, 1).and(entry_key(&redis.replica, 2)).is_some()
    });

    redis.stall_replication();
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    assert_eq!(one.strict("/products/1").name(), "new");
    redis.primary.kill();
    meanwhile(|round| assert_product(&one, 3 + round % 200), || redis.await_promotion());

    await_use_of(&two, &[&redis.replica]);
    assert_eq!(two.get("/products/2").source(), Source::Redis);
    assert_eq!(two.get("/products/1").name(), "new");
}

#[test]
fn readonly_makes_levee_ask_the_sentinels_for_the_new_primary() {
    let (world, redis) = (World::new(), Sentinels::start());
    let levee = Levee::start(world.config().set("redis.url", redis.url()).set("redis.timeout", "1s"));
    await_use_of(&levee, &[&redis.primary]);

    redis.fail_over();
    // Unlike a sentinel's own demotion, this closes no connection, so READONLY is the only sign.
    redis.primary.call(&["REPLICAOF", "127.0.0.1", &redis.replica.port().to_string()]).unwrap();
    await_use_of(&levee, &[&redis.replica]);
}

#[test]
fn readonly_makes_levee_reconnect_to_an_address_that_now_leads_elsewhere() {
    let (world, new_primary) = (World::with_redis(), Redis::start(&[]).unwrap());
    let address = Relay::to(world.redis().port());
    let levee = world.levee(&format!("redis.url = 'redis://127.0.0.1:{}'", address.port()));
    await_use_of(&levee, &[world.redis()]);

    address.retarget(new_primary.port());
    world.redis().call(&["REPLICAOF", "127.0.0.1", &new_primary.port().to_string()]).unwrap();
    await_use_of(&levee, &[&new_primary]);
}

fn clustered(world: &World, cluster: &Cluster) -> Levee {
    let levee = Levee::start(world.config().set("redis.url", cluster.url()).set("redis.timeout", "2s"));
    await_use_of(&levee, &cluster.nodes.each_ref());
    levee
}

#[track_caller]
fn assert_products(levee: &Levee, first: u64) {
    let rows = levee.get(batch("products", first..first + 50)).is(200).json();
    assert!(
        (first..first + 50)
            .zip(rows.as_array().unwrap())
            .all(|(id, row)| row["name"] == format!("product {id}"))
    );
}

#[test]
fn a_batch_that_spans_a_clusters_slots_is_shared_through_all_its_nodes() {
    let (world, cluster) = (World::new(), Cluster::start());
    let (one, two) = (clustered(&world, &cluster), clustered(&world, &cluster));
    assert_products(&one, 1);
    eventually("all rows are in Redis", || (1..=50).all(|id| cluster.node_with(id).is_some()));
    assert!((0..3).all(|node| (1..=50).any(|id| cluster.node_with(id) == Some(node))));

    let loads = world.loads();
    assert_products(&two, 1);
    assert_eq!(world.loads(), loads);
}

#[test]
fn answers_stay_right_while_a_cluster_node_dies_and_returns() {
    let (world, mut cluster) = (World::new(), Cluster::start());
    let levee = clustered(&world, &cluster);
    assert_products(&levee, 1);

    cluster.nodes[0].kill();
    (1..6).for_each(|n| assert_products(&levee, n * 50));
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    levee.shows("/products/1", |reply| reply.name() == "new");

    cluster.nodes[0].start_again().unwrap();
    await_use_of(&levee, &[&cluster.nodes[0]]);
}

#[test]
fn answers_stay_right_while_a_clusters_slots_move() {
    let (world, cluster) = (World::new(), Cluster::start());
    let (filler, during, after) =
        (clustered(&world, &cluster), clustered(&world, &cluster), clustered(&world, &cluster));
    assert_products(&filler, 1);
    eventually("all rows are in Redis", || (1..=50).all(|id| cluster.node_with(id).is_some()));

    for id in 1..=5 {
        cluster.move_slot_of(id, || assert_product(&during, id));
    }
    assert_products(&during, 1);
    assert_products(&after, 1);

    // This instance, too, still has the old map of slots, and must learn the new one.
    let stored = || entry_bytes(&cluster.nodes[cluster.node_with(1).unwrap()], 1);
    let old = stored();
    eventually("a moved entry is replaced at its new node", || {
        world.sql("UPDATE products SET stock = stock + 1 WHERE id = 1");
        filler.strict("/products/1").is(200);
        stored() != old
    });
}
