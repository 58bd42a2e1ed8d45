//! More than Levee or Postgres can take: reads, data, addresses and connections.

use std::ops::Range;

use crate::harness::*;

const SLACK_MIB: u64 = 124;

/// Asks for 100,000 cold ids, far more than any queue should hold, and doesn't wait for the answers.
fn flood(levee: &Levee, resource: &str) -> Vec<Client> {
    (0..400).map(|n| levee.begin(batch(resource, (0..250).map(|id| 10_000 + n * 250 + id)))).collect()
}

#[test]
fn a_flood_of_cold_reads_is_refused_at_once_while_hits_and_the_feed_go_on() {
    let world = World::new();
    let levee = world.levee("cache.bloom = false\ndatabase.pool_size = 4\ndatabase.timeout = '2m'");
    levee.get("/products/1").is(200);
    let lock = world.lock("products");

    let mut readers = flood(&levee, "products");
    // Nothing can finish or time out meanwhile, so whoever has an answer was turned away.
    eventually("most are answered", || {
        readers.iter_mut().map(Client::has_reply).filter(|&has| has).count() > 200
    });
    assert!((1..=4).contains(&world.connections(READ, "true")));
    assert_eq!(levee.strict("/products/1").source(), Source::Local);
    world.sql("UPDATE users SET name = 'new' WHERE id = 1");
    assert_eq!(levee.strict("/users/1").name(), "new");

    drop(lock);
    let (served, refused): (Vec<_>, Vec<_>) =
        readers.iter_mut().map(Client::reply).partition(|reply| reply.status == 200);
    assert!(!served.is_empty() && refused.len() > 200);
    refused.iter().for_each(|reply| drop(reply.problem(503)));
    levee.shows("/products/2", |reply| reply.name() == "product 2");
}

#[test]
fn when_loads_queue_up_a_secondary_resource_gives_way_first() {
    let world = World::new();
    let levee = world.levee(
        "cache.bloom = false
         [resources.badges]
         table = 'users'
         columns = ['id']
         read = 'public'
         secondary = true",
    );
    levee.get("/badges/1").is(200);
    let lock = world.lock("products");
    let _readers = flood(&levee, "products");

    let mut cold_ids = 1000..;
    let mut cold = |resource: &str| levee.get(format!("/{resource}/{}", cold_ids.next().unwrap()));
    eventually("the secondary resource is shed", || cold("badges").status == 503);
    cold("users").problem(404);
    assert_eq!(levee.get("/badges/1").source(), Source::Local);

    drop(lock);
    eventually("it is loaded again", || cold("badges").status == 404);
}

#[test]
fn ten_times_more_data_than_fits_stays_within_the_memory_bound() {
    let world = World::new();
    world.sql("INSERT INTO products (id, name) SELECT n, repeat(md5(n::text), 500) FROM generate_series(1001, 11500) n");
    let levee = world.levee("cache.local_size = '16MiB'");
    in_parallel(2, |half| {
        let mut client = levee.client();
        for first in (1001..11500).step_by(25).skip(half).step_by(2) {
            assert!(client.send(batch("products", first..first + 25)).is(200).body.len() > 25 * 16_000);
        }
    });
    assert!(levee.resident_mib() <= 16 + SLACK_MIB, "{} MiB", levee.resident_mib());
}

#[test]
fn junk_ids_that_come_once_each_do_not_grow_memory_and_seldom_evict_hot_rows() {
    let world = World::new();
    let levee = world.levee("cache.bloom = false\ncache.local_size = '2MiB'");
    let (mut client, hot) = (levee.client(), batch("products", 1..=100));
    for round in 0..800 {
        // Between two of these visits comes twice as much junk as fits.
        if round % 50 == 0 {
            (0..5).for_each(|_| drop(client.send(&hot).is(200)));
        }
        client.send(batch("products", (0..250).map(|id| 10_000 + round * 250 + id))).is(200);
    }
    levee.await_metric("levee_local_bytes", |bytes| (1.9..=2.0).contains(&(bytes / f64::from(1 << 20))));
    assert!(levee.resident_mib() <= 2 + SLACK_MIB, "{} MiB", levee.resident_mib());
    // Popularity is estimated, so some are lost. Evicting the least recently used would load them 16 times.
    let loaded = levee.metric("levee_origin_rows_total");
    assert!(loaded <= 800.0, "100 hot rows took {loaded} loads");
}

#[test]
fn addresses_that_come_once_each_do_not_grow_memory() {
    let world = World::new();
    let levee = world.levee("server.trusted_proxies = ['127.0.0.0/8']\nrate_limit.per_second = 1000");
    let mut client = levee.client();
    let mut visit = |addresses: Range<u32>| {
        for first in addresses.step_by(100) {
            for n in first..first + 100 {
                let address = format!("2001:db8:{:x}:{:x}::1", n >> 16, n & 0xffff);
                client.begin(Request::get("/products/1").header("X-Forwarded-For", &address)).unwrap();
            }
            (0..100).for_each(|_| drop(client.reply().is(200)));
        }
        levee.resident_mib()
    };
    let (before, after) = (visit(0..10_000), visit(10_000..500_000));
    // Remembering them all would take over 30 MiB.
    assert!(after <= SLACK_MIB && after < before + 20, "from {before} to {after} MiB");
}

