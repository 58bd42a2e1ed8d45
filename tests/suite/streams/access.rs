//! Streams obey their reader's scope and the gateway's limits for as long as they last.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use jsonwebtoken::get_current_timestamp;
use levee::sandbox::{Home, Port};

use crate::harness::*;
use crate::http::proxies::Proxy;
use crate::operations::deploy::haproxy;
use crate::streams::values::{LIVE, shop};
use crate::users::access::{SECRET, claims, guarded, sign, user};
use crate::users::scopes::{BY_MEMBER, TEAMS};

fn teams() -> (World, Config) {
    let world = World::new();
    world.sql(TEAMS);
    let live = "resources.projects.live = true\nresources.users.live = true\nresources.products.live = true";
    let config = guarded(&world, BY_MEMBER).with(live);
    (world, config)
}

fn count(rows: &Value) -> usize {
    rows.as_array().unwrap().len()
}

#[test]
fn a_stream_follows_its_readers_membership() {
    let (world, config) = teams();
    let levee = Levee::start(config.with("log.access = true"));
    let watch = |path: &str, id| levee.watch(format!("{path}access_token={}", user(id)));
    let (mut list, mut row) = (watch("/projects?", 2), watch("/projects/1?", 2));
    let (mut embedded, mut colleague) =
        (watch("/products/1?select=projects(id)&", 2), watch("/projects?", 1));
    assert_eq!(
        [count(&list.value()), count(&embedded.value()["projects"]), count(&colleague.value())],
        [3; 3]
    );
    assert_eq!(row.value()["id"], 1);

    world.sql("DELETE FROM memberships WHERE user_id = 2");
    list.shows(&levee, |rows| count(rows) == 0);
    row.shows(&levee, Value::is_null);
    embedded.shows(&levee, |row| *row == json!({ "projects": [] }));
    world.sql("INSERT INTO projects VALUES (10, 1, 1, 'secret')");
    assert_eq!(count(&colleague.value()), 4);
    world.sql("INSERT INTO memberships VALUES (2, 2)");
    assert_eq!(list.value()[0]["id"], 4);

    assert_eq!(watch("/users/me?", 3).value()["name"], "user 3");
    eventually("the last request is logged", || levee.log().contains("/users/me"));
    assert!(!levee.log().contains("eyJ"));
}

#[test]
fn a_stream_needs_a_users_token_and_ends_when_that_expires() {
    let (_world, config) = teams();
    let levee = Levee::start(config);
    for query in ["", "?access_token=junk", "?access_token=a%0Ab", &format!("?access_token={TOKEN}")] {
        levee.send(Request::get(&format!("/projects{query}")).streamed()).problem(401);
    }
    levee.get(format!("/projects/1?access_token={}", user(1))).problem(401);
    assert_eq!(count(&levee.watch(Request::get("/projects").authorised()).value()), 9);

    let expiry = get_current_timestamp() + 4;
    let brief = sign(&claims(json!("1"), json!({ "exp": expiry })), SECRET);
    let mut events = levee.watch(Request::get("/projects").bearer(&brief));
    assert_eq!((count(&events.value()), events.news()), (3, None));
    assert!(get_current_timestamp() >= expiry);
}

#[test]
fn a_reload_narrows_or_ends_the_streams_that_it_concerns_and_leaves_the_others() {
    let (world, config) = teams();
    let levee = Levee::start(config.clone());
    let as_user = |path| levee.watch(Request::get(path).bearer(&user(1)));
    let (mut stranger, mut list, mut own) =
        (levee.watch("/products/1"), as_user("/projects"), as_user("/users/1"));
    let mut embedded = as_user("/products/1?select=projects(id)");
    [&mut stranger, &mut list, &mut own, &mut embedded].into_iter().for_each(|events| drop(events.value()));

    levee.reload(
        &config
            .with("resources.products.read = 'user'\nresources.projects.where = 'id > 2'")
            .without("resources.products.cache_control"),
    );
    assert_eq!(stranger.news(), None);
    list.await_value(|rows| count(rows) == 1);
    embedded.await_value(|row| count(&row["projects"]) == 1);
    world.sql("UPDATE users SET name = 'new' WHERE id = 1");
    assert_eq!(own.value()["name"], "new");
}

