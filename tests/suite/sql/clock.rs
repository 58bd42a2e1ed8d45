//! A comparison with `now()` ends an entry at the next crossing.

use super::*;
use crate::users::access::{guarded, user};

const POSTS: &str = "
    CREATE TABLE posts (id int PRIMARY KEY, topic int, at timestamptz);
    INSERT INTO posts VALUES (1, 1, now() - interval '1 day'), (2, 1, now() + interval '1 day'), (3, 2, 'infinity');
    CREATE VIEW shown AS SELECT * FROM posts WHERE at <= now();
    CREATE FUNCTION recent(topic int) RETURNS bigint STABLE LANGUAGE sql
        AS $$ SELECT count(*) FROM posts WHERE topic = $1 AND at > now() - interval '1 hour' $$";

const RESOURCES: &str = "
    [resources.posts]
    read = 'public'
    columns = ['id', 'topic']
    filter = ['topic']
    where = 'at <= now()'
    live = true
    [resources.shown]
    read = 'public'
    columns = ['id', 'topic']
    filter = ['topic']
    live = true
    [resources.recent]
    read = 'public'
    function = 'recent'
    live = true";

/// Sets a row's time to two seconds from now, less `earlier`.
fn schedule(world: &World, id: u32, earlier: &str) {
    world
        .sql(&format!("UPDATE posts SET at = now() + interval '2 s' - interval '{earlier}' WHERE id = {id}"));
}

fn await_crossing(world: &World, id: u32, earlier: &str) {
    world.sql(&format!("SELECT pg_sleep_until(at + interval '{earlier}') FROM posts WHERE id = {id}"));
}

#[test]
fn an_entry_lasts_until_the_next_crossing_also_in_redis() {
    let world = World::with_redis();
    world.sql(POSTS);
    let fleet = [(); 2].map(|()| Levee::start(only(&world, RESOURCES)));
    let changing = ["/posts/2", "/shown/2", "/posts?topic=eq.1", "/shown?topic=eq.1"];
    let lasting = ["/posts/1", "/shown/3", "/posts?topic=eq.2", "/shown?topic=eq.2"];
    schedule(&world, 2, "0");
    for path in changing.iter().chain(&lasting) {
        let sources = [0, 0, 1].map(|gateway| fleet[gateway].strict(path).source());
        assert_eq!(sources, [Source::Postgres, Source::Local, Source::Redis], "{path}");
    }
    assert!(fleet[0].run(&["explain", "/shown/2"]).succeeds().contains("The clock next reaches"));
    await_crossing(&world, 2, "0");
    for levee in fleet.iter().rev() {
        changing.iter().for_each(|path| assert!(levee.strict(path).body.contains(r#""id":2"#), "{path}"));
        lasting.iter().for_each(|path| assert_eq!(levee.strict(path).source(), Source::Local, "{path}"));
    }
}

#[test]
fn a_stream_sends_the_new_value_at_the_crossing() {
    let world = World::new();
    world.sql(POSTS);
    let levee = Levee::start(only(&world, RESOURCES));
    schedule(&world, 2, "0");
    schedule(&world, 3, "1 hour");
    levee.strict("/posts/1").is(200);
    let [mut row, mut list, mut call] =
        ["/posts/2", "/shown?topic=eq.1", "/rpc/recent?topic=2"].map(|path| levee.watch(path));
    assert_eq!(
        [row.value(), list.value(), call.value()],
        [Value::Null, json!([{ "id": 1, "topic": 1 }]), json!(1)]
    );
    assert_eq!([&row.value()["id"], &list.value()[1]["id"], &call.value()], [2, 2, 0]);
    assert_eq!(world.sql("SELECT at <= now() FROM posts WHERE id = 2"), "t");
}

#[test]
fn an_entry_that_has_ended_is_not_served_even_marked() {
    let mut world = World::new();
    world.sql(POSTS);
    let levee = Levee::start(only(&world, RESOURCES).with("feed.max_lag = '1s'"));
    schedule(&world, 3, "1 hour");
    let [ending, lasting] = ["/rpc/recent?topic=2", "/rpc/recent?topic=1"];
    [ending, lasting].iter().for_each(|path| assert_eq!(levee.strict(path).json(), 1));
    world.postgres.stop().unwrap();
    eventually("it has ended", || levee.get(ending).status == 503);
    assert_eq!(levee.get(lasting).stale(), Some("unverified"));
}

#[test]
fn a_membership_ends_with_the_clock() {
    let world = World::new();
    world.sql(&format!(
        "{POSTS}; CREATE TABLE members (who text, topic int, until timestamptz);
         INSERT INTO members VALUES ('7', 1, now() + interval '1 day')"
    ));
    let settings = "[resources.posts]\nread = 'owner'\nowner = 'topic'\ncolumns = ['id']\nlive = true
        member = { table = 'members', user = 'who', group = 'topic', where = 'until > now()' }";
    let levee = Levee::start(guarded(&world, settings));
    let request = || Request::get("/posts/1").bearer(&user(7));
    world.sql("UPDATE members SET until = now() + interval '2 s'");
    levee.send(request().strict()).is(200);
    let mut stream = levee.watch(request());
    assert_eq!(stream.value(), json!({ "id": 1 }));
    world.sql("SELECT pg_sleep_until(until) FROM members");
    levee.shows(request(), |reply| reply.status == 404);
    stream.await_value(Value::is_null);
}
