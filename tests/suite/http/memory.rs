//! Guarantee 9: memory is bounded in bytes, whatever clients send or fail to read.
//!
//! The variable `FLOOD_SCALE` multiplies each flood, and `--nocapture` shows the peaks.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::harness::*;

const LOCAL_MIB: u64 = 8;
const BUFFER_MIB: u64 = 32;
const POOL_SIZE: u64 = 10;

// These are the terms of the formula in `docs/operations.md`.
const FIXED_MIB: u64 = 120;
const MIB_PER_LOAD: u64 = 20;
const WORST_HTTP1_KIB: u64 = 256;
const WORST_HTTP2_KIB: u64 = 768;
/// These floods send ordinary heads, so each connection is allowed far less than the worst case.
const CONNECTION_KIB: u64 = 64;

fn scaled(count: u64) -> u64 {
    count * std::env::var("FLOOD_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

fn small_gateway(world: &World) -> Levee {
    world.levee(&format!(
        "cache.local_size = '{LOCAL_MIB}MiB'
         server.buffer_size = '{BUFFER_MIB}MiB'
         database.pool_size = {POOL_SIZE}
         [resources.copies]
         table = 'products'
         columns = ['id', 'name']
         read = 'public'"
    ))
}

/// The formula's term for loads is granted only as far as the flood has `large_loads` at once.
#[track_caller]
fn assert_within_bound(levee: &Levee, connections: u64, large_loads: u64) {
    assert_within(levee, connections, large_loads * MIB_PER_LOAD + connections * CONNECTION_KIB / 1024);
}

#[track_caller]
fn assert_within(levee: &Levee, connections: u64, varying: u64) {
    let bound = LOCAL_MIB + BUFFER_MIB + FIXED_MIB + varying;
    let peak = levee.peak_resident_mib();
    println!("{connections} connections: a peak of {peak} MiB, and a bound of {bound}");
    assert!(peak <= bound, "{peak} MiB is over {bound}");
}

/// Waits until the flood has got all the replies that it will get without reading.
fn await_standstill(levee: &Levee) {
    let mut answered = 0.0;
    eventually("no more requests are answered", || {
        sleep(Duration::from_millis(500));
        let before = std::mem::replace(&mut answered, levee.metric("levee_requests_total"));
        before > 0.0 && before == answered
    });
}

/// After 30 seconds, a stalled client is dropped whether or not memory is short.
#[track_caller]
fn assert_sooner_than_the_send_timeout(started: Instant) {
    assert!(started.elapsed() < Duration::from_secs(scaled(30)), "it took {:?}", started.elapsed());
}

fn large_patch() -> Request {
    Request::new("PATCH", "/products/1").authorised().json(json!({ "name": "x".repeat((1 << 20) - 20) }))
}

#[track_caller]
fn assert_served_or_refused(replies: &[u16]) {
    assert!(
        replies.contains(&200) && replies.iter().all(|status| [200, 503].contains(status)),
        "{replies:?}"
    );
}

/// Returns the path of a batch of 100 KB, which is cached.
fn cached_batch(world: &World, levee: &Levee) -> String {
    world.sql("UPDATE products SET name = repeat('x', 360) WHERE id <= 250");
    let path = batch("products", 1..=250);
    levee.shows(&path, |reply| reply.body.len() > 99_000);
    path
}

/// Adds rows of 2 MB, which is more than the cache keeps, and returns their paths. Those are of two
/// resources, so that they use the whole pool.
fn oversize_rows(world: &World, count: u64) -> Vec<String> {
    world.sql(&format!(
        "CREATE TABLE template AS SELECT repeat('x', 2000000) AS name;
         INSERT INTO products (id, name) SELECT 1000 + n, name FROM template, generate_series(1, {count}) n"
    ));
    (1..=count).map(|n| format!("/{}/{}", ["products", "copies"][n as usize % 2], 1000 + n)).collect()
}

#[test]
fn large_writes_at_once_wait_or_are_refused() {
    let (_turn, world) = (SOCKETS.lock(), World::new());
    let (levee, request, count) = (small_gateway(&world), large_patch().bytes(), scaled(400));
    let statuses = in_parallel(count as usize, |_| {
        let mut client = levee.client();
        // A refusal may come before all of the body is sent.
        let _ = client.write(&request);
        client.reply().status
    });
    assert_served_or_refused(&statuses);
    // A large body fills its connection's read buffer, so these are allowed what the manual gives for the worst.
    assert_within(&levee, count, count * WORST_HTTP1_KIB / 1024);
}

#[test]
fn large_writes_at_once_over_http2_wait_or_are_refused() {
    let (_turn, world) = (SOCKETS.lock(), World::new());
    let (levee, request, count) = (small_gateway(&world), large_patch(), scaled(40));
    let statuses = in_parallel(count as usize, |_| {
        let client = Http2::connect(levee.address());
        let replies: Vec<_> = (0..10).map(|_| client.begin(request.clone()).unwrap()).collect();
        replies.into_iter().map(|reply| reply.reply().status).collect::<Vec<_>>()
    });
    assert_served_or_refused(&statuses.concat());
    assert_within_bound(&levee, count, 0);
}

#[test]
fn clients_that_pipeline_batches_and_read_nothing_leave_room_for_others() {
    let (_turn, world) = (SOCKETS.lock(), World::new());
    let (levee, count) = (small_gateway(&world), scaled(2000));
    let path = cached_batch(&world, &levee);
    let requests = Request::get(&path).bytes().repeat(40);
    let mut other = levee.client();
    let stall = |n| {
        let mut client = Client::with_small_buffer(levee.address());
        client.write(&requests).unwrap();
        if n % 100 == 0 {
            other.send(&path).is(200);
        }
        client
    };
    let _stalled: Vec<_> = (0..count).map(stall).collect();
    await_standstill(&levee);
    levee.get(&path).is(200);
    assert_product(&levee, 900);
    assert_within_bound(&levee, count, 0);
}

#[test]
fn clients_that_ask_for_batches_over_http2_and_read_nothing_leave_room_for_others() {
    let (_turn, world) = (SOCKETS.lock(), World::new());
    let (levee, count) = (small_gateway(&world), scaled(400));
    let path = cached_batch(&world, &levee);
    let other = Http2::connect(levee.address());
    let stall = |n| {
        let mut client = Frames::connect(levee.address());
        for _ in 0..100 {
            client.get(&path);
        }
        client.flush().unwrap();
        if n % 20 == 0 {
            other.send(&path).is(200);
        }
        client
    };
    let _stalled: Vec<_> = (0..count).map(stall).collect();
    await_standstill(&levee);
    eventually("the stalled clients have made room for many streams", || {
        let replies: Vec<_> = (0..20).map(|_| other.begin(&path).unwrap()).collect();
        replies.into_iter().all(|reply| reply.try_reply().is_ok_and(|reply| reply.status == 200))
    });
    assert_within_bound(&levee, count, 0);
}

#[test]
fn replies_without_a_body_do_not_pile_up_for_a_client_that_reads_nothing() {
    let world = World::new();
    // A long header makes each reply larger, and so the test shorter.
    let levee = world.levee(&format!("resources.products.cache_control = 'max-age=1, {}'", "x".repeat(4000)));
    levee.await_cached("/products/1");
    let (mut client, before) = (levee.client(), levee.resident_mib());
    let request = Request::new("HEAD", "/products/1");
    client.write(&request.bytes().repeat(20_000)).unwrap();
    await_standstill(&levee);
    let peak = levee.peak_resident_mib();
    assert!(peak < before + 20, "from {before} to {peak} MiB");

    client.begin(request).unwrap();
    (0..=20_000).for_each(|_| drop(client.reply().is(200)));
}

#[test]
fn stalled_readers_of_oversize_rows_are_dropped_to_make_room() {
    let (_turn, world) = (SOCKETS.lock(), World::new());
    let paths = oversize_rows(&world, scaled(150));
    let levee = small_gateway(&world);
    let stall = |path| {
        let mut client = Client::with_small_buffer(levee.address());
        client.begin(path).unwrap();
        client
    };
    let started = Instant::now();
    let mut stalled: Vec<_> = paths.iter().map(stall).collect();
    eventually("each is answered or dropped", || stalled.iter_mut().all(Client::has_reply));
    eventually("another client gets a large row", || levee.get(&paths[0]).status == 200);
    assert_sooner_than_the_send_timeout(started);
    assert_product(&levee, 1);
    assert_within_bound(&levee, stalled.len() as u64, POOL_SIZE);
}

#[test]
fn stalled_readers_of_oversize_rows_over_http2_are_dropped_to_make_room() {
    let (_turn, world) = (SOCKETS.lock(), World::new());
    let paths = oversize_rows(&world, scaled(150));
    let levee = small_gateway(&world);
    let stall = |paths: &[String]| {
        let mut client = Frames::connect(levee.address());
        for path in paths {
            client.get(path);
        }
        client.flush().unwrap();
        client
    };
    let started = Instant::now();
    let stalled: Vec<_> = paths.chunks(5).map(stall).collect();
    await_standstill(&levee);
    let other = Http2::connect(levee.address());
    let last = paths.last().unwrap();
    eventually("another client gets a large row", || other.send(last).status == 200);
    assert_sooner_than_the_send_timeout(started);
    assert_product(&levee, 1);
    assert_within_bound(&levee, stalled.len() as u64, POOL_SIZE);
}

#[test]
fn a_batch_of_23_rows_of_3_mb_is_served() {
    let world = World::new();
    world.sql("UPDATE products SET name = repeat('x', 3000000) WHERE id <= 23");
    let levee = world.levee("");
    assert!(levee.get(batch("products", 1..=23)).is(200).bytes.len() > 69_000_000);
    println!("a peak of {} MiB", levee.peak_resident_mib());
}

#[test]
fn the_kubernetes_limit_fits_the_manuals_formula() {
    let manual = include_str!("../../../docs/operations.md");
    for term in [
        format!("| the program | {FIXED_MIB} MiB |"),
        format!("| `database.pool_size` × {MIB_PER_LOAD} MiB |"),
        format!(
            "× {WORST_HTTP1_KIB} KiB with `server.http2 = false`, and otherwise × {WORST_HTTP2_KIB} KiB |"
        ),
    ] {
        assert!(manual.contains(&term), "the manual lacks {term}");
    }

    let database = [("DATABASE_URL".to_owned(), "postgres://localhost/shop".to_owned())];
    let config =
        levee::config::Config::parse(include_str!("../../../deploy/kubernetes/levee.toml"), database)
            .unwrap();
    let per_connection = if config.server.http2 { WORST_HTTP2_KIB << 10 } else { WORST_HTTP1_KIB << 10 };
    // The manifest leaves room for the gates of ten million rows.
    let gates = 40 << 20;
    let needed = config.cache.local_size.as_u64()
        + config.server.buffer_size.as_u64()
        + (FIXED_MIB << 20)
        + config.database.pool_size as u64 * (MIB_PER_LOAD << 20)
        + config.server.max_connections as u64 * per_connection
        + gates;

    let manifest = include_str!("../../../deploy/kubernetes/deployment.yaml");
    let (_, rest) = manifest.split_once("limits: { memory: ").unwrap();
    let limit_mib: u64 = rest.split_once("Mi").unwrap().0.parse().unwrap();
    assert!(
        needed <= limit_mib << 20,
        "the formula gives {} MiB, and the limit is {limit_mib}",
        needed >> 20
    );
}

/// Opens connections that each `send` something, keeps them open, and checks what they cost beyond `budget_mib`.
#[track_caller]
fn assert_http2_is_small(levee: &Levee, budget_mib: u64, send: impl Fn() -> Frames) {
    const CONNECTIONS: u64 = 40;
    drop(send());
    let before = levee.resident_mib();
    let _open: Vec<_> = (0..CONNECTIONS).map(|_| send()).collect();
    let rise = levee.resident_mib().saturating_sub(before);
    println!("{CONNECTIONS} connections took {rise} MiB");
    assert!(rise <= budget_mib + CONNECTIONS * WORST_HTTP2_KIB / 1024, "they took {rise} MiB");
}

#[test]
fn http2_headers_that_are_built_to_waste_memory_are_counted() {
    const TABLES_MIB: u64 = 32;
    let wasteful: [fn(&mut Frames, u32); 2] = [
        |client, n| client.wasteful_get(&format!("/{n}")),
        |client, n| {
            client.filler(16_000);
            client.remembered_get(&format!("/{n}"));
        },
    ];
    let world = World::new();
    for add_request in wasteful {
        let levee = small_gateway(&world);
        assert_http2_is_small(&levee, TABLES_MIB, || {
            let mut client = Frames::connect(levee.address());
            (0..95).for_each(|n| add_request(&mut client, n));
            // The connection is closed once there is no room for it.
            let _ = client.round_trip();
            client
        });
        assert_eq!(Http2::connect(levee.address()).send("/products/1").name(), "product 1");
    }
}

#[test]
fn http2_requests_that_wait_do_not_keep_the_frames_that_they_came_in() {
    let world = World::new();
    // Requests with a JWT wait for this provider's keys, and it never answers.
    let provider = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config =
        world.config().with("resources.users.read = 'user'\nauth.issuer = 'shop'\nauth.audience = 'shop'");
    let levee =
        Levee::start(config.set("auth.jwks_url", format!("http://{}/keys", provider.local_addr().unwrap())));
    // The budget has 4 KiB and a little more for each of the 4,000 streams.
    assert_http2_is_small(&levee, 20, || {
        let mut client = Frames::connect(levee.address());
        (0..99).for_each(|_| client.padded_get("/users/1", "Bearer eyJhbGciOiJSUzI1NiJ9.e30.AAAA"));
        client.round_trip().unwrap();
        client
    });
}