#[test]
fn connections_that_never_finish_a_request_are_closed_and_cost_little() {
    let _turn = SOCKETS.lock();
    let world = World::new();
    let levee = world.levee("cache.local_size = '1MiB'\nserver.idle_timeout = '10s'");
    let mut idlers: Vec<_> = (0..5000).map(|_| levee.client()).collect();
    idlers
        .iter_mut()
        .step_by(20)
        .for_each(|idler| idler.write(b"GET /products/1 HTTP/1.1\r\nHost: le").unwrap());
    let mut admin_idler = Client::connect(levee.admin_address()).unwrap();
    let mut slow_body = levee.begin(
        Request::new("PATCH", "/products/1")
            .authorised()
            .header("Content-Type", "application/json")
            .header("Content-Length", "9"),
    );

    assert_product(&levee, 1);
    assert!(levee.resident_mib() <= 1 + SLACK_MIB, "{} MiB", levee.resident_mib());
    assert!(idlers.iter_mut().all(Client::is_closed_by_server));
    assert!(admin_idler.is_closed_by_server());
    assert!(slow_body.is_closed_by_server());
}

#[test]
fn connections_that_idle_after_a_request_cost_little_and_still_work() {
    let _turn = SOCKETS.lock();
    let world = World::new();
    let levee = world.levee("cache.local_size = '1MiB'");
    let used = |_| {
        let mut client = levee.client();
        client.send(Request::get("/products/1")).is(200);
        client
    };
    let mut idlers: Vec<_> = (0..7000).map(used).collect();
    assert!(levee.resident_mib() <= 1 + SLACK_MIB, "{} MiB", levee.resident_mib());

    // Each pause is long enough for a connection to be parked.
    let mut idlers = idlers.split_off(6000);
    std::thread::sleep(std::time::Duration::from_millis(600));
    idlers.iter_mut().for_each(|idler| assert_eq!(idler.send("/products/1").name(), "product 1"));
    let slow = &mut idlers[999];
    for part in ["GET /products/2 HT", "TP/1.1\r\nHost: le", "vee\r\n\r\n"] {
        std::thread::sleep(std::time::Duration::from_millis(600));
        slow.write(part.as_bytes()).unwrap();
    }
    assert_eq!(slow.reply().name(), "product 2");
}

#[test]
fn a_slow_client_gets_all_of_a_large_reply() {
    let world = World::new();
    world.sql("UPDATE products SET name = repeat('x', 20000000) WHERE id = 1");
    let levee = world.levee("");
    let mut slow = levee.begin(Request::get("/products/1").header("Connection", "close"));
    eventually("the reply has begun", || slow.has_reply());
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(slow.reply().name().len(), 20_000_000);
}

/// Starts a gateway from a shell that has first run `setup`.
fn started_after(world: &World, setup: &str) -> Levee {
    let mut levee = Levee::launch(world.config().with("server.workers = 2"), |home| {
        let mut shell = clean(home.command("bash"), &[]);
        let script = format!(r#"{setup} && exec "$0" serve --config levee.toml"#);
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_levee")]);
        shell
    });
    levee.await_ready();
    levee
}

/// A connection that has begun a request, and so is not closed to make room.
fn busy_client(levee: &Levee) -> Client {
    let mut client = levee.client();
    client.write(b"GET /products/1 HTTP/1.1\r\n").unwrap();
    client
}

#[test]
fn clients_are_kept_from_the_descriptors_that_postgres_needs() {
    let world = World::new();
    let levee = started_after(&world, "ulimit -n 64");
    let mut established = busy_client(&levee);
    let _others: Vec<_> = (0..100).map(|_| busy_client(&levee)).collect();
    levee.await_metric("levee_connections", |open| open >= 16.0);
    established.write(b"\r\n").unwrap();
    established.reply().is(200);
    // The first write opens a new connection to Postgres.
    established.send(Request::new("PATCH", "/products/1").authorised().json(json!({"stock": 1}))).is(200);
    assert!(!levee.log().contains("cannot accept"));
}

#[test]
fn the_accept_loop_survives_running_out_of_file_descriptors() {
    let world = World::new();
    // Levee sizes itself by the limit, and does not know that it has inherited three quarters of it.
    let levee =
        started_after(&world, r#"for n in {50..199}; do eval "exec $n</dev/null"; done; ulimit -n 200"#);
    assert_product(&levee, 1);
    let mut established = busy_client(&levee);

    let others: Vec<_> = (0..60).map(|_| busy_client(&levee)).collect();
    eventually("descriptors run out", || levee.log().contains("Too many open files"));
    let mut latecomer = levee.begin("/products/1");
    established.write(b"Levee-Consistency: strict\r\n\r\n").unwrap();
    established.reply().is(200);
    assert!(!latecomer.has_reply());

    drop(others);
    latecomer.reply().is(200);
    assert_product(&levee, 2);
}