#[test]
fn streams_are_bounded_for_each_client_and_in_all_and_leave_room_for_reads() {
    let world = shop();
    let limits = "server.max_connections = 8\nserver.max_streams_per_client = 4\nserver.trusted_proxies = ['127.0.0.1']";
    let levee = world.levee(&format!("{limits}\n{LIVE}"));
    let from =
        |client: u8| Request::get("/products/1").header("X-Forwarded-For", &format!("192.0.2.{client}"));
    let mut open: Vec<_> = [1, 1, 1, 1, 2, 2].map(|client| levee.watch(from(client))).into();
    assert_eq!(levee.send(from(1).streamed()).problem(429), "too_many_streams");
    assert_eq!(levee.send(from(3).streamed()).problem(503), "too_many_streams");
    assert_product(&levee, 2);

    open.remove(0);
    levee.await_metric("levee_streams", |streams| streams == 5.0);
    levee.watch(from(1)).value();
}

#[test]
fn what_is_watched_never_takes_the_memory_that_reads_need() {
    let world = shop();
    world.sql("UPDATE products SET name = repeat('x', 900000) WHERE id <= 40");
    let levee = world.levee(&format!("server.buffer_size = '16MiB'\n{LIVE}"));
    let mut streams: Vec<_> = (1..=20).map(|id| levee.watch(format!("/products/{id}"))).collect();
    let served =
        streams.iter_mut().map(|events| events.news().unwrap()).filter(|event| event.kind == "message");
    assert!((4..10).contains(&served.count()));
    (21..=40).for_each(|id| drop(levee.get(format!("/products/{id}")).is(200)));

    let mut last = streams.pop().unwrap();
    drop(streams);
    assert_eq!(last.value()["id"], 20);
}

#[test]
fn streams_end_cleanly_at_shutdown_over_both_protocols() {
    let world = shop();
    let mut levee = world.levee(&format!("server.drain = '60s'\n{LIVE}"));
    let mut events = levee.watch("/products/1");
    let mut curl = Command::new(tool("curl"))
        .args([
            "-sSN",
            "--noproxy",
            "*",
            "--max-time",
            "40",
            "--http2-prior-knowledge",
            "-H",
            "Accept: text/event-stream",
        ])
        .arg(format!("http://{}/products/1", levee.address()))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(curl.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("product 1")));
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    assert!(lines.any(|line| line.contains("new")));
    events.await_value(|row| row["name"] == "new");

    levee.signal(Signal::TERM);
    assert_eq!(events.news(), None);
    lines.for_each(drop);
    assert!(curl.wait().unwrap().success() && levee.await_exit().success());
    assert!(!levee.log().contains("still under way"));
}

#[test]
fn events_pass_at_once_through_nginx_and_haproxy() {
    let world = shop();
    let gateways = [world.levee(LIVE), world.levee(LIVE)];
    let (home, port) = (Home::new("haproxy").unwrap(), Port::reserve().unwrap());
    let (_haproxy, nginx) = (haproxy(&home, &port, &gateways), Proxy::nginx(&gateways[0]));

    let mut streams = [&port, &nginx.port].map(|port| Events::open(port.address(), "/products/1"));
    streams.iter_mut().for_each(|events| assert_eq!(events.value()["name"], "product 1"));
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    streams.iter_mut().for_each(|events| assert_eq!(events.value()["name"], "new"));
}

#[test]
fn a_stream_of_me_moves_with_its_reader() {
    let (world, config) = teams();
    let levee = Levee::start(config.with("resources.orgs.live = true"));
    let mut events = levee.watch(Request::get("/orgs/me").bearer(&user(2)));
    assert_eq!(events.value()["name"], "org 1");
    world.sql("UPDATE memberships SET org_id = 3 WHERE user_id = 2");
    events.shows(&levee, |row| row["name"] == "org 3");
}

#[test]
fn the_large_queries_of_streams_count_against_the_budget() {
    let world = shop();
    let levee = world.levee(&format!("server.buffer_size = '16MiB'\n{LIVE}"));
    let filter = |list: u32| (0..250).map(|value| (list + value).to_string()).collect::<Vec<_>>().join(",");
    let filters: String = (0..28).map(|list| format!("stock=not.in.({})&", filter(list))).collect();
    // Each is spelled differently, so each is parsed by itself, though all share one watcher.
    let mut streams: Vec<_> =
        (1..=40).map(|width| levee.watch(format!("/products?{filters}limit={:0width$}", 1))).collect();
    assert_eq!((streams[0].value(), streams[39].stale()), (json!([]), "overloaded".into()));
}
