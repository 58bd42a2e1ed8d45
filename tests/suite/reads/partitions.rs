//! A table with many partitions costs the database no more locks through Levee than in plain SQL.

use crate::harness::*;
use crate::reads::schemas::things;

/// 1,000 partitions of ten rows, with four indexes each: 5,000 locks, where the database has room for 3,000.
fn partitioned_world() -> World {
    let world = World::with_settings(&[("max_connections", "100"), ("max_locks_per_transaction", "16")]);
    world.sql(
        "CREATE TABLE things (id int PRIMARY KEY, name text, a int, b int) PARTITION BY RANGE (id);
         CREATE INDEX ON things (name); CREATE INDEX ON things (a); CREATE INDEX ON things (b);
         SELECT format('CREATE TABLE things_%s PARTITION OF things FOR VALUES FROM (%1$s) TO (%s);
             INSERT INTO things SELECT n, ''thing '' || n FROM generate_series(%1$s, %2$s - 1) n', n, n + 10)
         FROM generate_series(0, 9990, 10) n \\gexec
         CREATE VIEW named AS SELECT t.id, t.name FROM things t JOIN things u USING (id)",
    );
    world
}

#[test]
fn three_gateways_read_a_thousand_partitions_and_lock_only_those_that_they_need() {
    let world = partitioned_world();
    let config = things(
        &world,
        "columns = ['id', 'name']
         methods = ['GET', 'PATCH']
         writable = ['name']
         [resources.named]
         columns = ['id', 'name']
         read = 'public'
         depends_on = [{ table = 'things', column = 'id' }]",
    );
    config.run(&["migrate"]).succeeds();
    let fleet = in_parallel(3, |_| Levee::start(config.clone()));
    in_parallel(6, |client| {
        let levee = &fleet[client % 3];
        for resource in ["things", "named"] {
            let ids: Vec<_> = (0..250).map(|nth| nth * 40 + client as u64).collect();
            let rows = levee.get(batch(resource, ids.clone())).is(200).json();
            let expected = ids.iter().map(|id| json!({ "id": id, "name": format!("thing {id}") }));
            assert_eq!(rows, Value::Array(expected.collect()));
        }
    });
    for round in 0..10 {
        let name = format!("name {round}");
        fleet[0].write("PATCH", "/things/7", json!({ "name": name })).is(200);
        assert_eq!(fleet[1].strict("/named/7").name(), name);
    }
    for levee in &fleet {
        levee.await_gate("things");
        assert_eq!(levee.get("/things/20000").source(), Source::Bloom);
        assert_eq!(levee.get("/things/9999").name(), "thing 9999");
    }
    assert!(!world.postgres.log().contains("out of shared memory"));
}

#[test]
fn where_the_key_names_no_partition_one_load_is_out_at_a_time() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int, month int, PRIMARY KEY (id, month)) PARTITION BY LIST (month);
         SELECT format('CREATE TABLE things_%s PARTITION OF things FOR VALUES IN (%1$s)', n)
         FROM generate_series(0, 99) n \\gexec
         INSERT INTO things SELECT n, n % 100 FROM generate_series(1, 1000) n",
    );
    let levee = Levee::start(things(&world, "columns = ['id']"));
    levee.await_gate("things");
    let lock = world.lock("things_99");
    let mut clients = Vec::new();
    for id in 1..=4 {
        clients.push(levee.begin(format!("/things/{id}")));
        levee.await_metric("levee_origin_queries_total", |sent| sent == f64::from(id));
    }
    world.await_lock_wait(READ);
    assert_eq!(world.connections(READ, "state = 'active'"), 1);
    drop(lock);
    clients.iter_mut().for_each(|client| drop(client.reply().is(200)));
}

/// Twelve partitions of a hundred rows each.
fn twelve_partitions() -> (World, Levee) {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
         SELECT format('CREATE TABLE things_%s PARTITION OF things FOR VALUES FROM (%1$s) TO (%s)', n, n + 100)
         FROM generate_series(0, 1100, 100) n \\gexec
         INSERT INTO things SELECT n, 'thing ' || n FROM generate_series(0, 1199) n",
    );
    let levee = Levee::start(things(&world, "columns = ['id', 'name']").with("database.timeout = '4s'"));
    levee.await_gate("things");
    (world, levee)
}

#[test]
fn a_locked_partition_holds_up_only_the_reads_of_its_own_keys() {
    let (world, levee) = twelve_partitions();
    let lock = world.lock("things_0");
    assert_eq!(levee.get("/things/700").is(200).name(), "thing 700");

    levee.get(batch("things", 90..140)).is(503);
    assert!((100..140).all(|id| levee.get(format!("/things/{id}")).source() == Source::Local));

    // More of them wait than the gateway has connections for rows, and each shares a batch with a free key.
    let mut waiting: Vec<_> = (1..=12).map(|id| levee.begin(batch("things", [id, 500 + id]))).collect();
    (501..=512).for_each(|id| assert_eq!(levee.get(format!("/things/{id}")).name(), format!("thing {id}")));
    waiting.iter_mut().for_each(|client| drop(client.reply().is(503)));
    assert_eq!(levee.metric("levee_resource_breaker_open"), 0.0);
    assert_eq!(levee.get("/things/800").is(200).name(), "thing 800");

    let failed = levee.metric("levee_origin_errors_total");
    let mut patient = levee.begin("/things/50");
    levee.await_metric("levee_origin_errors_total", |now| now > failed);
    drop(lock);
    assert_eq!(patient.reply().is(200).name(), "thing 50");
}

#[test]
fn a_date_in_the_key_names_its_partition() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
         CREATE TABLE earlier PARTITION OF things FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
         CREATE TABLE later PARTITION OF things FOR VALUES FROM ('2024-01-01') TO (MAXVALUE);
         INSERT INTO things VALUES (1, '2024-03-04')",
    );
    let config = things(&world, "key = ['id', 'day']\ncolumns = ['id', 'day']");
    let levee = Levee::start(config.with("database.timeout = '4s'"));
    let _lock = world.lock("earlier");
    assert_eq!(levee.get("/things/1/2024-03-04").is(200).json(), json!({ "id": 1, "day": "2024-03-04" }));
}
